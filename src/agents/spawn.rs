//! Checking a request, fixing its snapshot and handing it to a supervisor.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};

use super::{Agents, Call, given};
use crate::backend::BackendKind;
use crate::git::Repository;
use crate::host::Caller;
use crate::os::{self, files};
use crate::refusal::{Code, Refusal};
use crate::request::arguments::Until;
use crate::request::replies::Card;
use crate::request::{Budget, Fork, Inputs, Plan, SpawnArgs};
use crate::sandbox::{Confinement, HostRule, Mechanism, expand_host_groups};
use crate::settings::Settings;
use crate::store::{AgentId, Ancestor, Message, MessageKind, Record, Tenure};
use crate::workspace::Survey;
use crate::{evidence, merge, supervisor, text};

impl Agents {
    pub fn spawn(&self, args: &SpawnArgs, call: &Call) -> Result<Card> {
        given::check_text("task", &args.task, &args.inputs)?;
        let repository = self.repository(&call.caller, args.repo.as_deref())?;
        let id = match self.repeated(args, &repository)? {
            Some(id) => id,
            None => self.start(args, repository, call)?,
        };
        let limit = Duration::try_from_secs_f64(args.wait.unwrap_or(0.0)).unwrap_or(Duration::MAX);
        let (records, _) = self.wait_for(&[id], Until::All, limit, call)?;
        Ok(evidence::card(&records[0]))
    }

    /// The child that an earlier call with this key started.
    fn repeated(&self, args: &SpawnArgs, repository: &Repository) -> Result<Option<AgentId>> {
        let Some(key) = &args.key else { return Ok(None) };
        let Some(record) = self.store()?.find_by_key(&repository.common_dir, key)? else {
            return Ok(None);
        };
        if record.fingerprint != fingerprint(args, repository)? {
            let problem =
                format!("`key` {key:?} already started child {} with other arguments", record.id);
            bail!(
                Refusal::new(Code::KeyConflict, problem, "Use a new key")
                    .set("key", format!("{key}-2"))
            );
        }
        Ok(Some(record.id))
    }

    fn start(&self, args: &SpawnArgs, repository: Repository, call: &Call) -> Result<AgentId> {
        let store = self.store()?;
        let from =
            args.from.as_deref().map(|id| self.ended("from", id, &repository)).transpose()?;
        let plan = self.plan(args, repository, from.as_ref(), &call.caller)?;
        let repository = &plan.repository;
        let (snapshot, given) = match &from {
            Some(from) => {
                let snapshot = from.result().clone();
                given::check_matches(
                    &plan.files,
                    &repository.listing(&snapshot)?.into_keys().collect(),
                )?;
                let given = self.given(&args.inputs, repository, Some(&snapshot))?;
                (snapshot, given)
            }
            None => {
                let _steady = merge::steady(store, &repository.root)?;
                let survey = Survey::take(repository, &store.home.scratch())?;
                self.check_state_is_outside(repository, &survey)?;
                given::check_matches(&plan.files, &survey.paths)?;
                let given = self.given(&args.inputs, repository, survey.head.as_ref())?;
                (survey.commit()?, given)
            }
        };
        given::check_diff(repository, &given, &snapshot, &plan.files)?;

        let task = Message { kind: MessageKind::Task, text: args.task.clone(), given };
        let mut record = Record::new(AgentId::generate()?, &plan, snapshot, task);
        (record.name, record.fingerprint) = (args.name.clone(), fingerprint(args, repository)?);
        if let Some(from) = from {
            let ancestor = Ancestor { commit: from.result().clone(), id: from.id, run: from.run };
            (record.origin, record.lineage) =
                (from.origin, [from.lineage, vec![ancestor]].concat());
        }
        self.patron()?.adopt(&store.home, &mut record);
        let enrolled = self.enrol(&record, &plan, args.key.as_deref());
        if let Ok(Some(tenure)) = enrolled {
            supervisor::launch(store, &record.id, tenure)?;
            return Ok(record.id);
        }
        files::remove_tree(&store.home.agent(&record.id).0)?;
        repository.forget(record.id.as_str())?;
        enrolled?;
        self.repeated(args, repository)?.context("the child that took this key has gone")
    }

    /// Puts a child on record, unless a call with the same key got there first. Its tenure is
    /// taken beforehand, so that nobody mistakes it for one whose supervisor died.
    fn enrol(&self, record: &Record, plan: &Plan, key: Option<&str>) -> Result<Option<Tenure>> {
        let (store, snapshot) = (self.store()?, &record.snapshot);
        let agent = store.home.agent(&record.id);
        agent.save_plan(plan)?;
        let tenure = Tenure::try_take(&agent)?;
        plan.repository.keep(&format!("{}/snapshot", record.id), snapshot)?;
        Ok(store.insert(record, &plan.repository.common_dir, key)?.then_some(tenure).flatten())
    }

