//! One child process, from its start until it and everything that it started are gone.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::channel::Channel;
use super::relay::Relays;
use super::run::Run;
use super::session;
use crate::backend::{Dialogue, Effects, Event, Login, Stage};
use crate::context::manifest::{self, Item};
use crate::evidence::{Entry, Lines, Recorder, Redactor};
use crate::os;
use crate::request::replies::{Reason, Usage};
use crate::sandbox::{Exit, Process, Signal};
use crate::store::{Failure, Message};
use crate::text;
use crate::workspace::Workspace;

/// How long a CLI that has answered gets to save its conversation and exit.
const LINGER: Duration = Duration::from_secs(3);
const LEAST_RENEWAL_GAP: Duration = Duration::from_secs(20);

pub struct Turn<'r, 'a> {
    run: &'r mut Run<'a>,
    workspace: Workspace,
    process: Process,
    dialogue: Box<dyn Dialogue>,
    recorder: Recorder,
    started: Instant,
    first_secrets: Vec<String>,
    _relays: Relays,
    _channel: Option<Channel>,
    renew_at: Option<Instant>,
    /// Usage before this process: of the run, and of the child's whole life.
    earlier: (Usage, Usage),
    outcome: Option<Result<String, Failure>>,
    /// When the outcome is known, how long the process may still take.
    leave_by: Option<Instant>,
    stderr: String,
}

pub struct Completed {
    pub account: String,
    pub failure: Option<Failure>,
    /// The turn failed on a token that has since been replaced, so another may succeed.
    pub has_newer_login: bool,
}

impl<'r, 'a> Turn<'r, 'a> {
    /// `delivered` is how many messages of the inbox the prompt holds.
    pub fn start(run: &'r mut Run<'a>, prompt: &str, delivered: usize) -> Result<Self> {
        let (workspace, sandbox) = run.site.as_ref().context("there is no workspace")?;
        let (workspace, mut sandbox) = (Workspace::from(workspace.0.as_path()), sandbox.clone());
        let (backend, record) = (run.plan.backend, run.store.get(run.id)?);
        let mut login = run.plan.login(&run.store.home)?;
        let first_secrets = login.secrets.clone();
        let mut relays = Relays::open(&run.plan, run.id, &workspace, &mut login)?;
        let channel = Channel::open(run, &record, &workspace)?;
        relays.links.extend(channel.as_ref().map(Channel::link));
        let redactor = install(&login, run, &workspace)?;
        let (preface, spend) = (run.preface()?, run.store.spend(&record.account)?);
        session::restore(&run.agent, backend, record.session.as_ref(), &workspace)?;
        let (mut launch, dialogue) = run.plan.prepare(&Stage {
            plan: &run.plan,
            workspace: &workspace,
            tree: sandbox.tree(),
            directory: sandbox.directory(),
            variables: &sandbox.tools.project_variables,
            login: &login,
            script: &run.script,
            session: record.session.as_ref(),
            servers: &relays.links,
            spent: run.spent,
            spare_usd: run.plan.caps.usd - spend.usd,
        })?;
        launch.set("OFFSHOOT_INPUTS", run.agent.inputs());
        channel.iter().for_each(|it| it.equip(&mut launch, &mut sandbox));
        sandbox.allow_program(&launch.program);
        [run.agent.inputs(), workspace.login()]
            .iter()
            .chain(&login.readable)
            .for_each(|it| sandbox.allow_reading(it));
        login.hosts.iter().for_each(|host| sandbox.allow_host(host.clone()));

        let recorder = Recorder::open(&run.agent, redactor)?;
        run.store.update(run.id, |record| {
            record.workspace = Some(workspace.0.clone());
            record.inbox.drain(..delivered);
            record.deadline = os::now() + run.time_left.as_secs();
        })?;
        let mut turn = Self {
            process: sandbox.start(launch)?,
            earlier: (run.spent, record.usage),
            renew_at: renewal(&login),
            first_secrets,
            _relays: relays,
            _channel: channel,
            started: Instant::now(),
            outcome: None,
            leave_by: None,
            stderr: String::new(),
            run,
            workspace,
            dialogue,
            recorder,
        };
        turn.say(&preface, prompt)?;
        if !backend.is_script() {
            manifest::add(
                &turn.run.agent,
                [Item::new(
                    "prompt",
                    "prompt",
                    prompt.as_bytes(),
                    Some("in the transcript".into()),
                )],
            )?;
        }
        if !backend.is_agent() {
            turn.process.close_input();
        }
        Ok(turn)
    }

