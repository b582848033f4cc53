//! Claude Code's transcripts: a tree of rows, of which one branch is the conversation.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use serde_json::{Value, json};

use crate::backend::{BackendKind, Seed};
use crate::host::conversation::{Row, RowKind, flatten, scan_lines};
use crate::host::{Conversation, Mind, Said, text_of};
use crate::os::files;
use crate::text;

/// What the call that made a fork returns, in the fork.
const FORKED: &str =
    "This call forked the conversation, and you are the child. The next message is for you.";

/// User rows that the CLI wrote itself.
const NOT_TYPED: [&str; 4] =
    ["<local-command-", "<command-name>", "<task-notification>", "[Request interrupted"];

struct Node {
    row: Row,
    parent: Option<String>,
    /// The id of the response that an assistant row is one block of.
    response: Option<String>,
    is_result: bool,
    /// For a compaction: the earlier rows that it keeps.
    preserved: Vec<String>,
}

#[derive(Default)]
struct Tree {
    nodes: Vec<Node>,
    by_uuid: HashMap<String, usize>,
}

/// The session's transcript, given that of one of its subagents.
pub fn session_of(transcript: &Path) -> Option<PathBuf> {
    Some(
        transcript
            .parent()
            .filter(|it| it.ends_with("subagents"))?
            .parent()?
            .with_extension("jsonl"),
    )
}

pub fn mind_of(row: &Value) -> Mind {
    let model = text_of(&row["requestedModel"]).or_else(|| text_of(&row["message"]["model"]));
    Mind { model: model.filter(|it| it != "<synthetic>"), effort: text_of(&row["effort"]) }
}

/// The branch that ends in the row holding `call`, or else in the last row. `None` if there is no
/// such row, or the branch is broken.
pub fn read(path: &Path, call: Option<&str>) -> Result<Option<Conversation>> {
    let (mut conversation, mut tree) =
        (Conversation::new(BackendKind::Claude, call), Tree::default());
    let (is_cut, inherited) = tree.index(path, call, &mut conversation)?;
    let Some(leaf) = tree.nodes.len().checked_sub(1).filter(|_| is_cut || call.is_none()) else {
        return Ok(None);
    };
    let session = session_of(path);
    // A subagent that is itself a fork holds only its own rows.
    if let (Some(session), Some(last)) = (&session, inherited) {
        tree.nodes[0].parent = Some(last);
        let (mind, tokens) = (conversation.mind.clone(), conversation.reported_tokens);
        tree.index(session, None, &mut conversation)?;
        (conversation.mind, conversation.reported_tokens) = (mind, tokens);
    }
    let Some(branch) = tree.branch(leaf) else { return Ok(None) };
    conversation.rows = branch.into_iter().map(|node| tree.nodes[node].row.clone()).collect();
    let mut context = conversation.rows.iter().rev().filter(|row| row.kind == RowKind::Context);
    let has_tools = context
        .any(|row| conversation.value(row).is_ok_and(|it| it["attachment"]["tools"].is_array()));
    conversation.prefix_fault = match (session, has_tools) {
        (Some(_), _) => Some("a native subagent's tools are not in its transcript"),
        (_, false) => {
            Some("Claude Code records its tools only after a conversation's first response")
        }
        _ => None,
    };
    Ok(Some(conversation))
}

