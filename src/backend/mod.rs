//! How to start, steer and read each kind of child. All yield the same events.

mod claude;
mod codex;
mod configured;
mod login;
#[cfg(test)]
mod properties;
mod shell;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use configured::Configured;
pub use login::Login;

use crate::evidence::Entry;
use crate::refusal::{Code, Refusal};
use crate::request::Plan;
use crate::request::replies::{Reason, Usage};
use crate::sandbox::Launch;
use crate::store::{Failure, Home, Session};
use crate::team::wire::LONGEST_WAIT;
use crate::text;
use crate::workspace::Workspace;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    Claude,
    Codex,
    Shell,
    /// One from the settings.
    Configured,
}

/// A conversation to start from, in its CLI's own format. Paths are from the child's home.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Seed {
    /// A Claude Code transcript.
    Transcript(PathBuf),
    /// A Codex thread, whose rollouts are in place.
    Thread(String),
    /// Codex history items, one on each line.
    Items(PathBuf),
}

/// How a child's CLI reaches an MCP server.
pub enum McpLink {
    Local {
        program: PathBuf,
        arguments: Vec<String>,
    },
    /// The child's own channel, whose calls may wait for long.
    Channel {
        program: PathBuf,
        arguments: Vec<String>,
    },
    Remote {
        url: String,
        kind: String,
        headers: BTreeMap<String, String>,
    },
}

/// What a CLI is told to allow a call of the channel.
const CHANNEL_PATIENCE: Duration = LONGEST_WAIT.saturating_add(Duration::from_secs(60));

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::label(self))
    }
}

/// What a backend needs to know to start one turn.
pub struct Stage<'a> {
    pub plan: &'a Plan,
    pub workspace: &'a Workspace,
    /// The worktree, as the child sees it.
    pub tree: &'a Path,
    /// Where in it the child starts.
    pub directory: &'a Path,
    /// The project's variables. They are for the child's commands: in its CLI they could redirect
    /// the login.
    pub variables: &'a BTreeMap<String, String>,
    pub login: &'a Login,
    /// The file that holds the text of the latest task or message.
    pub script: &'a Path,
    /// The conversation to carry on, already in place in the child's home.
    pub session: Option<&'a Session>,
    /// What this run has used before this turn.
    pub spent: Usage,
    /// What its parent may still spend.
    pub spare_usd: f64,
    pub servers: &'a BTreeMap<String, McpLink>,
}

pub enum Event {
    Entry(Entry),
    /// Everything that this process has used so far.
    Usage(Usage),
    SessionId(String),
    /// The child has answered everything that it was told, or cannot go on.
    Ended(Result<String, Failure>),
}

/// What a dialogue wants done: lines for the child, and events for the supervisor.
#[derive(Default)]
pub struct Effects {
    pub input: Vec<u8>,
    pub events: Vec<Event>,
}

impl Effects {
    fn send(&mut self, message: &Value) {
        self.input.extend(message.to_string().into_bytes());
        self.input.push(b'\n');
    }

    fn record(&mut self, entry: Entry) {
        self.events.push(Event::Entry(entry));
    }

    fn notice(&mut self, text: impl Into<String>) {
        self.record(Entry::Notice { text: text.into() });
    }

    /// The JSON objects among `lines`. Any other line becomes a notice.
    fn parse(&mut self, lines: &[u8]) -> Vec<Value> {
        use bstr::ByteSlice;
        let mut objects = Vec::new();
        for line in lines.lines().filter(|line| !line.trim().is_empty()) {
            match text::parse_json(line) {
                Some(object @ Value::Object(_)) => objects.push(object),
                _ => self.notice(text::clip(&line.to_str_lossy(), 2000)),
            }
        }
        objects
    }
}

/// One child process's protocol, with no input or output of its own.
pub trait Dialogue {
    /// Starts the turn, or steers it if it has started.
    fn say(&mut self, text: &str, effects: &mut Effects);

    /// Takes whole lines of standard output.
    fn hear(&mut self, lines: &[u8], effects: &mut Effects);

    /// The outcome, when the process exits without an [`Event::Ended`].
    fn exited(&mut self, code: i32, stderr: &str) -> Result<String, Failure> {
        let detail =
            format!("the CLI exited with code {code} before it finished: {}", stderr.trim());
        Err(Failure::new(if code > 128 { Reason::Crashed } else { Reason::BackendError }, detail))
    }

