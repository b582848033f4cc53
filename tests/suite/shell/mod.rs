//! The server end to end, with `shell` children. These need only Rust and git.

mod caller;
mod checks;
mod cleanup;
mod denials;
mod evidence;
#[cfg(target_os = "linux")]
mod faults;
mod isolation;
mod lifetime;
mod load;
mod merging;
mod messages;
mod network;
mod properties;
mod refusals;
mod repositories;
mod reuse;
mod rights;
mod runs;
mod schemas;
mod snapshot;
mod submodules;
mod teams;
mod transcripts;
mod workflows;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Client, eventually};

/// A size that `OFFSHOOT_TEST_<name>` can raise for a longer run.
fn scale(name: &str, usual: usize) -> usize {
    std::env::var(format!("OFFSHOOT_TEST_{name}")).map_or(usual, |it| it.parse().unwrap())
}

/// One field of each item of a list.
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_has(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "{expected:?} is not in: {text}");
}

fn merge(client: &Client, cards: &[&Value], mut options: Value) -> Value {
    options["ids"] = cards.iter().map(|card| card["id"].clone()).collect();
    client.call("merge_agent", options)
}

/// Waits until a running child has printed `word`.
fn await_output(client: &Client, card: &Value, word: &str) {
    let printed = format!(r#""type":"text","text":"{word}"#);
    eventually(word, || client.part(card, "transcript").contains(&printed));
}

fn status(client: &Client, card: &Value) -> Value {
    let reply = client.call("await_agent", json!({"ids": [card["id"]], "timeout": 0}));
    reply["agents"][0]["status"].clone()
}

/// Every file and link under `root` but `.git`: its mode, and its bytes or target.
fn files_in(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        let metadata = path.symlink_metadata().unwrap();
        let content = if metadata.is_dir() {
            let entries = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
            pending.extend(entries.filter(|path| !path.ends_with(".git")));
            continue;
        } else if metadata.is_symlink() {
            path.read_link().unwrap().into_os_string().into_encoded_bytes()
        } else {
            std::fs::read(&path).unwrap()
        };
        let name = path.strip_prefix(root).unwrap().to_owned();
        found.insert(name, (metadata.permissions().mode(), content));
    }
    found
}

/// The live processes whose command line holds `text`.
fn processes_with(text: &str) -> Vec<rustix::process::Pid> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let matching = entries.filter(|entry| {
        let line = std::fs::read(entry.path().join("cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&line).replace('\0', " ").contains(text)
    });
    matching
        .filter_map(|it| rustix::process::Pid::from_raw(it.file_name().to_str()?.parse().ok()?))
        .collect()
}

fn supervisors_of(card: &Value) -> Vec<rustix::process::Pid> {
    processes_with(&format!("offshoot supervise {}", card["id"].as_str().unwrap()))
}

pub fn kill_supervisor(card: &Value) {
    for pid in supervisors_of(card) {
        let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
    }
}