impl Tree {
    /// Adds a file's rows up to `call`. Returns whether it got there, and the row of another file
    /// that this one continues.
    fn index(
        &mut self,
        path: &Path,
        call: Option<&str>,
        conversation: &mut Conversation,
    ) -> Result<(bool, Option<String>)> {
        let (file, number) = (File::open(path)?, conversation.files.len());
        let (mut is_cut, mut inherited) = (false, None);
        scan_lines(&file, |offset, line| {
            // Copies of requests are the bulk of a transcript, and no part of the tree.
            if line.starts_with(br#"{"type":"api-request"#) {
                return Ok(true);
            }
            let row = text::parse_json(line).unwrap_or_default();
            inherited = text_of(&row["parentLastUuid"]).or(inherited.take());
            let Some(uuid) = text_of(&row["uuid"]) else { return Ok(true) };
            let blocks = || row["message"]["content"].as_array().into_iter().flatten();
            let is_result = blocks().any(|block| block["type"] == "tool_result");
            if row["type"] == "assistant" && mind_of(&row).model.is_some() {
                let counts =
                    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
                let counts =
                    counts.into_iter().filter_map(|key| row["message"]["usage"][key].as_u64());
                (conversation.mind, conversation.reported_tokens) =
                    (mind_of(&row), counts.fold(0, u64::saturating_add));
                is_cut = call.is_some_and(|call| blocks().any(|block| block["id"] == call));
            }
            let preserved = row["compactMetadata"]["preservedMessages"]["uuids"]
                .as_array()
                .into_iter()
                .flatten();
            self.by_uuid.entry(uuid).or_insert(self.nodes.len());
            self.nodes.push(Node {
                row: Row {
                    kind: kind_of(&row, is_result),
                    file: number,
                    offset,
                    length: line.len(),
                    within: "",
                },
                parent: text_of(&row["parentUuid"]),
                response: text_of(&row["message"]["id"]),
                is_result,
                preserved: preserved.filter_map(text_of).collect(),
            });
            Ok(!is_cut)
        })?;
        conversation.files.push(file);
        Ok((is_cut, inherited))
    }

    /// The rows that the model sees, in order. Branches that the user went back on are left out.
    fn branch(&self, leaf: usize) -> Option<Vec<usize>> {
        let (mut chosen, mut root) = (HashSet::from([leaf]), leaf);
        while let Some(parent) = &self.nodes[root].parent {
            root = *self.by_uuid.get(parent).filter(|node| chosen.insert(**node))?;
        }
        let preserved: HashSet<_> = self.nodes[root]
            .preserved
            .iter()
            .filter_map(|uuid| self.by_uuid.get(uuid).copied())
            .collect();
        chosen.extend(&preserved);
        // Parallel calls and their results hang beside the branch.
        let responses: BTreeSet<_> =
            chosen.iter().filter_map(|node| self.nodes[*node].response.as_ref()).collect();
        for (position, node) in self.nodes.iter().enumerate() {
            let parent = node.parent.as_ref().and_then(|uuid| self.by_uuid.get(uuid));
            let belongs =
                node.is_result || node.response.as_ref().is_some_and(|id| responses.contains(id));
            if belongs && parent.is_some_and(|parent| chosen.contains(parent)) {
                chosen.insert(position);
            }
        }
        let mut ordered: Vec<_> = chosen.into_iter().collect();
        let heads = |node: usize| {
            !preserved.is_empty() && (node == root || self.nodes[node].row.kind == RowKind::Summary)
        };
        ordered.sort_by_key(|node| {
            (std::cmp::Reverse(self.nodes[*node].row.file), !heads(*node), *node)
        });
        Some(ordered)
    }
}

fn kind_of(row: &Value, is_result: bool) -> RowKind {
    match row["type"].as_str() {
        Some("user") if row["isCompactSummary"] == true => RowKind::Summary,
        Some("user") if is_result => RowKind::Exchange,
        Some("user") if row["isMeta"] == true => RowKind::Context,
        Some("user") => {
            let text = flatten(&row["message"]["content"]);
            if NOT_TYPED.iter().any(|start| text.starts_with(start)) {
                RowKind::Exchange
            } else {
                RowKind::Prompt
            }
        }
        Some("assistant") => RowKind::Exchange,
        // What the user typed while the model was working.
        _ if row["attachment"]["type"] == "queued_command" => RowKind::Exchange,
        _ => RowKind::Context,
    }
}

