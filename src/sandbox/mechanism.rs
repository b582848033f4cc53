//! Choosing how to confine.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{bubblewrap, seatbelt};
use crate::refusal::{Code, Refusal};
use crate::settings::SandboxChoice;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mechanism {
    Bubblewrap { program: PathBuf, overlays: bool },
    Landlock,
    Seatbelt,
    Off,
}

impl Mechanism {
    pub fn choose(choice: SandboxChoice) -> Result<Self> {
        let found = match choice {
            SandboxChoice::Off => Ok(Self::Off),
            SandboxChoice::Bubblewrap => bubblewrap::probe(),
            SandboxChoice::Landlock => landlock(),
            SandboxChoice::Seatbelt => seatbelt::probe(),
            SandboxChoice::Auto if cfg!(target_os = "macos") => seatbelt::probe(),
            SandboxChoice::Auto => bubblewrap::probe()
                .or_else(|first| landlock().map_err(|second| format!("{first}, and {second}"))),
        };
        let remedy = "Install bubblewrap or use Linux 6.2 or newer, with `sandbox = \"auto\"` in \
                      Offshoot's config.toml; `sandbox = \"off\"` there runs children unconfined";
        Ok(found.map_err(|cause| Refusal::new(Code::NoSandbox, cause, remedy))?)
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Bubblewrap { .. } => "bubblewrap",
            Self::Landlock => "landlock",
            Self::Seatbelt => "seatbelt",
            Self::Off => "off",
        }
    }

    pub fn has_mounts(&self) -> bool {
        matches!(self, Self::Bubblewrap { .. })
    }

    pub fn tmp_as_seen(&self, workspace: &crate::workspace::Workspace) -> PathBuf {
        if self.has_mounts() { "/tmp".into() } else { workspace.tmp() }
    }

    /// Whether it can record what a program asks for.
    pub fn can_trace(&self) -> bool {
        matches!(self, Self::Bubblewrap { .. } | Self::Landlock)
    }

    pub fn has_overlays(&self) -> bool {
        matches!(self, Self::Bubblewrap { overlays: true, .. })
    }
}

fn landlock() -> Result<Mechanism, String> {
    #[cfg(target_os = "linux")]
    return super::landlock::probe();
    #[cfg(not(target_os = "linux"))]
    Err("Landlock needs Linux".into())
}
