//! Steering a running child, or resuming an ended one.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};

use super::{Agents, Call, given, nested};
use crate::context::prompt;
use crate::host::Caller;
use crate::os::fifo::Fifo;
use crate::os::files;
use crate::refusal::{Code, Refusal};
use crate::request::arguments::MessageArgs;
use crate::request::replies::Card;
use crate::request::{Inputs, Plan};
use crate::sandbox::{HostRule, expand_host_groups};
use crate::store::{AgentFiles, Membership, Message, MessageKind, Record, Store, Tenure, Wait};
use crate::workspace::{Captured, Workspace};
use crate::{evidence, merge, supervisor};

const MAX_QUEUED_BYTES: usize = 8 << 20;
/// A longer answer comes as a message, since the CLIs cut a long tool result.
const MAX_ANSWER_BYTES: usize = 16_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    Parent,
    /// The run that the child belongs to.
    Run,
}

impl Agents {
    pub fn message(&self, args: &MessageArgs, call: &Call) -> Result<Card> {
        let record = self.find("id", &args.id)?;
        let agent = self.store()?.home.agent(&record.id);
        // Each kind of child in a run has inputs of its own.
        for planned in files::children(&agent.casts()).map(AgentFiles).chain([agent]) {
            self.check_sender(&record, &planned.plan()?, &call.caller)?;
        }
        self.deliver(args, Sender::Parent)
    }

