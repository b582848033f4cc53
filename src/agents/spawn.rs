//! Fixing a child's snapshot and conversation, and handing it to a supervisor.

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};

use super::directory::check_anchors;
use super::{Agents, Call, given};
use crate::context::Forking;
use crate::git::{Oid, Repository};
use crate::host::Caller;
use crate::os::files;
use crate::refusal::{Code, Refusal};
use crate::request::replies::Card;
use crate::request::{Fork, Given, Plan, SpawnArgs};
use crate::store::{AgentFiles, AgentId, Ancestor, Message, MessageKind, Record, Tenure};
use crate::team::Team;
use crate::workspace::Survey;
use crate::{merge, supervisor};

/// A child that is fixed in every way, and not yet on record.
pub(super) struct Draft {
    pub record: Record,
    pub plan: Plan,
    pub forking: Option<Forking>,
}

impl Draft {
    pub fn write_into(&mut self, agent: &AgentFiles) -> Result<()> {
        if let Some(forking) = &self.forking {
            self.plan.heritage = forking.hand_over(agent, self.plan.model.as_deref())?;
        }
        agent.save_plan(&self.plan)
    }
}

impl Agents {
    pub fn spawn(&self, args: &SpawnArgs, call: &Call) -> Result<Card> {
        given::check_text("task", &args.task, &args.inputs)?;
        let repository = self.repository(&call.caller, args.repo.as_deref())?;
        let checks = Some(args.checks.clone().unwrap_or_default());
        let (key, print) = (
            args.key.as_deref(),
            fingerprint(&SpawnArgs { wait: None, checks, ..args.clone() }, &repository)?,
        );
        let id = match self.repeated(key, &print, &repository)? {
            Some(id) => id,
            None => {
                let mut draft = self.draft(args, repository, &call.caller, None)?;
                draft.record.fingerprint = print;
                self.commence(draft, key)?
            }
        };
        let overlaps = Some(self.overlaps(&self.store()?.get(&id)?)?).filter(|it| !it.is_empty());
        Ok(Card { overlaps, ..self.card_after(id, args.wait, call)? })
    }

    /// The child that an earlier call with this key started.
    pub(super) fn repeated(
        &self,
        key: Option<&str>,
        fingerprint: &str,
        repository: &Repository,
    ) -> Result<Option<AgentId>> {
        let Some(key) = key else { return Ok(None) };
        let Some(record) = self.store()?.find_by_key(&repository.common_dir, key)? else {
            return Ok(None);
        };
        if record.fingerprint != fingerprint || !self.concerns_caller(&record) {
            let problem =
                format!("`key` {key:?} already started child {} with other arguments", record.id);
            bail!(
                Refusal::new(Code::KeyConflict, problem, "Use a new key")
                    .set("key", format!("{key}-2"))
            );
        }
        Ok(Some(record.id))
    }

    /// `fixed` is a snapshot that was taken earlier in the same call.
    pub(super) fn draft(
        &self,
        args: &SpawnArgs,
        repository: Repository,
        caller: &Caller,
        fixed: Option<Oid>,
    ) -> Result<Draft> {
        let (store, spawner) = (self.store()?, self.spawner()?);
        // What a child says of itself in a call is not to be believed.
        let caller = if spawner.is_some() { &Caller::Unknown } else { caller };
        let from =
            args.from.as_deref().map(|id| self.ended("from", id, &repository)).transpose()?;
        if let Some(path) = from.as_ref().and_then(|it| it.conflicted.first()) {
            let problem = format!("`from` names a child with an unresolved conflict in {path}");
            bail!(Refusal::new(
                Code::WrongState,
                problem,
                "Have it resolve that with message_agent first"
            ));
        }
        let mut plan = self.plan(args, repository, caller, spawner.as_ref())?;
        spawner.iter().try_for_each(|spawner| self.confine_to(spawner, &mut plan, args))?;
        let owner =
            spawner.as_ref().map(|it| it.record.id.to_string()).or_else(|| caller.account());
        let team =
            args.team.as_deref().map(|it| Team::join(it, &plan, owner.as_deref())).transpose()?;
        let account =
            spawner.as_ref().map(|it| it.record.account.clone()).or_else(|| caller.account());
        let account = account.map_or_else(|| self.patron().map(|it| it.name().to_owned()), Ok)?;
        let spare_tokens = plan.caps.admit(&store.spend(&account)?, 1)?;

        let (budget, source) =
            (plan.budget.clone(), from.as_ref().map(|it| (it, store.home.agent(&it.id))));
        let forking = Forking::find(
            (args.fork, &args.inputs),
            (plan.backend, &budget),
            caller,
            source,
            &store.home.scratch(),
        )?;
        forking.iter().try_for_each(|it| it.check_budget(spare_tokens))?;
        if let Some(mind) =
            forking.as_ref().and_then(Forking::mind).filter(|_| args.model.is_none())
            && (args.fork == Fork::Full || plan.model.is_none())
        {
            (plan.model, plan.effort) = (mind.model, mind.effort);
        }
        let tree = from
            .as_ref()
            .map(|it| Ok(it.result().clone()))
            .or_else(|| Some(spawner.as_ref()?.tree()));
        let (snapshot, given) =
            self.snapshot(args, &mut plan, caller, fixed.or(tree.transpose()?))?;

        let task = Message { kind: MessageKind::Task, text: args.task.clone(), given };
        let mut record = Record::new(AgentId::generate()?, &plan, snapshot, task);
        (record.name, record.team, record.account) = (args.name.clone(), team, account);
        record.fork_tokens = forking.as_ref().map_or(0, |it| it.tokens);
        if let Some(spawner) = spawner.map(|it| it.record) {
            (record.origin, record.spawners) =
                (spawner.origin, [spawner.spawners, vec![spawner.id]].concat());
        }
        if let Some(from) = from {
            let ancestor =
                Ancestor { commit: from.result().clone(), id: from.id.clone(), run: from.run };
            (record.origin, record.lineage) =
                (from.origin, [from.lineage, vec![ancestor]].concat());
            plan.from = Some(from.id);
        }
        self.patron()?.adopt(&store.home, &mut record);
        Ok(Draft { record, plan, forking })
    }

