//! The record of everything that went into a child.

use std::io::{BufRead, BufReader, Write};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::os::files;
use crate::request::Plan;
use crate::store::{AgentFiles, Record};
use crate::workspace::Workspace;

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub struct Item {
    pub kind: String,
    pub name: String,
    pub bytes: usize,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sha256: String,
    pub note: Option<String>,
}

impl Item {
    pub fn of_file(
        kind: &str,
        name: &str,
        file: &std::path::Path,
        note: Option<String>,
    ) -> Result<Self> {
        let (mut reader, mut hash, mut bytes) =
            (BufReader::new(std::fs::File::open(file)?), Sha256::new(), 0);
        while let chunk @ [_, ..] = reader.fill_buf()? {
            hash.update(chunk);
            let length = chunk.len();
            reader.consume(length);
            bytes += length;
        }
        Ok(Self {
            kind: kind.into(),
            name: name.into(),
            bytes,
            sha256: hex::encode(hash.finalize()),
            note,
        })
    }

    pub fn new(kind: &str, name: &str, content: &[u8], note: Option<String>) -> Self {
        let sha256 = hex::encode(Sha256::digest(content));
        Self { kind: kind.into(), name: name.into(), bytes: content.len(), sha256, note }
    }
}

pub fn load(agent: &AgentFiles) -> Result<Vec<Item>> {
    Ok(files::load(&agent.manifest())?.unwrap_or_default())
}

pub fn add(agent: &AgentFiles, items: impl IntoIterator<Item = Item>) -> Result<()> {
    // The child's channel adds to it from threads of its own.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut all = load(agent)?;
    all.extend(items);
    files::save(&agent.manifest(), &all)
}

/// Lists the git-ignored paths that a workspace was lent. A directory has a size and no hash.
pub fn add_loans(agent: &AgentFiles, workspace: &Workspace) -> Result<()> {
    let mut items = Vec::new();
    for loan in workspace.loans()? {
        let file = workspace.given_tree().join(&loan.path);
        let note =
            Some("not copied: it is over `warm_mb`, or not one that is safe to reuse".to_owned())
                .filter(|_| !loan.is_copied);
        items.push(match file.symlink_metadata().is_ok_and(|it| it.is_file()) {
            true => Item::of_file("ignored", &loan.path, &file, note)?,
            false => Item {
                kind: "ignored".into(),
                name: loan.path,
                bytes: loan.bytes as usize,
                sha256: String::new(),
                note,
            },
        });
    }
    if items.is_empty() { Ok(()) } else { add(agent, items) }
}

/// Writes the manifest as JSON lines. Files are listed from the snapshot, by their git hashes.
pub fn render(agent: &AgentFiles, plan: &Plan, record: &Record, mut out: impl Write) -> Result<()> {
    let confinement = &plan.confinement;
    let scope = json!({
        "kind": "scope",
        "fork": plan.fork,
        "snapshot": record.snapshot,
        "files": plan.files.patterns(),
        "write": plan.writable().patterns(),
        "env": confinement.variables,
        "network": confinement.hosts.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "readable": confinement.readable,
        "mcp": plan.mcp,
        "team": record.team.as_ref().map(|team| &team.name),
        "inherit": plan.inherit,
        "role": plan.role.as_ref().map(|role| &role.name),
        "sandbox": confinement.mechanism.name(),
    });
    writeln!(out, "{scope}")?;
    for item in load(agent)? {
        writeln!(out, "{}", serde_json::to_string(&item)?)?;
    }
    let mut listing = plan.repository.listing(&record.snapshot)?;
    listing.retain(|path, _| plan.shows(path));
    let sizes = plan.repository.sizes(listing.values().map(|entry| &entry.id))?;
    for ((path, entry), bytes) in listing.iter().zip(sizes) {
        writeln!(
            out,
            "{}",
            json!({ "kind": "file", "name": path.to_string(), "bytes": bytes, "blob": entry.id })
        )?;
    }
    Ok(out.flush()?)
}