    fn plan(
        &self,
        args: &SpawnArgs,
        repository: Repository,
        from: Option<&Record>,
        caller: &Caller,
    ) -> Result<Plan> {
        let settings = self.settings(&repository)?;
        check_fork(args.fork, &settings)?;
        given::check_commands("checks", &args.checks)?;
        let output_schema = args.output_schema.clone().map(serde_json::Value::Object);
        output_schema.iter().try_for_each(evidence::result::check_schema)?;
        let files = given::globs("inputs.files", &args.inputs.files, &repository)?;
        let write =
            args.write.as_ref().map(|it| given::globs("write", it, &repository)).transpose()?;
        let backend = choose_backend(args.backend.as_deref(), caller)?;
        if args.model.as_ref().is_some_and(|it| {
            !backend.is_agent() || it.is_empty() || it.len() > 500 || it.contains('\0')
        }) {
            bail!(
                Refusal::invalid(
                    format!("`model` is not one that the {backend} backend can take"),
                    "Leave it out"
                )
                .unset("model")
            );
        }
        let budget = Budget::new(&args.limits, backend)?;
        backend.check_ready()?;
        Ok(Plan {
            confinement: self.confinement(&args.inputs, &settings)?,
            repository,
            fork: args.fork,
            backend,
            model: args.model.clone(),
            files,
            write,
            checks: args.checks.clone(),
            output_schema,
            budget,
            from: from.map(|it| it.id.clone()),
            max_running: settings.max_running.get(),
            abandon_after: Duration::from_secs(settings.abandon_seconds.into()),
        })
    }

    fn confinement(&self, inputs: &Inputs, settings: &Settings) -> Result<Confinement> {
        let file = self.home.settings.display();
        let not_allowed = |kind: &str, what: &dyn std::fmt::Display| {
            let problem = format!("`inputs.{kind}` names {what}, which the settings do not allow");
            Refusal::new(
                Code::NotAllowed,
                problem,
                format!("Ask the user to add it to `allow.{kind}` in {file}"),
            )
            .unset(&format!("inputs.{kind}"))
        };
        for name in &inputs.env {
            if !settings.allow.env.contains(name) {
                bail!(not_allowed("env", name));
            }
            if os::variable(name).is_none() {
                let problem = format!("`inputs.env` names {name}, which is not set for the server");
                bail!(
                    Refusal::invalid(
                        problem,
                        "Pass it to the server (in Codex, through `env_vars`)"
                    )
                    .unset("inputs.env")
                );
            }
        }
        let rules = |names| {
            expand_host_groups(names).map(str::parse).collect::<Result<Vec<HostRule>, String>>()
        };
        let stated = |names| {
            rules(names).map_err(|cause| {
                Refusal::new(Code::InvalidSettings, format!("{file}: {cause}"), "Correct that file")
            })
        };
        let (mut hosts, allowed) =
            (stated(&settings.always.network)?, stated(&settings.allow.network)?);
        let asked = rules(&inputs.network);
        for host in asked.map_err(|cause| {
            Refusal::invalid(format!("in `inputs.network`, {cause}"), "Correct it")
        })? {
            if !allowed.iter().chain(&hosts).any(|rule| rule.covers(&host)) {
                bail!(not_allowed("network", &host));
            }
            hosts.push(host);
        }
        Ok(Confinement {
            mechanism: Mechanism::choose(settings.sandbox)?,
            readable: settings.always.read.clone(),
            hosts,
            variables: inputs.env.clone(),
        })
    }

    /// Otherwise one child would be handed the others' files and transcripts.
    fn check_state_is_outside(&self, repository: &Repository, survey: &Survey) -> Result<()> {
        let state = &self.store()?.home.state;
        let Ok(inside) = state.strip_prefix(&repository.root) else { return Ok(()) };
        if survey.paths.iter().any(|path| files::path_of(path).starts_with(inside)) {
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

fn fingerprint(args: &SpawnArgs, repository: &Repository) -> Result<String> {
    let mut essence =
        serde_json::to_value((SpawnArgs { wait: None, ..args.clone() }, &repository.root))?;
    essence.sort_all_objects();
    Ok(hex::encode(Sha256::digest(essence.to_string())))
}

fn check_fork(fork: Fork, settings: &Settings) -> Result<()> {
    let name = text::label(fork);
    if !settings.allow.forks.contains(&fork) {
        let refusal = Refusal::new(
            Code::NotAllowed,
            format!("`fork` is {name}, which `allow.forks` in the settings denies"),
            "Use a mode that it lists",
        );
        bail!(
            settings
                .allow
                .forks
                .first()
                .into_iter()
                .fold(refusal, |it, other| it.set("fork", text::label(other)))
        );
    }
    if fork != Fork::Fresh {
        let remedy = "Use `fresh`, and put what the child must know in `inputs.notes`";
        bail!(
            Refusal::new(
                Code::Unsupported,
                format!("`fork` is {name}, which this version cannot run"),
                remedy
            )
            .set("fork", "fresh")
        );
    }
    Ok(())
}

fn choose_backend(named: Option<&str>, caller: &Caller) -> Result<BackendKind> {
    let Some(name) = named else {
        let installed =
            || BackendKind::ALL.into_iter().find(|it| it.is_agent() && it.program().is_ok());
        let problem =
            "no `backend` was named, and neither `claude` nor `codex` is on the server's PATH";
        let missing = || {
            Refusal::new(
                Code::BackendMissing,
                problem,
                "Install one, or run a script with the shell backend",
            )
            .set("backend", "shell")
        };
        return Ok(caller.own_backend().or_else(installed).ok_or_else(missing)?);
    };
    BackendKind::ALL.into_iter().find(|it| it.to_string() == name).ok_or_else(|| {
        let names = BackendKind::ALL.map(|it| it.to_string());
        let meant = names
            .iter()
            .map(String::as_str)
            .find(|it| name.contains(it) || name.ends_with("sh") && *it == "shell");
        let meant = meant
            .or_else(|| text::nearest(name, names.iter().map(String::as_str)))
            .unwrap_or("claude");
        Refusal::invalid(
            format!("`backend` is {name:?}, not one of {}", names.join(", ")),
            "Name one of them",
        )
        .set("backend", meant)
        .into()
    })
}
