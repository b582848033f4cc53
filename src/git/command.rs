//! Builds and runs every git process.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

use super::Oid;
use crate::refusal::{Code, Refusal};

/// Settings that would run a program, write beside the parent's index or change what is printed.
const OVERRIDES: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "core.quotePath=false",
    "core.logAllRefUpdates=false",
    "index.sparse=false",
    "commit.gpgSign=false",
    "diff.suppressBlankEmpty=false",
    "submodule.recurse=false",
    "gc.auto=0",
    "i18n.commitEncoding=UTF-8",
    // An edit must show however coarsely the user lets git compare.
    "core.trustctime=true",
    "core.checkStat=default",
    "core.fsync=pack",
    // Siblings write their refs at the same moment.
    "core.filesRefLockTimeout=2000",
    "core.packedRefsTimeout=10000",
    "reftable.lockTimeout=10000",
    // With no server to ask, LFS leaves the pointer of an object that was never fetched.
    "lfs.url=file:///dev/null",
    "lfs.skipDownloadErrors=true",
];

/// What git says when it is kept from fetching an object that a partial clone lacks.
const UNFETCHED: [&str; 2] = ["lazy fetching disabled", "promisor remote"];

/// Inherited variables that say where git and its settings are, rather than what to work on.
const KEPT_VARIABLES: &[&str] = &["GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_LFS_"];

pub(super) struct Git {
    command: Command,
    verb: String,
    input: Vec<u8>,
    source: Option<File>,
}

impl Git {
    pub fn new(directory: &Path, verb: &str) -> Self {
        let mut command = Command::new("git");
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("GIT_") && !KEPT_VARIABLES.iter().any(|it| text.starts_with(it)) {
                command.env_remove(&name);
            }
        }
        command.arg("-C").arg(directory).args(OVERRIDES.iter().flat_map(|pair| ["-c", pair]));
        command.envs([
            ("LC_ALL", "C"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_LITERAL_PATHSPECS", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            // The second is for a git too old to know the first.
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_ALLOW_PROTOCOL", "none"),
            ("GIT_AUTHOR_NAME", "Offshoot"),
            ("GIT_AUTHOR_EMAIL", "offshoot@localhost"),
            ("GIT_COMMITTER_NAME", "Offshoot"),
            ("GIT_COMMITTER_EMAIL", "offshoot@localhost"),
        ]);
        command.args(verb.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped());
        let verb = verb.split(' ').find(|word| !word.contains('=') && !word.starts_with('-'));
        Self { command, verb: verb.unwrap_or_default().to_owned(), input: Vec::new(), source: None }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Sees history as the user does, with the grafts of `git replace`.
    pub fn with_replacements(mut self) -> Self {
        self.command.env_remove("GIT_NO_REPLACE_OBJECTS");
        self
    }

    pub fn input(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input = bytes.into();
        self
    }

    /// For an input too large to hold in memory.
    pub fn reading(mut self, file: File) -> Self {
        self.source = Some(file);
        self
    }

    pub fn into_file(mut self, file: File) -> Result<()> {
        self.command.stdout(file);
        self.run().map(drop)
    }

    /// Runs to the end, whatever the exit status.
    pub fn output(&mut self) -> Result<Output> {
        let stdin = match self.source.take() {
            Some(file) => file.into(),
            None if self.input.is_empty() => Stdio::null(),
            None => Stdio::piped(),
        };
        let mut child = self.command.stdin(stdin).spawn().context("cannot start git")?;
        std::thread::scope(|scope| {
            if let Some(mut stdin) = child.stdin.take() {
                // Git may answer while it reads. If it stops reading, its status says why.
                let input = &self.input;
                scope.spawn(move || stdin.write_all(input));
            }
            Ok(child.wait_with_output()?)
        })
    }

    pub fn run(mut self) -> Result<Vec<u8>> {
        let output = self.output()?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let cause = output.stderr.trim().as_bstr();
        if UNFETCHED.iter().any(|phrase| cause.contains_str(phrase)) {
            bail!(Refusal::new(
                Code::Unsupported,
                format!("this partial clone lacks an object, and Offshoot never fetches: {cause}"),
                "Have git fetch it, for example by running `git diff` against that revision",
            ));
        }
        bail!("git {} failed ({}): {cause}", self.verb, output.status)
    }

    pub fn oid(self) -> Result<Oid> {
        Oid::parse(&self.run()?)
    }

    /// The object that a query names, or `None` when there is no such object.
    pub fn optional_oid(mut self) -> Result<Option<Oid>> {
        let output = self.output()?;
        Ok(output.status.success().then(|| Oid::parse(&output.stdout).ok()).flatten())
    }
}
