//! A team's messages: one log of JSON lines, which only grows. Its order is everyone's order, and
//! each reader keeps its own place in it.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Peer;
use crate::os::files;
use crate::refusal::{Code, Refusal};
use crate::store::AgentId;
use crate::text;

pub const MAX_TEXT_BYTES: usize = 16_000;
const MAX_LOG_BYTES: u64 = 16 << 20;
/// Claude Code and Codex both cut a much longer tool result.
const BATCH_BYTES: usize = 20_000;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Letter {
    pub from: Peer,
    /// `None` is everyone else, including those who join later.
    pub to: Option<Peer>,
    pub text: String,
}

/// A letter, and the reader's place once it has been read.
pub struct Delivery {
    pub letter: Letter,
    pub end: u64,
}

/// Returns once the letter is on disk.
pub fn post(log: &Path, letter: &Letter) -> Result<()> {
    let _turn = files::lock(&log.with_extension("lock"))?;
    let mut file = File::options().read(true).append(true).create(true).open(log)?;
    let (length, mut last) = (file.metadata()?.len(), *b"\n");
    if length > MAX_LOG_BYTES {
        let problem = "this team has sent 16 MB of messages";
        bail!(Refusal::new(Code::TooLarge, problem, "Use files in $OFFSHOOT_TEAM"));
    }
    if length > 0 {
        file.read_exact_at(&mut last, length - 1)?;
    }
    // Half a line from a failed write must not take this one with it.
    let lead = if last == *b"\n" { "" } else { "\n" };
    file.write_all(format!("{lead}{}\n", serde_json::to_string(letter)?).as_bytes())?;
    Ok(file.sync_data()?)
}

/// The first letters for `reader` after `place`: as many as fit one reply, and at least one.
pub fn unread(log: &Path, reader: &AgentId, place: u64) -> Result<Vec<Delivery>> {
    let Some(mut file) = files::if_present(File::open(log))? else { return Ok(Vec::new()) };
    let mut end = file.seek(SeekFrom::Start(place))?;
    let (mut lines, mut line) = (BufReader::new(file), Vec::new());
    let (mut batch, mut bytes) = (Vec::new(), 0);
    // A line with no end is still being written.
    while lines.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        end += line.len() as u64;
        let is_for_reader = |it: &Letter| match &it.to {
            Some(to) => to.id == *reader,
            None => it.from.id != *reader,
        };
        if let Some(letter) = serde_json::from_slice(&line).ok().filter(is_for_reader) {
            bytes += text::json_size(&letter);
            if bytes > BATCH_BYTES && !batch.is_empty() {
                break;
            }
            batch.push(Delivery { letter, end });
        }
        line.clear();
    }
    Ok(batch)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Debug)]
    enum Event {
        Send { from: usize, to: Option<usize>, text: String },
        Read(usize),
        TornWrite,
    }

    fn event() -> impl Strategy<Value = Event> {
        let text = prop_oneof!["(?s).{0,20}", Just("x".repeat(MAX_TEXT_BYTES))];
        let send = (0..3usize, proptest::option::of(0..3usize), text);
        prop_oneof![
            4 => send.prop_map(|(from, to, text)| Event::Send { from, to, text }),
            3 => (0..3usize).prop_map(Event::Read),
            1 => Just(Event::TornWrite),
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded(24))]
        #[test]
        fn everyone_gets_their_own_letters_once_and_in_order(events in prop::collection::vec(event(), 0..20)) {
            let directory = tempfile::tempdir().unwrap();
            let log = directory.path().join("messages");
            let peer = |number: usize| Peer { id: number.to_string().into(), name: None };
            let (mut owed, mut got, mut places) = (vec![Vec::new(); 3], vec![Vec::new(); 3], [0; 3]);
            let final_reads = (0..3 * events.len()).map(|turn| Event::Read(turn % 3));
            for event in events.iter().cloned().chain(final_reads) {
                match event {
                    Event::Send { from, to, text } => {
                        let letter = Letter { from: peer(from), to: to.map(peer), text };
                        post(&log, &letter).unwrap();
                        let readers = (0..3).filter(|it| to.map_or(*it != from, |to| *it == to));
                        readers.for_each(|reader| owed[reader].push(letter.clone()));
                    }
                    Event::Read(reader) => {
                        for it in unread(&log, &peer(reader).id, places[reader]).unwrap() {
                            places[reader] = it.end;
                            got[reader].push(it.letter);
                        }
                    }
                    Event::TornWrite => {
                        let mut file = File::options().append(true).create(true).open(&log).unwrap();
                        file.write_all(br#"{"from":{"id""#).unwrap();
                    }
                }
            }
            prop_assert_eq!(got, owed);
        }
    }
}