pub fn said(row: &Value) -> Vec<Said> {
    let speak = if row["type"] == "assistant" { Said::Assistant } else { Said::User };
    let content = row.pointer("/message/content").unwrap_or(&row["attachment"]["prompt"]);
    let Some(blocks) = content.as_array() else { return vec![speak(flatten(content))] };
    let name = |value: &Value| text_of(value).unwrap_or_default();
    let read = |block: &Value| match block["type"].as_str()? {
        "tool_use" => Some(Said::Call {
            id: name(&block["id"]),
            tool: name(&block["name"]),
            input: block["input"].to_string(),
        }),
        "tool_result" => {
            Some(Said::Result { id: name(&block["tool_use_id"]), text: flatten(&block["content"]) })
        }
        _ => Some(flatten(&json!([block]))).filter(|text| !text.is_empty()).map(speak),
    };
    blocks.iter().filter_map(read).collect()
}

/// Writes the rows as one straight branch.
pub fn write(conversation: &Conversation, home: &Path) -> Result<Seed> {
    let path = PathBuf::from(".claude/fork.jsonl");
    files::create_private_dir(&home.join(".claude"))?;
    let mut out = BufWriter::new(File::create(home.join(&path))?);
    let answered = conversation.is_slice.then(|| conversation.answered_calls()).transpose()?;
    let mut previous = Value::Null;
    for row in &conversation.rows {
        let mut row = conversation.value(row)?;
        if let (Some(answered), Some(Value::Array(blocks))) =
            (&answered, row.pointer_mut("/message/content"))
        {
            // Reasoning is signed for the conversation that it was part of.
            blocks.retain(|block| {
                match (
                    block["type"].as_str(),
                    block.get("tool_use_id").unwrap_or(&block["id"]).as_str(),
                ) {
                    (Some("tool_use" | "tool_result"), id) => {
                        id.is_some_and(|id| answered.contains(id))
                    }
                    (kind, _) => !matches!(kind, Some("thinking" | "redacted_thinking")),
                }
            });
            if blocks.is_empty() {
                continue;
            }
        }
        // The rows that a compaction kept are already in their place.
        if let Some(compaction) = row.get_mut("compactMetadata").and_then(Value::as_object_mut) {
            compaction.retain(|key, _| !key.starts_with("preserved"));
        }
        (row["parentUuid"], row["isSidechain"]) = (previous["uuid"].clone(), json!(false));
        writeln!(out, "{row}")?;
        previous = row;
    }
    if let (Some(call), false) = (&conversation.call, conversation.is_slice) {
        let result = json!({ "type": "tool_result", "tool_use_id": call, "content": FORKED });
        let id = crate::os::random_hex::<6>()?;
        let row = json!({
            "type": "user", "uuid": format!("00000000-0000-4000-8000-{id}"), "parentUuid": previous["uuid"],
            "sessionId": previous["sessionId"], "timestamp": previous["timestamp"], "isSidechain": false,
            "message": { "role": "user", "content": [result] },
        });
        writeln!(out, "{row}")?;
    }
    out.flush()?;
    Ok(Seed::Transcript(path))
}

/// Whether the last word on the mode in a transcript is plan mode. `None` if it says nothing.
pub fn ends_in_plan_mode(path: &Path) -> Option<bool> {
    let mut planning = None;
    let scanned = scan_lines(&File::open(path).ok()?, |_, line| {
        if line.contains_str("\"permissionMode\"") || line.contains_str("\"plan_mode") {
            let row = text::parse_json(line).unwrap_or_default();
            let attached =
                row["attachment"]["type"].as_str().filter(|kind| kind.starts_with("plan_mode"));
            let stated = row["permissionMode"].as_str().map(|mode| mode == "plan");
            planning = attached.map(|kind| kind != "plan_mode_exit").or(stated).or(planning);
        }
        Ok(true)
    });
    scanned.ok().and(planning)
}
