//! Codex's rollouts: one file for each thread, and another each time the user goes back in it.
//! A file may continue the start of an earlier one.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::backend::{BackendKind, Seed};
use crate::host::conversation::{Row, RowKind, flatten, scan_lines};
use crate::host::{Conversation, Said, text_of};
use crate::os::files;

const MAX_ANCESTORS: usize = 200;
const NOT_TYPED: [&str; 5] =
    ["<environment_context>", "# AGENTS.md", "<turn_aborted>", "<skill>", "<user_instructions>"];
const SUMMARY_START: &str = "Another language model started";

/// The thread up to the item that has one of `ids`. `None` if it or an ancestor is not on disk.
pub fn read(thread: &str, ids: &[String], scratch: &Path) -> Result<Option<Conversation>> {
    let (home, mut chain) = (super::directory(), Vec::new());
    let mut next = Some((thread.to_owned(), u64::MAX));
    while let Some((id, length)) = next.take() {
        // A name ends in `-THREAD`, or after going back in `-THREAD_ROLLOUT`. The thread is in its
        // latest file, and each file names the one before it by the last of these ids.
        let is_wanted = |name: &str| {
            let stem = name.trim_end_matches(".zst").strip_suffix(".jsonl").unwrap_or_default();
            let stem = stem.split_once('_').filter(|_| chain.is_empty()).map_or(stem, |it| it.0);
            stem.strip_suffix(&id).is_some_and(|start| start.ends_with(['-', '_']))
        };
        let found = ["sessions", "archived_sessions"]
            .iter()
            .find_map(|it| find(&home.join(it), &is_wanted, 3));
        let Some(path) = found.filter(|_| chain.len() < MAX_ANCESTORS) else { return Ok(None) };
        let mut file =
            open(&path, scratch).with_context(|| format!("cannot read {}", path.display()))?;
        let base = opening(&mut file)?["history_base"].take();
        next = text_of(&base["thread_id"]).zip(base["end_byte_offset"].as_u64());
        let place = path.strip_prefix(&home)?.to_string_lossy().trim_end_matches(".zst").to_owned();
        chain.push((id, Path::new(".codex").join(place), file, length));
    }
    index(chain, ids)
}

pub fn read_saved(path: &Path, place: &Path) -> Result<Option<Conversation>> {
    let mut file = File::open(path)?;
    let Some(thread) = text_of(&opening(&mut file)?["id"]) else { return Ok(None) };
    index(vec![(thread, place.to_owned(), file, u64::MAX)], &[])
}

/// Directories are by date, and a live thread is likeliest in the latest.
fn find(directory: &Path, is_wanted: &impl Fn(&str) -> bool, depth: u32) -> Option<PathBuf> {
    let mut entries: Vec<_> = files::children(directory).collect();
    // A plain file comes before its compressed copy.
    entries.sort_by_cached_key(|it| {
        let name = it.to_string_lossy();
        (Reverse(name.trim_end_matches(".zst").to_owned()), name.len())
    });
    let is_named = |it: &&PathBuf| is_wanted(&it.file_name().unwrap_or_default().to_string_lossy());
    let here = entries.iter().find(is_named).cloned();
    let mut directories = entries.iter().filter(|it| it.extension().is_none());
    here.or_else(|| directories.find_map(|it| find(it, is_wanted, depth.checked_sub(1)?)))
}

fn open(path: &Path, scratch: &Path) -> Result<File> {
    let file = File::open(path)?;
    if path.extension().is_none_or(|it| it != "zst") {
        return Ok(file);
    }
    let mut plain = tempfile::tempfile_in(scratch)?;
    io::copy(&mut ruzstd::decoding::StreamingDecoder::new(BufReader::new(file))?, &mut plain)?;
    Ok(plain)
}

/// The `session_meta` that a rollout starts with.
fn opening(file: &mut File) -> Result<Value> {
    file.rewind()?;
    let mut first = Value::Null;
    scan_lines(file, |_, line| {
        first = serde_json::from_slice(line).unwrap_or_default();
        Ok(false)
    })?;
    file.rewind()?;
    Ok(first.get("payload").filter(|it| it.is_object()).cloned().unwrap_or_default())
}

