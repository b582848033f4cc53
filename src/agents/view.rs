//! Looking on, as a person does. Nothing here marks a child as collected, since its caller has
//! still not seen it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Agents, Call};
use crate::evidence::{self, Source};
use crate::host::Caller;
use crate::os::files;
use crate::request::arguments::{ListArgs, Part};
use crate::request::replies::{Card, Overview};
use crate::store::{AgentId, MessageKind};
use crate::text;

const TASK_BYTES: usize = 300;
const BATCH_BYTES: usize = 1 << 20;

/// A card, and what places it in a tree and on a timeline.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
pub struct Listed {
    #[serde(flatten)]
    pub card: Card,
    /// The start of it.
    pub task: String,
    /// The child whose result this one started from.
    pub from: Option<AgentId>,
    /// The child or run that started this one.
    pub parent: Option<AgentId>,
    pub created_at: u64,
    pub ended_at: Option<u64>,
}

/// How far a transcript has been read. It stays valid when the log drops its middle.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    segment: usize,
    offset: u64,
}

impl Call<'static> {
    /// A call that no host made, and that nobody gives up on.
    pub fn direct() -> Self {
        Self { caller: Caller::Unknown, heartbeat: &|_| true }
    }
}

impl Agents {
    /// The newest `count` children that `args` selects, each run followed by its own.
    pub fn roster(&self, mut args: ListArgs, count: usize, call: &Call) -> Result<Vec<Listed>> {
        let mut cards = Vec::new();
        loop {
            let page = self.list(&args, call)?;
            cards.extend(page.agents);
            args.cursor = page.next_cursor;
            if args.cursor.is_none() || cards.len() >= count {
                break;
            }
        }
        let mut listed = Vec::new();
        for card in cards {
            if listed.len() >= count {
                break;
            }
            let run = card.pattern.map(|_| AgentId::from(card.id.clone()));
            listed.push(self.listed(card)?);
            for member in run.map(|id| self.store()?.members(&id)).transpose()?.iter().flatten() {
                listed.push(self.listed(evidence::card(member))?);
            }
        }
        listed.truncate(count);
        Ok(listed)
    }

    fn listed(&self, card: Card) -> Result<Listed> {
        let store = self.store()?;
        let mut record = store.get(&card.id.clone().into())?;
        let mut task = Vec::new();
        // The task moves from the inbox to the inputs when the child starts.
        if let Some(waiting) = record.inbox.iter().find(|it| it.kind == MessageKind::Task) {
            task.extend(waiting.text.bytes().take(2 * TASK_BYTES));
        } else if let Ok(file) = File::open(store.home.agent(&record.id).inputs().join("task")) {
            file.take(2 * TASK_BYTES as u64).read_to_end(&mut task)?;
        }
        Ok(Listed {
            card,
            task: text::clip(String::from_utf8_lossy(&task).trim(), TASK_BYTES),
            from: record.forebears().last().map(|it| it.id.clone()),
            parent: record.spawners.pop().or(record.membership.map(|it| it.run)),
            created_at: record.created_at,
            ended_at: record.ended_at,
        })
    }

    pub fn overview(&self, id: &str) -> Result<Overview> {
        let record = self.find("id", id)?;
        evidence::overview(self.store()?, &record)
    }

    /// One part of the evidence, whole and byte for byte.
    pub fn part(&self, id: &str, part: Part, path: Option<&str>) -> Result<Source> {
        let record = self.find("id", id)?;
        evidence::source(&self.store()?.home, &record, part, path, true)
    }

    /// The next entries of a transcript, about a megabyte at a time. None means none yet.
    pub fn transcript(&self, id: &str, position: &mut Position) -> Result<Vec<Value>> {
        let log = self.store()?.home.agent(&self.find("id", id)?.id).transcript();
        let mut entries = Vec::new();
        for path in log.segments().into_iter().flatten() {
            let number = path.file_name().and_then(|it| it.to_str()?.parse().ok());
            let Some(segment) = number.filter(|it| *it >= position.segment) else { continue };
            let Some(mut file) = files::if_present(File::open(&path))? else { continue };
            if segment > position.segment + 1 {
                let text = "the middle was dropped: 64 MB are kept";
                entries.push(serde_json::json!({ "type": "notice", "text": text }));
            }
            if segment > position.segment {
                *position = Position { segment, offset: 0 };
            }
            let start = file.seek(SeekFrom::Start(position.offset))?;
            let (mut reader, mut line) = (BufReader::new(file), Vec::new());
            // A line with no end is still being written.
            while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                position.offset += line.len() as u64;
                entries.extend(serde_json::from_slice::<Value>(&line));
                line.clear();
                if position.offset - start >= BATCH_BYTES as u64 {
                    return Ok(entries);
                }
            }
        }
        Ok(entries)
    }
}
