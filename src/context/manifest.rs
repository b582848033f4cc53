//! The record of everything that went into a child.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::os::files;
use crate::request::Plan;
use crate::sandbox::Tools;
use crate::store::{AgentFiles, Record};
use crate::workspace::Workspace;

/// The note on what was lent to checks and `inputs.commands`, and not to the child.
pub const FOR_CHECKS: &str = "only for checks and commands";

/// What comes from outside the repository has no size or hash, and is listed in the first line.
const OUTSIDE_KINDS: [&str; 3] = ["tools", "settings", "variables"];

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

/// What a sandbox was lent: git-ignored paths, and what is outside the repository. A directory has a
/// size and no hash.
pub fn lent(workspace: &Workspace, tools: &Tools) -> Result<Vec<Item>> {
    let named = |kind: &str, name: String, bytes, note: Option<&str>| Item {
        kind: kind.into(),
        name,
        bytes,
        sha256: String::new(),
        note: note.map(Into::into),
    };
    let mut items = Vec::new();
    for loan in workspace.loans()? {
        let file = workspace.given_tree().join(&loan.path);
        let note = match (loan.is_copied, loan.is_for_builds_only) {
            (false, _) => Some("not copied: it is over `warm_mb`"),
            (true, true) => Some("for builds: the caller's rules deny reading it"),
            (true, false) => None,
        };
        items.push(match file.symlink_metadata().is_ok_and(|it| it.is_file()) {
            true => Item::of_file("ignored", &loan.path, &file, note.map(Into::into))?,
            false => named("ignored", loan.path, loan.bytes as usize, note),
        });
    }
    let paths = [("tools", &tools.places), ("settings", &tools.settings)];
    for (kind, paths) in paths {
        items.extend(paths.iter().map(|it| named(kind, it.display().to_string(), 0, None)));
    }
    let variables = tools.variables.iter().chain(tools.project_variables.keys());
    items.extend(variables.map(|it| named("variables", it.clone(), 0, None)));
    Ok(items)
}

/// Lists what was lent and is not listed yet. `to_whom` is a note for what the child itself did not get.
pub fn add_lent(agent: &AgentFiles, mut items: Vec<Item>, to_whom: Option<&str>) -> Result<()> {
    let earlier = load(agent)?;
    items.retain(|new| {
        let is_same =
            |old: &Item| (&old.kind, &old.name, &old.sha256) == (&new.kind, &new.name, &new.sha256);
        !earlier.iter().any(|old| is_same(old) && (to_whom.is_some() || old.note == new.note))
    });
    for item in items.iter_mut().filter(|it| it.note.is_none()) {
        item.note = to_whom.map(Into::into);
    }
    if items.is_empty() { Ok(()) } else { add(agent, items) }
}

/// Writes the manifest as JSON lines. Files are listed from the snapshot, by their git hashes.
pub fn render(agent: &AgentFiles, plan: &Plan, record: &Record, mut out: impl Write) -> Result<()> {
    let confinement = &plan.confinement;
    let (outside, items): (Vec<_>, Vec<_>) =
        load(agent)?.into_iter().partition(|it| OUTSIDE_KINDS.contains(&it.kind.as_str()));
    let lent = |is_for_checks: bool| {
        let names = |kind: &str| {
            let items =
                outside.iter().filter(|it| it.kind == kind && it.note.is_some() == is_for_checks);
            let for_child =
                |name: &str| outside.iter().any(|it| it.name == name && it.note.is_none());
            let names =
                items.map(|it| it.name.as_str()).filter(|it| !is_for_checks || !for_child(it));
            names.collect::<BTreeSet<_>>()
        };
        OUTSIDE_KINDS.map(|kind| (kind, json!(names(kind)))).into_iter().collect::<Value>()
    };
    let scope = json!({
        "kind": "scope",
        "fork": plan.fork,
        "snapshot": record.snapshot,
        "directory": crate::text::directory(&plan.directory),
        "files": plan.files.patterns(),
        "write": plan.writable().patterns(),
        "env": confinement.variables,
        "network": confinement.hosts.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "readable": confinement.readable,
        "lent": lent(false),
        "lent_only_to_checks": lent(true),
        "mcp": plan.mcp,
        "team": record.team.as_ref().map(|team| &team.name),
        "inherit": plan.inherit,
        "role": plan.role.as_ref().map(|role| &role.name),
        "sandbox": confinement.mechanism.name(),
    });
    writeln!(out, "{scope}")?;
    for item in items {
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
