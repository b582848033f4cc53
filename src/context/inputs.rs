//! Turning named inputs into files in `$OFFSHOOT_INPUTS`.

use std::io::{Read, Seek};
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::inherited;
use super::manifest::{self, Item};
use crate::evidence::{self, Attention, Runner};
use crate::git::Oid;
use crate::os::files;
use crate::request::Plan;
use crate::store::{AgentFiles, AgentId, Log, Message, MessageKind, Store};
use crate::text;

const MAX_INHERITED_BYTES: u64 = 50 << 20;

pub struct InputFile {
    /// Relative to `$OFFSHOOT_INPUTS`.
    pub name: String,
    pub about: String,
    pub bytes: usize,
}

/// A message whose inputs are in place.
pub struct Delivery {
    /// The file that holds the message's own text.
    pub script: PathBuf,
    pub files: Vec<InputFile>,
}

pub struct Supplier<'a> {
    pub store: &'a Store,
    pub agent: &'a AgentFiles,
    pub plan: &'a Plan,
    pub snapshot: &'a Oid,
    pub attention: Attention<'a>,
}

impl Supplier<'_> {
    pub fn supply(&self, message: &Message) -> Result<Delivery> {
        let earlier = manifest::load(self.agent)?;
        let next = |kind: &str| earlier.iter().filter(|item| item.kind == kind).count() + 1;
        let mut items = Vec::new();
        let mut put = |kind: &str, name: &str, content: &[u8], note: Option<String>| {
            items.push(Item::new(kind, name, content, note));
            files::replace(&self.agent.inputs().join(name), content)
        };
        let (kind, script) = match message.kind {
            MessageKind::Task => ("task", "task".to_owned()),
            MessageKind::FollowUp => ("message", format!("messages/{}", next("message"))),
        };
        put(kind, &script, message.text.as_bytes(), None)?;
        let given = &message.given;
        for (name, text) in &given.notes {
            put("note", &format!("notes/{name}"), text.as_bytes(), None)?;
        }
        if let Some((revision, base)) = &given.diff {
            let (patch, left_out) = self.patch(self.plan, base, self.snapshot)?;
            put("diff", "diff.patch", &patch, Some(format!("changes since {revision}{left_out}")))?;
        }
        if !given.commands.is_empty() {
            let scratch = tempfile::TempDir::new_in(self.store.home.scratch())?;
            let log = |position: usize| Log(scratch.path().join(position.to_string()));
            let runner =
                Runner { home: &self.store.home, plan: self.plan, attention: self.attention };
            let commands = runner.run(self.snapshot, &given.commands, log)?;
            manifest::add_lent(self.agent, commands.lent, Some(manifest::FOR_CHECKS))?;
            for (position, ran) in commands.checks.iter().enumerate() {
                let mut text = format!("$ {}\n", ran.command).into_bytes();
                evidence::Source::from(&log(if ran.setup_failed { 0 } else { position }))
                    .reader(0)?
                    .read_to_end(&mut text)?;
                text.extend(format!("\n[exit code {}]\n", ran.exit_code).bytes());
                let about = format!("output of a command that exited with code {}", ran.exit_code);
                put(
                    "command",
                    &format!("commands/{}.txt", next("command") + position),
                    &text,
                    Some(about),
                )?;
            }
        }
        for id in &given.agents {
            for (name, content, about) in self.work_of(id)? {
                put("agent", &format!("agents/{id}/{name}"), &content, Some(about))?;
            }
        }
        for what in self.plan.inherit.iter().filter(|_| message.kind == MessageKind::Task) {
            let mut room = MAX_INHERITED_BYTES;
            for (name, path) in inherited::locate(*what, self.plan) {
                let Some(left) = room.checked_sub(path.metadata()?.len()) else {
                    bail!("`inputs.inherit` is over 50 MB, at {}", path.display());
                };
                room = left;
                put(
                    &text::label(what),
                    &name,
                    &std::fs::read(&path)?,
                    Some(format!("of the user's {}", text::label(what))),
                )?;
                std::fs::set_permissions(
                    self.agent.inputs().join(name),
                    path.metadata()?.permissions(),
                )?;
            }
        }
        let describe = |item: &Item| InputFile {
            name: item.name.clone(),
            about: item.note.clone().unwrap_or_else(|| "a note".into()),
            bytes: item.bytes,
        };
        let files = items[1..]
            .iter()
            .filter(|it| it.kind != "skills" || it.name.ends_with("/SKILL.md"))
            .map(describe)
            .collect();
        manifest::add(self.agent, items)?;
        Ok(Delivery { script: self.agent.inputs().join(script), files })
    }

    /// A diff as far as the whitelist shows it, and a remark on what it does not show.
    fn patch(&self, source: &Plan, old: &Oid, new: &Oid) -> Result<(Vec<u8>, String)> {
        let repository = &source.repository;
        let (new, _, left_out) =
            repository.narrow(old, new, |path| self.plan.shows_in_diff(path))?;
        let (mut file, mut patch) = (tempfile::tempfile_in(self.store.home.scratch())?, Vec::new());
        repository.write_patch(old, &new, file.try_clone()?)?;
        file.rewind()?;
        file.read_to_end(&mut patch)?;
        let remark = format!("; {left_out} changed files outside inputs.files are left out");
        Ok((patch, if left_out > 0 { remark } else { String::new() }))
    }

    /// Another child's diff, checks and result. Never its transcript.
    fn work_of(&self, id: &AgentId) -> Result<Vec<(&'static str, Vec<u8>, String)>> {
        let (record, agent) = (self.store.get(id)?, self.store.home.agent(id));
        let (patch, left_out) = self.patch(&agent.plan()?, &record.snapshot, record.result())?;
        let outcome = serde_json::json!({
            "status": record.status,
            "verdict": record.verdict,
            "cause": record.cause,
            "checks": evidence::observed(&agent)?.checks,
        });
        let mut work = vec![
            ("diff.patch", patch, format!("what agent {id} changed{left_out}")),
            (
                "checks.json",
                serde_json::to_vec_pretty(&outcome)?,
                format!("what Offshoot observed of agent {id}"),
            ),
        ];
        if !self.plan.role.as_ref().is_some_and(|role| role.reviews) {
            work.push((
                "result.txt",
                evidence::Source::claim(&agent).read_all()?,
                format!("what agent {id} claims, unverified"),
            ));
        }
        Ok(work)
    }
}
