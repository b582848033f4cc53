//! Codex as the caller.

use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::os::{self, files};

/// A server that declares these gets the caller's directory and permissions with every call.
pub const CAPABILITIES: [&str; 2] = ["codex/sandbox-state", "codex/sandbox-state-meta"];

/// Codex does not pass `CODEX_HOME` to its servers, but it puts a directory of it on their PATH.
pub fn directory() -> PathBuf {
    let on_path = || {
        Some(
            os::variable("PATH")?
                .split(':')
                .find_map(|it| it.split_once("/tmp/arg0"))?
                .0
                .to_owned(),
        )
    };
    os::variable("CODEX_HOME")
        .or_else(on_path)
        .map_or_else(|| files::user_home().join(".codex"), Into::into)
}

#[derive(Clone, Debug)]
pub struct Call {
    sandbox: Value,
}

impl Call {
    pub fn read(meta: &Map<String, Value>) -> Option<Self> {
        meta.get("threadId")?;
        Some(Self {
            sandbox: CAPABILITIES
                .iter()
                .find_map(|key| meta.get(*key))
                .cloned()
                .unwrap_or_default(),
        })
    }

    pub fn directory(&self) -> Option<PathBuf> {
        let uri = self.sandbox["sandboxCwd"].as_str()?;
        let path: Vec<u8> =
            percent_encoding::percent_decode_str(uri.strip_prefix("file://")?).collect();
        Some(files::path_of(&path).to_owned())
    }
}
