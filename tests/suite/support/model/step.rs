//! What a scripted model does in one reply.

use std::sync::{Arc, Condvar, Mutex};

use serde_json::Value;

use crate::support::waiting::PATIENCE;

/// One reply of the model.
#[derive(Clone)]
pub struct Step {
    pub(super) action: Action,
    pub(super) usage: Usage,
    pub(super) gate: Option<Gate>,
    pub(super) credential: Option<String>,
}

#[derive(Clone)]
pub(super) enum Action {
    Say(String),
    Shell(String),
    Create { path: String, text: String },
    Replace { path: String, old: String, new: String },
    Native { tool: String, arguments: Value },
    Offshoot { tool: String, arguments: Value },
    Fail { status: u16, body: Value },
}

/// The tokens that one reply reports. `input` does not include `cached`.
#[derive(Clone, Copy)]
pub struct Usage {
    pub input: u64,
    pub cached: u64,
    pub output: u64,
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        let usage = Usage { input: 100, cached: 0, output: 10 };
        Self { action, usage, gate: None, credential: None }
    }
}

impl Step {
    /// Ends the turn with a message.
    pub fn say(text: &str) -> Self {
        Action::Say(text.into()).into()
    }

    /// Runs a command with the CLI's shell tool.
    pub fn shell(command: &str) -> Self {
        Action::Shell(command.into()).into()
    }

    /// Creates a file with the CLI's own edit tool.
    pub fn create(path: &str, text: &str) -> Self {
        Action::Create { path: path.into(), text: text.into() }.into()
    }

    /// Replaces one whole line of a file with the CLI's own edit tool.
    pub fn replace(path: &str, old: &str, new: &str) -> Self {
        Action::Replace { path: path.into(), old: old.into(), new: new.into() }.into()
    }

    /// Calls one of the CLI's other tools by name.
    pub fn native(tool: &str, arguments: Value) -> Self {
        Action::Native { tool: tool.into(), arguments }.into()
    }

    /// Calls a tool of the MCP server `offshoot`. The string `$ID` in the arguments stands for the
    /// last `id` in an earlier tool result.
    pub fn offshoot(tool: &str, arguments: Value) -> Self {
        Action::Offshoot { tool: tool.into(), arguments }.into()
    }

    /// Answers with an HTTP error, however often the CLI retries.
    pub fn fail(status: u16, body: Value) -> Self {
        Action::Fail { status, body }.into()
    }

    pub fn using(self, usage: Usage) -> Self {
        Self { usage, ..self }
    }

    /// Answers 401 to a request with any other key or token.
    pub fn requiring(self, credential: &str) -> Self {
        Self { credential: Some(credential.into()), ..self }
    }

    /// Holds the reply back until the gate opens.
    pub fn after(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }
}

/// Keeps a model thinking for as long as a test needs.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub(super) fn pass(&self) {
        let open = self.0.0.lock().unwrap();
        drop(self.0.1.wait_timeout_while(open, PATIENCE, |open| !*open).unwrap());
    }
}
