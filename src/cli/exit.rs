//! Exit statuses, and errors in the command line's own words.

use std::io::ErrorKind;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::screen::{self, BAD, DIM, PLAIN, Screen};
use crate::refusal::{Code, Refusal};
use crate::request::replies::{Overview, Status, Verdict};

/// Of several outcomes, the greatest is reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Success = 0,
    /// The command worked, and its answer is no: a failed check, a conflict, a finding.
    Negative = 1,
    /// The command could not be carried out. Clap exits with the same status.
    Refused = 2,
    ChildFailed = 3,
    TimedOut = 124,
    Interrupted = 130,
}

impl Exit {
    pub fn unless(is_negative: bool) -> Self {
        if is_negative { Self::Negative } else { Self::Success }
    }

    pub fn of(child: &Overview) -> Self {
        match child.card.status {
            Status::Done => Self::unless(
                !child.observed.checks.is_empty() && child.card.verdict != Some(Verdict::Verified),
            ),
            status if status.has_ended() => Self::ChildFailed,
            _ => Self::TimedOut,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        (exit as u8).into()
    }
}

/// What suits a model that calls a server, and what a person at a terminal is told instead.
const PHRASES: &[(&str, &str)] = &[
    ("on the server's PATH", "on PATH"),
    ("Ask the user to add", "Add"),
    ("the user can ", ""),
    ("the user's approval", "your approval"),
    ("`rebase: true`", "`--rebase`"),
    ("`part: ", "`--part "),
    (" in `ids`", ""),
    (" for this server", ""),
    ("the server's environment", "the environment"),
    ("Pass it to the server (in Codex, through `env_vars`)", "Export it"),
    (
        "pass ANTHROPIC_API_KEY to the server (in Codex, through `env_vars`)",
        "export ANTHROPIC_API_KEY",
    ),
    ("repeat the call", "try again"),
    ("Correct the call", "See `--help`"),
    ("Name the branch to compare with", "Name the branch to compare with in `--diff`"),
];

const COMMANDS: [(&str, &str); 6] = [
    ("list_agents", "ls"),
    ("await_agent", "wait"),
    ("cancel_agent", "cancel"),
    ("message_agent", "message"),
    ("merge_agent", "merge"),
    ("collect_evidence", "show"),
];

const FLAGS: &[(&str, &str)] = &[
    ("inputs.files", "--files"),
    ("inputs.notes", "--note"),
    ("inputs.diff", "--diff"),
    ("inputs.commands", "--command"),
    ("inputs.agents", "--agent"),
    ("inputs.ignored", "--ignored"),
    ("inputs.env", "--env"),
    ("inputs.network", "--network"),
    ("inputs.mcp", "--mcp"),
    ("inputs.inherit", "--inherit"),
    ("fork", "--fork"),
    ("limits.seconds", "--seconds"),
    ("limits.check_seconds", "--check-seconds"),
    ("limits.turns", "--turns"),
    ("limits.tokens", "--tokens"),
    ("limits.usd", "--usd"),
    ("output_schema", "--schema"),
    ("checks", "--check"),
    ("write", "--write"),
    ("backend", "--backend"),
    ("model", "--model"),
    ("role", "--role"),
    ("from", "--from"),
    ("force", "--force"),
    ("rebase", "--rebase"),
    ("repo", "--repo"),
];

/// The core's advice, which names tools and fields, in terms of commands and flags.
pub fn reword(advice: &str) -> String {
    FLAGS.iter().fold(with_commands(advice), |advice, (field, flag)| {
        advice.replace(&format!("`{field}`"), &format!("`{flag}`"))
    })
}

fn with_commands(advice: &str) -> String {
    let mut advice =
        PHRASES.iter().fold(advice.to_owned(), |text, (old, new)| text.replace(old, new));
    for (tool, command) in COMMANDS {
        let command = format!("`offshoot {command}`");
        advice = advice.replace(&format!("Call {tool}"), &format!("Run {command}"));
        advice = advice.replace(&format!("call {tool}"), &format!("run {command}"));
        advice = advice.replace(tool, &command);
    }
    advice
}

/// The flags that make a refusal's corrections.
fn corrected_flags(refusal: &Refusal) -> Vec<String> {
    let mut flags = Vec::new();
    for (field, value) in &refusal.corrections {
        let Some((_, flag)) = FLAGS.iter().find(|it| it.0 == field) else { continue };
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let words = values.iter().filter_map(Value::as_str).filter(|it| !it.starts_with('<'));
        flags.extend(words.filter_map(|it| Some(format!("{flag} {}", shlex::try_quote(it).ok()?))));
    }
    flags
}

/// With `reads_fields`, the arguments came from a file, in which fields keep their own names.
pub fn report(error: anyhow::Error, as_json: bool, reads_fields: bool) -> Exit {
    // The reader of a pipe, such as `head`, has all that it wants.
    if error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe) {
        return Exit::Success;
    }
    let (code, message, flags) = match error.downcast_ref::<Refusal>() {
        Some(refusal) if reads_fields => {
            let remedy = refusal.remedy.replace("Correct the call", "Correct the file");
            (refusal.code, with_commands(&format!("{}. {remedy}.", refusal.problem)), Vec::new())
        }
        Some(refusal) => {
            let message = reword(&format!("{}. {}.", refusal.problem, refusal.remedy));
            (refusal.code, message, corrected_flags(refusal))
        }
        None => (Code::Internal, format!("{error:#}"), Vec::new()),
    };
    if as_json {
        let _ = screen::print_json(&json!({ "error": { "code": code, "message": message } }));
    }
    let mut screen = Screen::default();
    screen.put(BAD.bold(), "error: ").line(PLAIN, message);
    if !flags.is_empty() {
        screen.put(DIM, "  try: ").line(PLAIN, flags.join(" "));
    }
    screen.remark();
    Exit::Refused
}
