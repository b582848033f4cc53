//! The one transcript format that every backend's events become.

use std::collections::HashSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Redactor;
use crate::store::{AgentFiles, LogWriter};
use crate::text;

/// The name of every backend's tool for running a command, with the input `{"command": …}`.
pub const SHELL_TOOL: &str = "shell";

const MAX_TEXT_BYTES: usize = 2_400_000;
const MAX_LINE_BYTES: usize = 12 << 20;

#[serde_with::skip_serializing_none]
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    Prompt {
        text: String,
    },
    Text {
        text: String,
    },
    ToolCall {
        id: String,
        tool: String,
        input: Value,
    },
    ToolResult {
        id: String,
        text: String,
        is_error: bool,
        exit_code: Option<i64>,
    },
    /// Standard error, retries and Offshoot's own remarks.
    Notice {
        text: String,
    },
}

pub struct Recorder {
    transcript: LogWriter,
    commands: LogWriter,
    running_commands: HashSet<String>,
    pub redactor: Redactor,
}

impl Recorder {
    pub fn open(agent: &AgentFiles, redactor: Redactor) -> Result<Self> {
        let (transcript, commands) = (agent.transcript().append()?, agent.commands().append()?);
        Ok(Self { transcript, commands, running_commands: HashSet::new(), redactor })
    }

    pub fn record(&mut self, mut entry: Entry) -> Result<()> {
        use Entry::*;
        if let Prompt { text } | Text { text } | ToolResult { text, .. } | Notice { text } =
            &mut entry
        {
            *text = text::abridge(&self.redactor.clean_text(text), MAX_TEXT_BYTES);
        }
        match &entry {
            ToolCall { id, tool, input } if tool == SHELL_TOOL => {
                self.running_commands.insert(id.clone());
                let line = format!("$ {}\n", input["command"].as_str().unwrap_or_default());
                self.commands.add(&self.redactor.clean(line.as_bytes()))?;
            }
            ToolResult { id, text, is_error, exit_code } if self.running_commands.remove(id) => {
                let usual = || if *is_error { "failed" } else { "no error" }.to_owned();
                let status = exit_code.map_or_else(usual, |code| format!("exit code {code}"));
                self.commands.add(format!("{}\n[{status}]\n\n", text.trim_end()).as_bytes())?;
            }
            _ => {}
        }
        let line = serde_json::to_string(&entry)? + "\n";
        Ok(self.transcript.add(&self.redactor.clean(line.as_bytes()))?)
    }
}

/// Holds back the unfinished last line of a stream.
#[derive(Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    /// The whole lines that `chunk` completes. An endless line is let go in pieces.
    pub fn complete(&mut self, chunk: &[u8]) -> Vec<u8> {
        let overlong = (self.0.len() > MAX_LINE_BYTES).then_some(0);
        let end = memchr::memrchr(b'\n', chunk).map(|newline| newline + 1).or(overlong);
        let mut whole = if end.is_some() { self.rest() } else { Vec::new() };
        let (ended, begun) = chunk.split_at(end.unwrap_or(0));
        whole.extend(ended);
        self.0.extend(begun);
        whole
    }

    pub fn rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0)
    }
}