    /// What the child has said so far, for a turn that is cut short.
    fn account(&self) -> String;
}

impl Plan {
    pub fn backend_name(&self) -> String {
        self.configured.as_ref().map_or_else(|| self.backend.to_string(), |(name, _)| name.clone())
    }

    fn program(&self) -> Result<PathBuf> {
        let name = match (&self.configured, self.backend) {
            (Some((_, configured)), _) => configured.command.first().cloned().unwrap_or_default(),
            (None, BackendKind::Shell) => return Ok(shell::PROGRAM.into()),
            (None, kind) => kind.to_string(),
        };
        let missing = |_| {
            let problem = format!(
                "`backend` is {}, but no `{name}` program is on the server's PATH",
                self.backend_name()
            );
            let other =
                BackendKind::BUILT_IN.into_iter().find(|it| which::which(it.to_string()).is_ok());
            Refusal::new(Code::BackendMissing, problem, "Install it, or choose another backend")
                .set("backend", other.unwrap_or(BackendKind::Shell).to_string())
        };
        Ok(which::which(crate::os::files::expand_home(name.as_ref()))
            .map_err(missing)?
            .canonicalize()?)
    }

    /// Refuses a backend that is missing or logged out, without starting it.
    pub fn check_ready(&self) -> Result<()> {
        self.program()?;
        self.backend.check_login()
    }

    /// What the child gets of the user's login. Has the vendor's CLI refresh it if it is due.
    pub fn login(&self, home: &Home) -> Result<Login> {
        match (self.backend, &self.configured) {
            (BackendKind::Claude, _) => claude::Account::load()?.share(home),
            (BackendKind::Codex, _) => codex::Account::load()?.share(home),
            (_, Some((_, configured))) => configured.login(),
            (_, None) => Ok(Login::default()),
        }
    }

    pub fn prepare(&self, stage: &Stage) -> Result<(Launch, Box<dyn Dialogue>)> {
        let program = self.program()?;
        let (mut launch, dialogue) = match (self.backend, &self.configured) {
            (BackendKind::Claude, _) => claude::prepare(&program, stage)?,
            (BackendKind::Codex, _) => codex::prepare(&program, stage)?,
            (_, Some((_, configured))) => configured.prepare(&program, stage),
            (_, None) => shell::prepare(stage),
        };
        for (name, value) in &stage.login.environment {
            launch.environment.entry(name.clone()).or_insert_with(|| value.clone());
        }
        Ok((launch, dialogue))
    }
}

impl BackendKind {
    pub const BUILT_IN: [Self; 3] = [Self::Claude, Self::Codex, Self::Shell];

    pub fn check_login(self) -> Result<()> {
        match self {
            Self::Claude => claude::Account::load().map(drop),
            Self::Codex => codex::Account::load().map(drop),
            Self::Shell | Self::Configured => Ok(()),
        }
    }

    /// An agent keeps a conversation, reports its usage and can be steered in mid-turn.
    pub fn is_agent(self) -> bool {
        matches!(self, Self::Claude | Self::Codex)
    }

    /// A script runs what it is given, where the others read it.
    pub fn is_script(self) -> bool {
        self == Self::Shell
    }

    /// The CLI's own directory within the child's home.
    pub fn own_directory(self) -> Option<&'static Path> {
        match self {
            Self::Claude => Some(claude::DIRECTORY.as_ref()),
            Self::Codex => Some(codex::DIRECTORY.as_ref()),
            Self::Shell | Self::Configured => None,
        }
    }

    /// A model API's error, with what to do about it.
    fn failure(self, status: Option<u64>, message: &str) -> Failure {
        let lower = message.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        let (reason, remedy) = if matches!(status, Some(402 | 429))
            || says(&["usage limit", "rate limit", "hit your limit", "credit balance", "quota"])
        {
            (Reason::RateLimited, "Wait for the limit to reset".to_owned())
        } else if status == Some(401)
            || says(&["not logged in", "/login", "invalid api key", "unauthorized"])
        {
            (Reason::Auth, format!("Log in to `{self}` again"))
        } else {
            (Reason::BackendError, "Remove the cause".to_owned())
        };
        let message = text::clip(message.trim().trim_end_matches('.'), 400);
        Failure::new(reason, format!("{message}. {remedy}, then resume with message_agent."))
    }
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}
