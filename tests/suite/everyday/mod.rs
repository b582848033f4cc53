//! What people use: the command line, installing, the page and the linter; and the rest of MCP.

mod commands;
mod gemini;
mod hosts;
mod init;
mod install;
mod lint;
mod page;
mod protocol;
mod reference;
mod review;

use serde_json::Value;

use crate::support::programs::{Finished, finish};
use crate::support::{Terminal, World};

/// Runs `offshoot` with arguments that are quoted as in a shell.
#[track_caller]
fn offshoot(world: &World, line: &str) -> Finished {
    finish(world.command().args(shlex::split(line).expect("the quotes are closed")))
}

/// The output, standard error last, of a command that must exit with `code`.
#[track_caller]
fn exits(code: i32, world: &World, line: &str) -> String {
    let finished = offshoot(world, line);
    let output = finished.stdout + &finished.stderr;
    assert_eq!(finished.code, Some(code), "offshoot {line}\n{output}");
    output
}

/// What a terminal is sent by a command, to which the user types `keys`.
fn on_a_terminal(world: &World, line: &str, keys: &str) -> String {
    let mut command = world.command();
    command.args(shlex::split(line).unwrap());
    let mut terminal = Terminal::start(command);
    terminal.press(keys);
    terminal.finish()
}

#[track_caller]
fn json_of(world: &World, line: &str) -> Value {
    let finished = offshoot(world, &format!("--json {line}"));
    serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"))
}

#[track_caller]
fn assert_holds(text: &str, pieces: &[&str]) {
    for piece in pieces {
        assert!(text.contains(piece), "{piece:?} is not in:\n{text}");
    }
}