    pub fn deliver(&self, args: &MessageArgs, sender: Sender) -> Result<Card> {
        loop {
            if let Some(card) = self.try_message(args, sender)? {
                return Ok(card);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Through a child that another caller started, this one could do what it may not.
    fn check_sender(&self, record: &Record, plan: &Plan, caller: &Caller) -> Result<()> {
        if self.spawner()?.is_some() {
            return Ok(());
        }
        let rights = caller.rights(&self.directory, &plan.repository)?;
        let always = self.settings(&plan.repository)?.always.network;
        let always: Vec<HostRule> = expand_host_groups(&always).flat_map(str::parse).collect();
        let is_online =
            plan.confinement.hosts.iter().any(|host| !always.iter().any(|it| it.covers(host)));
        if !plan.rights.is_within(&rights) || rights.is_offline && is_online {
            let problem =
                format!("child {} may read, run or reach what the caller may not", record.id);
            bail!(Refusal::new(Code::NotAllowed, problem, "Spawn a new child `from` it"));
        }
        Ok(())
    }

    /// `None` while its supervisor is on its way out, or another message is resuming it.
    fn try_message(&self, args: &MessageArgs, sender: Sender) -> Result<Option<Card>> {
        let inputs = Inputs::from(args.inputs.clone().unwrap_or_default());
        given::check_text("text", &args.text, &inputs)?;
        let (store, record) = (self.store()?, self.find("id", &args.id)?);
        if record.workflow.is_some() {
            return self.message_run(&record, args);
        }
        let (id, agent, patron) = (&record.id, store.home.agent(&record.id), self.patron()?);
        let plan = if record.status.has_ended() { self.current_plan(id)? } else { agent.plan()? };
        if !args.rebase {
            // With `rebase`, the inputs are checked against the new snapshot instead.
            let message = self.compose(args, &inputs, &plan, &record)?;
            let is_plain = args.text.len() <= MAX_ANSWER_BYTES
                && args.inputs.as_ref().is_none_or(|it| it.is_empty());
            if enqueue(store, &record, message, is_plain)? {
                store.update(id, |record| patron.adopt(&store.home, record))?;
                Fifo::ring(&agent.bell());
                Fifo::ring(&agent.mail_bell());
                return Ok(Some(evidence::card(&store.get(id)?)));
            }
        } else if !record.status.has_ended() {
            let problem = format!("`rebase` needs an ended child, and {id} is still running");
            bail!(Refusal::new(
                Code::WrongState,
                problem,
                "Call await_agent or cancel_agent first"
            ));
        }
        plan.check_ready()?;
        plan.caps.admit(&store.spend(&record.account)?, 0)?;
        let tenure = Tenure::try_take(&agent)?
            .filter(|_| store.get(id).is_ok_and(|it| it.status.has_ended()));
        let Some(tenure) = tenure else { return Ok(None) };
        rescue(store, &store.get(id)?)?;

        let mut record = store.get(id)?;
        record.membership = membership_on_resuming(store, &record, sender)?;
        if args.rebase {
            merge::rebase(store, &plan, &mut record)?;
        }
        let mut message = self.compose(args, &inputs, &plan, &record)?;
        if args.rebase {
            keep_rebased(store, &plan, &mut record)?;
            if !plan.backend.is_script() {
                message.text.insert_str(0, &prompt::rebased(&record.conflicted));
            }
        }
        (0..plan.checks.len())
            .try_for_each(|position| files::remove_tree(&agent.check_output(position).0))?;
        agent.save_plan(&plan)?;
        record.reopen();
        record.inbox.push(message);
        patron.adopt(&store.home, &mut record);
        // Only a merge changes an ended child's record without its tenure.
        store.update(id, |stored| {
            (record.merges, record.last_journal) =
                (std::mem::take(&mut stored.merges), stored.last_journal.take());
            *stored = record;
        })?;
        supervisor::launch(store, id, tenure)?;
        Ok(Some(evidence::card(&store.get(id)?)))
    }

    fn compose(
        &self,
        args: &MessageArgs,
        inputs: &Inputs,
        plan: &Plan,
        record: &Record,
    ) -> Result<Message> {
        let repository = &plan.repository;
        given::check_allowed(&plan.rights, "inputs.commands", &inputs.commands)?;
        if plan.backend.is_script() {
            given::check_allowed(&plan.rights, "text", std::slice::from_ref(&args.text))?;
        }
        if !record.spawners.is_empty() && (args.rebase || inputs.diff.is_some()) {
            bail!(nested::not_for_a_child(
                "have its own child rebased or given a diff",
                "Spawn a new one"
            ));
        }
        if !inputs.files.is_empty() {
            let added = given::globs("inputs.files", &inputs.files, repository)?;
            let mut paths: BTreeSet<_> =
                repository.listing(&record.snapshot)?.into_keys().collect();
            given::check_matches(&added, paths.iter(), &plan.rights)?;
            paths.retain(|path| added.matches(path));
            if !added.is_empty() && paths.iter().all(|path| plan.files.excludes(path)) {
                let problem = "`inputs.files` names only files that a `!` glob of this child excludes, and that always wins";
                bail!(Refusal::invalid(problem, "Spawn a new child `from` this one"));
            }
        }
        let files = given::globs(
            "inputs.files",
            &[plan.files.patterns(), &inputs.files].concat(),
            repository,
        )?;
        let mut given = self.given(inputs, repository, Some(&record.snapshot))?;
        given::check_diff(plan, &given, &record.snapshot, &files)?;
        given.files.clone_from(&inputs.files);
        Ok(Message { kind: MessageKind::FollowUp, text: args.text.clone(), given })
    }
}

/// Adds to the inbox of a child that has not ended. Its supervisor ends it in a transaction that
/// looks at the inbox, so the message is either seen there or not added here. A plain text
/// answers its question, if it has one.
fn enqueue(store: &Store, record: &Record, message: Message, is_plain: bool) -> Result<bool> {
    store.update(&record.id, |record| {
        // A late or repeated answer cannot be told from a script.
        if record.backend.is_script() && record.has_asked && record.question().is_none() {
            let problem = format!(
                "child {} is not waiting for an answer, and a script that has asked takes no other text",
                record.id
            );
            let remedy = "To run another script on its files, spawn a child `from` it";
            bail!(Refusal::new(Code::WrongState, problem, remedy));
        }
        if record.status.has_ended() {
            return Ok(false);
        }
        let refuse = |problem: &str| {
            Refusal::new(
                Code::WrongState,
                format!("child {} {problem}", record.id),
                "Call await_agent, then send the message again",
            )
        };
        if record.cancel_requested {
            bail!(refuse("is being cancelled"));
        }
        if record.inbox.iter().map(|it| it.text.len() + 1000).sum::<usize>() > MAX_QUEUED_BYTES {
            bail!(refuse("has 8 MB of messages waiting"));
        }
        match record.waiting {
            Some(Wait::Answer(_)) if is_plain => {
                record.waiting = Some(Wait::Answered(message.text))
            }
            Some(Wait::Answer(_)) if record.backend.is_script() => {
                let problem = "the answer to a script takes no `inputs`, and at most 16 KB";
                bail!(Refusal::invalid(problem, "Send a short text").unset("inputs"))
            }
            _ => {
                // A call that is waiting returns, so that the child can take the message.
                record.waiting.take_if(|it| !matches!(it, Wait::Answered(_)));
                record.inbox.push(message);
            }
        }
        Ok(true)
    })?
}

/// A run's later steps, scores and approvals rest on what its ended children left. So only the run
/// resumes one while it goes on, and it cannot go on once another has.
fn membership_on_resuming(
    store: &Store,
    child: &Record,
    sender: Sender,
) -> Result<Option<Membership>> {
    let Some(mut membership) = child.membership.clone() else { return Ok(None) };
    if sender == Sender::Run {
        membership.restart(child);
    } else if store.find(membership.run.as_str())?.is_some_and(|run| !run.status.has_ended()) {
        let problem =
            format!("child {} has ended, and run {} is using its work", child.id, membership.run);
        let remedy = "Spawn a child `from` it, or wait for the run";
        bail!(Refusal::new(Code::WrongState, problem, remedy));
    } else {
        membership.has_left = true;
    }
    Ok(Some(membership))
}

/// Tries again to capture a workspace that was left because its capture failed.
fn rescue(store: &Store, record: &Record) -> Result<()> {
    let Some(workspace) = record.workspace.as_deref().map(Workspace::from) else { return Ok(()) };
    if let Err(failure) = supervisor::secure(store, &record.id) {
        bail!(Refusal::new(
            Code::WrongState,
            format!("child {} cannot be resumed: {failure}", record.id),
            "Remove the cause and send the message again"
        ));
    }
    workspace.remove();
    Ok(())
}

fn keep_rebased(store: &Store, plan: &Plan, record: &mut Record) -> Result<()> {
    let (commit, agent) = (record.result().clone(), store.home.agent(&record.id));
    let kept = record.kept.clone().unwrap_or_else(|| commit.clone());
    for (name, commit) in [("snapshot", &record.snapshot), ("result", &commit), ("left-out", &kept)]
    {
        plan.repository.keep(&format!("{}/{name}", record.id), commit)?;
    }
    let earlier = evidence::observed(&agent)?;
    let captured =
        Captured { commit, kept, violations: earlier.violations, ignored: earlier.ignored };
    let observed = evidence::observe(&plan.repository, record, &captured)?;
    record.changed = observed.changes.len();
    files::save(&agent.outcome(), &observed)
}