    pub fn complete(mut self) -> Result<Completed> {
        os::process::release_memory();
        let (mut stdout, mut stderr) = (Lines::default(), Lines::default());
        // The bell may have been answered while the inputs were prepared.
        let mut next_look = Instant::now();
        let exit = loop {
            let deadline = self.started + self.run.time_left;
            let wake = match self.outcome {
                Some(_) => self.leave_by,
                None => {
                    [Some(deadline), Some(next_look), self.renew_at].into_iter().flatten().min()
                }
            };
            match self.process.next(wake, Some(&self.run.vigil.bell))? {
                Signal::Stdout(chunk) => self.hear(&stdout.complete(&chunk))?,
                Signal::Stderr(chunk) => self.overhear(&stderr.complete(&chunk))?,
                Signal::Exited(exit) => break exit,
                Signal::Deadline if self.outcome.is_some() => {
                    self.leave_by = None;
                    self.process.stop();
                }
                Signal::Bell if self.outcome.is_some() => {}
                Signal::Deadline if Instant::now() >= deadline => {
                    let seconds = self.run.plan.budget.time.as_secs();
                    let detail = format!(
                        "`limits.seconds` ({seconds}) was reached; its work is kept, and message_agent resumes it"
                    );
                    self.cut_short(Failure::new(Reason::Timeout, detail));
                }
                Signal::Bell | Signal::Deadline => {
                    self.look()?;
                    next_look = Instant::now() + self.run.vigil.interval();
                }
            }
        };
        self.hear(&stdout.rest())?;
        self.overhear(&stderr.rest())?;
        self.conclude(exit)
    }

    fn conclude(mut self, exit: Exit) -> Result<Completed> {
        self.run.time_left = self.run.time_left.saturating_sub(self.started.elapsed());
        if !exit.refused.is_empty() {
            self.run.store.update(self.run.id, |record| {
                let new: Vec<_> = exit
                    .refused
                    .into_iter()
                    .filter(|it| !record.refused_hosts.contains(it))
                    .collect();
                record.refused_hosts.extend(new);
            })?;
        }
        let outcome =
            self.outcome.take().unwrap_or_else(|| self.dialogue.exited(exit.code, &self.stderr));
        let (account, failure) = match outcome {
            Ok(answer) => (answer, None),
            Err(failure) => (self.dialogue.account(), Some(failure)),
        };
        let was_refused = failure.as_ref().is_some_and(|it| it.reason == Reason::Auth);
        let newer = || {
            share_login(self.run, &self.workspace)
                .is_ok_and(|it| it.0.secrets != self.first_secrets)
        };
        let redactor = &self.recorder.redactor;
        Ok(Completed {
            // A token that never worked is not one that expired.
            has_newer_login: was_refused && self.run.spent.turns > self.earlier.0.turns && newer(),
            account: redactor.clean_text(&account),
            failure: failure.map(|it| Failure::new(it.reason, redactor.clean_text(&it.detail))),
        })
    }

    /// Acts on news from outside: a cancellation, messages, a token that is due.
    fn look(&mut self) -> Result<()> {
        if let Some(failure) = self.run.vigil.reason_to_stop() {
            self.cut_short(failure);
            return Ok(());
        }
        if self.renew_at.is_some_and(|at| at <= Instant::now()) {
            // If this fails, the old token serves until the API refuses it.
            self.renew_at = Some(Instant::now() + LEAST_RENEWAL_GAP);
            if let Ok((login, redactor)) = share_login(self.run, &self.workspace) {
                (self.renew_at, self.recorder.redactor) = (renewal(&login), redactor);
            }
        }
        if self.run.plan.backend.is_agent() {
            // New files need a new workspace, and commands would hold up this turn.
            let is_light = |it: &Message| it.given.files.is_empty() && it.given.commands.is_empty();
            for message in self.run.store.get(self.run.id)?.inbox.into_iter().take_while(is_light) {
                let text = self.run.deliver(&message)?;
                self.say("", &text)?;
                self.run.store.update(self.run.id, |record| record.inbox.remove(0))?;
            }
        }
        Ok(())
    }

