//! Something that a check lacked, and how to supply it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::signs::Signs;
use crate::os::files;
use crate::request::Plan;
use crate::sandbox::HostRule;
use crate::settings::read_text;
use crate::toolchain;

const WITH_MOUNTS: &str = "only the bubblewrap sandbox allows that";

/// A path in the tree is from the root. It `is_sought` if it was asked for by name, and not only
/// absent from a directory that was listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lack {
    Ignored {
        path: PathBuf,
        is_sought: bool,
    },
    Denied {
        path: PathBuf,
        rule: String,
        is_sought: bool,
    },
    Outside(PathBuf),
    Checkout(PathBuf),
    Unwritable(PathBuf),
    Socket(PathBuf),
    Host(String),
    /// With the host, if the report names it.
    DirectNetwork(Option<String>),
    Datagram,
    OtherSocket,
    Variable(String),
}

impl Lack {
    /// What was lacking and what supplies it, to follow a verb such as "needs".
    pub fn describe(&self, plan: &Plan) -> String {
        match self {
            Self::Ignored { path, .. }
                if plan.project.unapproved.iter().any(|it| path.starts_with(it)) =>
            {
                format!(
                    "{}, which `project.ignored` lists without the user's approval; the user can approve it with `offshoot init`, or name it in `inputs.ignored`",
                    path.display()
                )
            }
            Self::Ignored { path, .. } => format!(
                "{}, which git ignores; name it in `inputs.ignored`, or the user can add it to `project.ignored`",
                path.display()
            ),
            Self::Denied { path, rule, .. } => format!(
                "{}, which the caller's deny rule on {rule} hides; only a narrower rule in the host's permissions supplies it",
                path.display()
            ),
            Self::Outside(path) => format!(
                "{}, outside the repository; add it to `always.read` in Offshoot's settings",
                path.display()
            ),
            Self::Checkout(path) => {
                format!(
                    "{} by that very path, not as a relative one; {WITH_MOUNTS}",
                    path.display()
                )
            }
            Self::Unwritable(path) if path.starts_with("/tmp") => {
                format!(
                    "write access to {}; have it use $TMPDIR, since {WITH_MOUNTS}",
                    path.display()
                )
            }
            Self::Unwritable(path) => format!(
                "write access to {}, outside the repository; have it write in the tree or in $TMPDIR",
                path.display()
            ),
            Self::Socket(path) => format!(
                "the socket {}, which no sandbox may use; have it use a port that `inputs.network` names",
                path.display()
            ),
            Self::Host(host) if is_registry(host) => format!(
                "{host}, which was refused; allow registries with `offshoot install --registries`, or that host in `allow.network` and `inputs.network`"
            ),
            Self::Host(host) => {
                format!(
                    "{host}, which was refused; allow that in `allow.network` and name it in `inputs.network`"
                )
            }
            Self::DirectNetwork(host) => format!(
                "a way to reach {} directly; only hosts in `inputs.network` can be reached, through $HTTPS_PROXY",
                host.as_deref().unwrap_or("the network")
            ),
            Self::Datagram => {
                format!("a way to send UDP datagrams; between its own sockets, {WITH_MOUNTS}")
            }
            Self::OtherSocket => format!("a Unix datagram or raw socket; {WITH_MOUNTS}"),
            Self::Variable(name) => {
                format!(
                    "the variable {name}; allow it in `allow.env` and name it in `inputs.env`, or set it in `project.env`"
                )
            }
        }
    }

    /// Whether it is worth naming beside a failure that it was not shown to cause. Every tool
    /// looks for its cache and its settings, and Java opens UDP sockets as it starts.
    pub fn is_worth_a_hint(&self, root: &Path) -> bool {
        match self {
            Self::Ignored { path, is_sought } => {
                *is_sought
                    && !path.ancestors().any(|it| root.join(it).join("CACHEDIR.TAG").exists())
            }
            Self::Denied { is_sought, .. } => *is_sought,
            Self::Outside(path) => {
                let in_home = path.strip_prefix(files::user_home());
                !in_home.is_ok_and(|it| it.as_os_str().as_encoded_bytes().starts_with(b"."))
                    && path.is_file()
                    && !path.starts_with("/etc")
            }
            Self::Unwritable(path) => !path
                .iter()
                .any(|it| it == "__pycache__" || it.to_string_lossy().starts_with("hsperfdata")),
            Self::Checkout(_) | Self::Host(_) | Self::DirectNetwork(_) | Self::Variable(_) => true,
            Self::Socket(_) | Self::Datagram | Self::OtherSocket => false,
        }
    }

    /// Whether it is an ignored path in one of `directories`.
    pub fn is_within(&self, directories: &[PathBuf]) -> bool {
        matches!(self, Self::Ignored { path, .. } if directories.iter().any(|it| path.starts_with(it)))
    }

    /// The path in the tree at which an empty file can stand in for it.
    pub fn stand_in(&self) -> Option<&Path> {
        match self {
            Self::Ignored { path, is_sought: true }
            | Self::Denied { path, is_sought: true, .. } => {
                Some(path.as_path()).filter(|it| it.is_relative())
            }
            _ => None,
        }
    }

    /// How a report would speak of it. `None` for what is never more than a hint.
    pub fn signs(&self, root: &Path) -> Option<Signs> {
        let name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Some(match self {
            Self::Ignored { path, is_sought: true }
            | Self::Denied { path, is_sought: true, .. } => {
                Signs::File { name: name(path), keys: keys_in(&root.join(path)), is_data: true }
            }
            Self::Ignored { path, .. } | Self::Denied { path, .. } => {
                // An editor's `.utils.py.swp` is no module.
                let stem = name(path).split('.').next().unwrap_or_default().to_owned();
                Signs::Module(Some(stem).filter(|it| !it.is_empty())?)
            }
            Self::Outside(path)
            | Self::Checkout(path)
            | Self::Unwritable(path)
            | Self::Socket(path) => Signs::File {
                name: name(path),
                keys: Vec::new(),
                is_data: self.is_worth_a_hint(root),
            },
            Self::Host(host) => Signs::Host(host.clone()),
            Self::DirectNetwork(_) => Signs::DirectNetwork,
            Self::Datagram | Self::OtherSocket => Signs::Socket,
            Self::Variable(_) => return None,
        })
    }
}

/// The variables that a file such as `.env` sets. A loader passes over a missing one in silence,
/// and the failure then names a variable.
fn keys_in(file: &Path) -> Vec<String> {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let text =
        name.contains("env").then(|| read_text(file).ok().flatten()).flatten().unwrap_or_default();
    let keys =
        text.lines().filter_map(|it| it.trim().trim_start_matches("export ").split_once('='));
    keys.map(|(key, _)| key.trim().to_owned()).collect()
}

fn is_registry(host: &str) -> bool {
    let mut registries =
        toolchain::all().flat_map(|it| &it.registries).flat_map(|it| it.parse::<HostRule>());
    host.parse().is_ok_and(|host| registries.any(|it| it.covers(&host)))
}