/// `chain` is the thread and then its ancestors, each with how many bytes of it count.
fn index(chain: Vec<(String, PathBuf, File, u64)>, ids: &[String]) -> Result<Option<Conversation>> {
    let mut conversation = Conversation::new(BackendKind::Codex, None);
    let (mut is_cut, mut has_tools, own) = (false, false, chain.len() - 1);
    for (number, (thread, place, file, limit)) in chain.into_iter().rev().enumerate() {
        let mut end = 0;
        scan_lines(&file, |offset, line| {
            let record: Value = serde_json::from_slice(line).unwrap_or_default();
            let payload = &record["payload"];
            let row = |kind, bytes: &[u8], within| {
                let offset = offset + (bytes.as_ptr().addr() - line.as_ptr().addr()) as u64;
                Row { kind, file: number, offset, length: bytes.len(), within }
            };
            match record["type"].as_str() {
                Some("response_item") => {
                    conversation.rows.push(row(kind_of(payload), line, "/payload"));
                    has_tools |= payload["type"] == "additional_tools";
                    is_cut = number == own
                        && ids.iter().any(|id| payload["call_id"] == **id || payload["id"] == **id);
                }
                Some("compacted") => {
                    let kept = payload["replacement_history"].as_array().into_iter().flatten();
                    // Earlier prompts survive a compaction, but not the turns that they began.
                    let kinds = kept.map(|item| match kind_of(item) {
                        RowKind::Context => RowKind::Context,
                        _ => RowKind::Summary,
                    });
                    conversation.rows = kinds
                        .zip(replacement_history(line))
                        .map(|(kind, item)| row(kind, item.get().as_bytes(), ""))
                        .collect();
                    conversation.reported_tokens = 0;
                }
                Some("turn_context") => conversation.mind.model = text_of(&payload["model"]),
                _ => {
                    let counted = payload["usage"]["input_tokens"].as_u64();
                    conversation.reported_tokens = counted.unwrap_or(conversation.reported_tokens);
                }
            }
            end = offset + line.len() as u64;
            Ok(!is_cut && end < limit)
        })?;
        conversation.files.push(file);
        conversation.rollouts.push((thread, place, end));
    }
    conversation.prefix_fault =
        (!has_tools).then_some("this model's tools come before its history, and a child has fewer");
    let is_whole = if ids.is_empty() { !conversation.rows.is_empty() } else { is_cut };
    Ok(is_whole.then_some(conversation))
}

/// The items of a compaction where they stand in its line, so that each can be read by itself.
fn replacement_history(line: &[u8]) -> Vec<&RawValue> {
    #[derive(Deserialize)]
    struct Record<T> {
        payload: Compaction<T>,
    }
    #[derive(Deserialize)]
    struct Compaction<T> {
        replacement_history: Vec<T>,
    }
    serde_json::from_slice(line).map_or(Vec::new(), |it: Record<_>| it.payload.replacement_history)
}

fn kind_of(item: &Value) -> RowKind {
    let added = &item["internal_chat_message_metadata_passthrough"]["content_item_metadata"][0]["provenance"];
    match (item["type"].as_str().unwrap_or_default(), item["role"].as_str()) {
        ("message", Some("user")) => match flatten(&item["content"]) {
            text if text.starts_with(SUMMARY_START) => RowKind::Summary,
            text if added["type"] == "harness"
                || NOT_TYPED.iter().any(|it| text.starts_with(it)) =>
            {
                RowKind::Context
            }
            _ => RowKind::Prompt,
        },
        ("compaction", _) => RowKind::Summary,
        ("message", Some("assistant")) | ("agent_message", _) => RowKind::Exchange,
        (
            "function_call"
            | "function_call_output"
            | "custom_tool_call"
            | "custom_tool_call_output",
            _,
        ) => RowKind::Exchange,
        _ => RowKind::Context,
    }
}

pub fn said(item: &Value) -> Vec<Said> {
    let name = |key: &str| text_of(&item[key]).unwrap_or_default();
    vec![match item["type"].as_str().unwrap_or_default() {
        "compaction" => {
            Said::User("[A summary of earlier turns, which only Codex can read]".into())
        }
        kind if kind.ends_with("_output") => {
            Said::Result { id: name("call_id"), text: flatten(&item["output"]) }
        }
        kind if kind.ends_with("_call") => Said::Call {
            id: name("call_id"),
            tool: name("name"),
            input: name("arguments") + &name("input"),
        },
        _ if item["role"] == "assistant" => Said::Assistant(flatten(&item["content"])),
        _ => Said::User(flatten(&item["content"])),
    }]
}

pub fn write(conversation: &Conversation, home: &Path) -> Result<Seed> {
    let create = |place: &Path| {
        files::create_private_dir(home.join(place).parent().unwrap_or(home))?;
        anyhow::Ok(BufWriter::new(File::create(home.join(place))?))
    };
    if !conversation.is_slice {
        for (mut file, (_, place, length)) in conversation.files.iter().zip(&conversation.rollouts)
        {
            file.rewind()?;
            let mut out = create(place)?;
            io::copy(&mut file.take(*length), &mut out)?;
            out.flush()?;
        }
        return Ok(Seed::Thread(conversation.rollouts.last().context("no rollout")?.0.clone()));
    }
    let (place, answered) = (PathBuf::from(".codex/slice.jsonl"), conversation.answered_calls()?);
    let mut out = create(&place)?;
    for row in &conversation.rows {
        let mut item = conversation.value(row)?;
        if item["call_id"].as_str().is_none_or(|id| answered.contains(id)) {
            // An item's id would tie it to reasoning that is not passed on.
            item.as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|key, _| key != "id" && !key.starts_with("internal_")));
            writeln!(out, "{item}")?;
        }
    }
    out.flush()?;
    Ok(Seed::Items(place))
}