    /// Puts a child on record and starts its supervisor.
    pub(super) fn commence(&self, mut draft: Draft, key: Option<&str>) -> Result<AgentId> {
        let (store, enrolled) = (self.store()?, self.enrol(&mut draft, key));
        let Draft { record, plan, .. } = draft;
        if let Ok(Some(tenure)) = enrolled {
            supervisor::launch(store, &record.id, tenure)?;
            return Ok(record.id);
        }
        files::remove_tree(&store.home.agent(&record.id).0)?;
        plan.repository.forget(record.id.as_str())?;
        enrolled?;
        self.repeated(key, &record.fingerprint, &plan.repository)?
            .context("the child that took this key has gone")
    }

    /// The tree that the child starts from, which is the parent's own unless one is `fixed`, and
    /// its inputs as checked against that tree. Also notes the caller's directory, which a host may
    /// take as long to tell as the tree takes to list.
    fn snapshot(
        &self,
        args: &SpawnArgs,
        plan: &mut Plan,
        caller: &Caller,
        fixed: Option<Oid>,
    ) -> Result<(Oid, Given)> {
        let (store, repository) = (self.store()?, &plan.repository.clone());
        let locate = || self.caller_directory(caller, args.repo.as_deref(), repository);
        let (snapshot, given) = match fixed {
            Some(snapshot) => {
                let listing = repository.listing(&snapshot)?;
                plan.directory = locate()?;
                check_anchors(plan, listing.keys())?;
                given::check_matches(&plan.files, listing.keys(), &plan.rights)?;
                let given = self.given(&args.inputs, repository, Some(&snapshot))?;
                (snapshot, given)
            }
            None => {
                let _steady = merge::steady(store, &repository.root)?;
                let survey = self.surveyor.survey(repository, &store.home.scratch())?;
                self.check_state_is_outside(repository, &survey)?;
                plan.directory = locate()?;
                check_anchors(plan, survey.paths())?;
                given::check_matches(&plan.files, survey.paths(), &plan.rights)?;
                let given = self.given(&args.inputs, repository, survey.head.as_ref())?;
                (survey.commit()?, given)
            }
        };
        given::check_diff(plan, &given, &snapshot, &plan.files)?;
        self.check_subject(plan, &given)?;
        Ok((snapshot, given))
    }

    /// Puts a child on record, unless a call with the same key got there first. Its tenure is
    /// taken beforehand, so that nobody mistakes it for one whose supervisor died.
    fn enrol(&self, draft: &mut Draft, key: Option<&str>) -> Result<Option<Tenure>> {
        let store = self.store()?;
        let agent = store.home.agent(&draft.record.id);
        files::create_private_dir(&agent.0)?;
        let tenure = Tenure::try_take(&agent)?;
        draft.write_into(&agent)?;
        let Draft { record, plan, forking } = draft;
        plan.repository.keep(&format!("{}/snapshot", record.id), &record.snapshot)?;
        // Calls that came together have each been admitted without knowing of the others.
        let _turn = files::lock(&store.home.lock("enrolment"))?;
        let spare_tokens = plan.caps.admit(&store.spend(&record.account)?, 1)?;
        forking.iter().try_for_each(|it| it.check_budget(spare_tokens))?;
        Ok(store.insert(record, &plan.repository.common_dir, key)?.then_some(tenure).flatten())
    }

    /// Otherwise one child would be handed the others' files and transcripts.
    fn check_state_is_outside(&self, repository: &Repository, survey: &Survey) -> Result<()> {
        let state = &self.store()?.home.state;
        let Ok(inside) = state.strip_prefix(&repository.root) else { return Ok(()) };
        if survey.paths().any(|path| files::path_of(path).starts_with(inside)) {
            let problem = format!(
                "Offshoot's state directory, {}, is part of this repository's tree",
                state.display()
            );
            bail!(Refusal::new(
                Code::InvalidSettings,
                problem,
                "Have git ignore it, or set OFFSHOOT_HOME elsewhere"
            ));
        }
        Ok(())
    }
}

pub(super) fn fingerprint(args: &impl serde::Serialize, repository: &Repository) -> Result<String> {
    let mut essence = serde_json::to_value((args, &repository.root))?;
    essence.sort_all_objects();
    Ok(hex::encode(Sha256::digest(essence.to_string())))
}
