//! Codex as the caller.

pub(super) mod rollout;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Map, Value};

use super::rights::Access;
use super::{Conversation, Mind, Rights, text_of};
use crate::os::{self, files};

/// A server that declares these gets the caller's directory and permissions with every call.
pub const CAPABILITIES: [&str; 2] = ["codex/sandbox-state", "codex/sandbox-state-meta"];

const FLUSH_WAIT: Duration = Duration::from_secs(1);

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
    thread_id: String,
    /// The root thread, which differs for a native subagent.
    pub(super) session_id: String,
    /// The call's own id, and that of the script that made it.
    ids: Vec<String>,
    pub(super) mind: Mind,
    sandbox: Value,
}

impl Call {
    pub fn read(meta: &Map<String, Value>) -> Option<Self> {
        let get = |key: &str| meta.get(key).and_then(text_of);
        let turn = meta.get("x-codex-turn-metadata").unwrap_or(&Value::Null);
        Some(Self {
            session_id: get("sessionId").or(get("threadId"))?,
            thread_id: get("threadId")?,
            ids: ["callId", "itemId"].into_iter().filter_map(get).collect(),
            mind: Mind {
                model: text_of(&turn["model"]),
                effort: text_of(&turn["reasoning_effort"]),
            },
            sandbox: CAPABILITIES
                .iter()
                .find_map(|key| meta.get(*key))
                .cloned()
                .unwrap_or_default(),
        })
    }

    pub fn directory(&self) -> Option<PathBuf> {
        path_in(&self.sandbox["sandboxCwd"])
    }

    pub fn conversation(&self, scratch: &Path) -> Result<Option<Conversation>> {
        let deadline = Instant::now() + FLUSH_WAIT;
        loop {
            match rollout::read(&self.thread_id, &self.ids, scratch)? {
                Some(conversation) => {
                    return Ok(Some(Conversation { mind: self.mind.clone(), ..conversation }));
                }
                None if Instant::now() > deadline => return Ok(None),
                None => std::thread::sleep(Duration::from_millis(50)),
            }
        }
    }

    pub fn rights(&self, root: &Path) -> Rights {
        let profile = &self.sandbox["permissionProfile"];
        let mut rights =
            Rights { is_offline: profile["network"] == "restricted", ..Rights::default() };
        let Some(entries) = profile["file_system"]["entries"].as_array() else { return rights };
        let (mut above, mut denied) = (Vec::new(), Vec::new());
        for entry in entries {
            let (access, place) = (
                serde_json::from_value(entry["access"].clone()).unwrap_or(Access::Deny),
                &entry["path"],
            );
            if let (Some(pattern), Access::Deny) = (place["pattern"].as_str(), access) {
                let pattern = files::expand_home(pattern.as_ref());
                denied.push(self.directory().unwrap_or(root.to_owned()).join(pattern));
            }
            let path = match place["value"]["kind"].as_str() {
                Some("root") => Some("/".into()),
                Some("slash_tmp") => Some("/tmp".into()),
                Some("tmpdir") => os::variable("TMPDIR").map(PathBuf::from),
                Some("project_roots") => self
                    .directory()
                    .map(|it| it.join(place["value"]["subpath"].as_str().unwrap_or_default())),
                _ => path_in(&place["path"]),
            };
            let Some(path) = path.map(|it| it.canonicalize().unwrap_or(it)) else { continue };
            if root.starts_with(&path) {
                above.push((std::cmp::Reverse(path.iter().count()), access));
            } else if let Ok(inside) = path.strip_prefix(root) {
                rights.trees.push((inside.to_string_lossy().into_owned(), access));
            } else if access == Access::Deny {
                denied.push(path);
            }
        }
        rights.trees.push((String::new(), above.into_iter().min().map_or(Access::Deny, |it| it.1)));
        rights.deny_reading(root, denied.iter().map(|it| it.display().to_string()).collect());
        rights
    }
}

/// A path, given as one or as a `file:` URI.
fn path_in(value: &Value) -> Option<PathBuf> {
    let Some(encoded) = value.as_str()?.strip_prefix("file://") else {
        return value.as_str().map(PathBuf::from);
    };
    let path: Vec<u8> = percent_encoding::percent_decode_str(encoded).collect();
    Some(files::path_of(&path).to_owned())
}