    /// The preface repeats what is on record elsewhere, so it stays out of the transcript.
    fn say(&mut self, preface: &str, text: &str) -> Result<()> {
        self.recorder.record(Entry::Prompt { text: text.into() })?;
        let mut effects = Effects::default();
        self.dialogue.say(&format!("{preface}{text}"), &mut effects);
        self.apply(effects)
    }

    fn hear(&mut self, lines: &[u8]) -> Result<()> {
        let mut effects = Effects::default();
        self.dialogue.hear(lines, &mut effects);
        self.apply(effects)
    }

    fn overhear(&mut self, lines: &[u8]) -> Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let text = self.recorder.redactor.clean_text(&String::from_utf8_lossy(lines));
        self.stderr = text::tail(&(std::mem::take(&mut self.stderr) + &text), 1000);
        self.recorder.record(Entry::Notice { text })
    }

    fn apply(&mut self, effects: Effects) -> Result<()> {
        self.process.send(&effects.input);
        for event in effects.events {
            match event {
                Event::Entry(entry) => self.recorder.record(entry)?,
                Event::SessionId(id) => {
                    self.run.store.update(self.run.id, |it| it.live_session = Some(id))?
                }
                Event::Usage(usage) => {
                    self.run.spent = self.earlier.0 + usage;
                    self.run
                        .store
                        .update(self.run.id, |record| record.usage = self.earlier.1 + usage)?;
                    if usage.tokens() > 0 {
                        self.run.end_outage();
                    }
                    self.enforce_budget()?;
                }
                Event::Ended(outcome) if self.outcome.is_none() => {
                    (self.outcome, self.leave_by) = (Some(outcome), Some(Instant::now() + LINGER));
                    self.process.close_input();
                }
                Event::Ended(_) => {}
            }
        }
        Ok(())
    }

    fn enforce_budget(&mut self) -> Result<()> {
        let (Run { store, plan, spent, .. }, record) =
            (&*self.run, self.run.store.get(self.run.id)?);
        // What its own children use comes out of its budget.
        let descendants =
            if plan.mcp.is_empty() { Vec::new() } else { store.descendants(&record)? };
        let used = descendants.iter().fold(*spent, |sum, it| sum + it.usage);
        let spend = store.spend(&record.account)?;
        let limits = [
            ("`limits.turns`", plan.budget.turns.is_some_and(|limit| spent.turns > limit)),
            ("`limits.tokens`", plan.budget.tokens.is_some_and(|limit| used.tokens() > limit)),
            ("`limits.usd`", plan.budget.usd.is_some() && used.usd > plan.budget.usd),
            ("`max_usd` for its parent", spend.usd > plan.caps.usd),
            ("`max_tokens` for its parent", spend.tokens > plan.caps.tokens),
        ];
        if let Some((name, _)) = limits.into_iter().find(|it| it.1) {
            self.cut_short(Failure::new(Reason::Budget, format!("{name} was reached")));
        }
        Ok(())
    }

    fn cut_short(&mut self, failure: Failure) {
        if self.outcome.is_none() {
            self.outcome = Some(Err(failure));
            self.process.stop();
        }
    }
}

fn share_login(run: &Run, workspace: &Workspace) -> Result<(Login, Redactor)> {
    let login = run.plan.login(&run.store.home)?;
    let redactor = install(&login, run, workspace)?;
    Ok((login, redactor))
}

/// Puts a login in the workspace. Its secrets are noted before the child can read them.
fn install(login: &Login, run: &Run, workspace: &Workspace) -> Result<Redactor> {
    let secrets = login.secrets.iter().cloned().chain(run.plan.confinement.secrets());
    let redactor = Redactor::extend(&workspace.secrets(), secrets)?;
    login.install(workspace)?;
    Ok(redactor)
}

fn renewal(login: &Login) -> Option<Instant> {
    let wait = Duration::from_secs(login.renew_at?.saturating_sub(os::now()));
    Instant::now().checked_add(wait.max(LEAST_RENEWAL_GAP))
}
