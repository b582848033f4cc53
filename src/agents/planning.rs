//! Turning a request into a plan, under the role, the caller's rights and the settings.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;

use super::nested::Spawner;
use super::{Agents, given};
use crate::backend::{BackendKind, Configured};
use crate::git::Repository;
use crate::host::{self, Caller, Rights};
use crate::refusal::{Code, Refusal};
use crate::request::{Budget, Globs, Inherit, Inputs, Plan, SpawnArgs};
use crate::role::Role;
use crate::sandbox::{Confinement, HostRule, Mechanism, expand_host_groups};
use crate::settings::Settings;
use crate::store::AgentId;
use crate::{evidence, os, text};

impl Agents {
    pub(super) fn plan(
        &self,
        args: &SpawnArgs,
        repository: Repository,
        caller: &Caller,
        spawner: Option<&Spawner>,
    ) -> Result<Plan> {
        let mut settings = self.settings(&repository)?;
        let checks = args.checks.clone().unwrap_or_default();
        check_fork(args, &settings)?;
        // The user's agent files are not among what a child was given.
        let role = args.role.as_deref().map(|name| match spawner {
            Some(_) => Role::built_in(name),
            None => Role::find(name, &repository.root),
        });
        let role = role.transpose()?;
        role.iter().try_for_each(|role| role.admit(args))?;
        given::check_commands("checks", &checks)?;
        let output_schema = args
            .output_schema
            .clone()
            .map(Value::Object)
            .or_else(|| role.as_ref()?.output_schema.clone());
        output_schema.iter().try_for_each(evidence::result::check_schema)?;

        let own = spawner.map(|it| it.plan.backend).or(caller.own_backend());
        let (backend, configured) = choose_backend(args.backend.as_deref(), own, &settings)?;
        let takes_model =
            backend.is_agent() || configured.as_ref().is_some_and(|it| it.1.takes_model());
        if args.model.as_ref().is_some_and(|it| {
            !takes_model
                || it.is_empty()
                || it.len() > 500
                || it.contains('\0')
                || it.starts_with('-')
        }) {
            bail!(
                Refusal::invalid("`model` is not one that this backend can take", "Leave it out")
                    .unset("model")
            );
        }
        let of_role = role
            .as_ref()
            .and_then(|it| it.model.clone())
            .filter(|it| it.0 == backend)
            .map(|it| it.1);
        let (model, effort) = match (args.model.clone().or(of_role), spawner) {
            (Some(model), _) => (Some(model), None),
            (None, _) if own != Some(backend) => (None, None),
            (None, Some(spawner)) => (spawner.plan.model.clone(), spawner.plan.effort.clone()),
            (None, None) => Some(caller.mind()).map(|it| (it.model, it.effort)).unwrap_or_default(),
        };

        let mut rights = spawner
            .map_or_else(|| caller.rights(&self.directory, &repository), |it| Ok(it.rights()))?
            .for_child();
        let files = given::globs("inputs.files", &args.inputs.files, &repository)?;
        let write = match (&args.write, role.as_ref().and_then(|it| it.write.as_ref())) {
            (Some(write), _) => Some(given::globs("write", write, &repository)?),
            (None, Some(write)) if write.is_empty() => Some(Globs::default()),
            (None, write) => {
                // A role's globs narrow the usual default; they do not replace it.
                rights
                    .writable_within
                    .extend(write.map(|it| given::globs("role", it, &repository)).transpose()?);
                None
            }
        };
        given::check_allowed(&rights, "checks", &checks)?;
        given::check_allowed(&rights, "inputs.commands", &args.inputs.commands)?;
        if backend.is_script() {
            given::check_allowed(&rights, "task", std::slice::from_ref(&args.task))?;
        }
        check_history(&args.inputs, &files, &rights)?;
        check_web_search(role.as_ref(), &rights)?;
        let host = spawner.map_or(caller.own_backend(), |it| it.plan.host);
        let mut plan = Plan {
            confinement: self.confinement(&args.inputs, &settings, &rights, &repository)?,
            mcp: args.inputs.mcp.clone(),
            budget: Budget::new(&args.limits, backend)?,
            inherit: args.inputs.inherit.clone(),
            ignored: given::ignored(&args.inputs.ignored, &repository, &files, &rights)?,
            warm_bytes: u64::from(settings.warm_mb) << 20,
            host,
            fork: args.fork,
            heritage: Default::default(),
            checks,
            directory: Default::default(),
            project: Default::default(),
            from: None,
            max_running: settings.max_running.get(),
            max_depth: settings.max_depth,
            caps: settings.caps(),
            abandon_after: Duration::from_secs(settings.abandon_seconds.into()),
            repository,
            backend,
            configured,
            model,
            effort,
            role,
            rights,
            files,
            write,
            output_schema,
        };
        self.apply_defaults(
            &mut plan,
            settings.project.take().unwrap_or_default(),
            args.checks.is_some(),
        )?;
        self.check_servers(&plan, &settings)?;
        plan.check_ready()?;
        Ok(plan)
    }

    /// A child's plan, less whatever the settings no longer allow.
    pub(super) fn current_plan(&self, id: &AgentId) -> Result<Plan> {
        self.narrowed(self.store()?.home.agent(id).plan()?)
    }

    pub(super) fn narrowed(&self, mut plan: Plan) -> Result<Plan> {
        let settings = self.settings(&plan.repository)?;
        let names = [&settings.allow.network, &settings.always.network]
            .into_iter()
            .flat_map(|it| expand_host_groups(it));
        let allowed: Vec<HostRule> = names.filter_map(|name| name.parse().ok()).collect();
        let confinement = &mut plan.confinement;
        confinement.hosts.retain(|host| allowed.iter().any(|rule| rule.covers(host)));
        confinement.variables.retain(|name| settings.allow.env.contains(name));
        confinement.variables.iter().try_for_each(|name| require_variable(name))?;
        (confinement.mechanism, confinement.readable) =
            (Mechanism::choose(settings.sandbox)?, settings.always.read.clone());
        plan.mcp.retain(|name| settings.allow.mcp.contains(name));
        (plan.max_depth, plan.caps) = (settings.max_depth, settings.caps());
        Ok(plan)
    }

    fn not_allowed(&self, kind: &str, what: &dyn std::fmt::Display) -> Refusal {
        let problem = format!("`inputs.{kind}` names {what}, which the settings do not allow");
        let remedy =
            format!("Ask the user to add it to `allow.{kind}` in {}", self.home.settings.display());
        Refusal::new(Code::NotAllowed, problem, remedy).unset(&format!("inputs.{kind}"))
    }

    fn check_servers(&self, plan: &Plan, settings: &Settings) -> Result<()> {
        for name in &plan.mcp {
            if !settings.allow.mcp.contains(name) {
                bail!(self.not_allowed("mcp", name));
            }
            if !plan.backend.is_agent() {
                bail!(
                    Refusal::new(
                        Code::Unsupported,
                        "`inputs.mcp` needs the claude or codex backend",
                        "Leave it out"
                    )
                    .unset("inputs.mcp")
                );
            }
            host::servers::find(name, &plan.repository.root, plan.host)?;
            check_server_tools(plan, name)?;
        }
        Ok(())
    }

    fn confinement(
        &self,
        inputs: &Inputs,
        settings: &Settings,
        rights: &Rights,
        repository: &Repository,
    ) -> Result<Confinement> {
        for name in &inputs.env {
            if !settings.allow.env.contains(name) {
                bail!(self.not_allowed("env", name));
            }
            require_variable(name)?;
        }
        let file = self.home.settings.display();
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
        let asked = rules(&inputs.network).map_err(|cause| {
            Refusal::invalid(format!("in `inputs.network`, {cause}"), "Correct it")
        })?;
        for host in asked {
            if hosts.iter().any(|rule| rule.covers(&host)) {
                continue;
            }
            if !allowed.iter().any(|rule| rule.covers(&host)) {
                bail!(self.not_allowed("network", &host));
            }
            if rights.is_offline {
                let problem =
                    format!("`inputs.network` names {host}, but the caller itself has no network");
                let remedy = format!(
                    "Ask the user to give Codex network access, or to add the host to `always.network` in {file}"
                );
                bail!(Refusal::new(Code::NotAllowed, problem, remedy).unset("inputs.network"));
            }
            hosts.push(host);
        }
        Ok(Confinement {
            mechanism: Mechanism::choose(settings.sandbox)?,
            readable: settings.always.read.clone(),
            hidden: rights.hidden(&repository.root),
            hosts,
            variables: inputs.env.clone(),
        })
    }
}

fn require_variable(name: &str) -> Result<()> {
    if os::variable(name).is_none() {
        let problem =
            format!("the child's `inputs.env` names {name}, which is not set for this server");
        bail!(Refusal::invalid(problem, "Pass it to the server (in Codex, through `env_vars`)"));
    }
    Ok(())
}

pub(super) fn check_fork(args: &SpawnArgs, settings: &Settings) -> Result<()> {
    if settings.allow.forks.contains(&args.fork) {
        return Ok(());
    }
    let problem =
        format!("`fork` is {}, which `allow.forks` in the settings denies", text::label(args.fork));
    let refusal = Refusal::new(Code::NotAllowed, problem, "Use a mode that it lists");
    bail!(
        settings
            .allow
            .forks
            .first()
            .into_iter()
            .fold(refusal, |it, other| it.set("fork", text::label(other)))
    )
}

/// Only the vendor in whose settings a server's tools are withheld can withhold them from a child.
fn check_server_tools(plan: &Plan, name: &str) -> Result<()> {
    let denied = plan.rights.denied_tools_of(name);
    let filters = host::servers::codex_filters(name, plan.host)?;
    let enforcer = match (&denied[..], filters.is_empty()) {
        ([], true) => return Ok(()),
        ([], false) if !filters.contains_key("enabled") => Some(BackendKind::Codex),
        (_, true) if !denied.contains(&"*") => Some(BackendKind::Claude),
        _ => None,
    };
    let refuse = |what: &str, remedy: &str| {
        let problem = format!("`inputs.mcp` names {name}, {what} the caller may not use");
        Refusal::new(Code::NotAllowed, problem, remedy)
    };
    match enforcer {
        Some(backend) if backend == plan.backend => Ok(()),
        Some(backend) => bail!(
            refuse("some of whose tools", "Use the backend that can withhold them")
                .set("backend", backend.to_string())
        ),
        None => bail!(refuse("which", "Leave it out").unset("inputs.mcp")),
    }
}

fn check_web_search(role: Option<&Role>, rights: &Rights) -> Result<()> {
    if role.is_some_and(|it| it.searches_web) && rights.denies_tool("WebSearch") {
        let problem = "`role` names one that searches the web, which the caller may not";
        bail!(Refusal::new(Code::NotAllowed, problem, "Use another").set("role", "explore"));
    }
    Ok(())
}

/// History holds every file that there has ever been.
fn check_history(inputs: &Inputs, files: &Globs, rights: &Rights) -> Result<()> {
    if inputs.inherit.contains(&Inherit::History)
        && !(files.is_everything() && rights.reads_everything())
    {
        let problem = "`inputs.inherit` has history, which needs the whole tree: `inputs.files` of [\"**\"], and no path that the caller may not read";
        bail!(Refusal::new(Code::NotAllowed, problem, "Leave it out").unset("inputs.inherit"));
    }
    Ok(())
}

fn choose_backend(
    named: Option<&str>,
    own: Option<BackendKind>,
    settings: &Settings,
) -> Result<(BackendKind, Option<(String, Configured)>)> {
    let Some(name) = named else {
        let installed = || {
            BackendKind::BUILT_IN
                .into_iter()
                .find(|it| it.is_agent() && which::which(it.to_string()).is_ok())
        };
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
        return Ok((own.or_else(installed).ok_or_else(missing)?, None));
    };
    if let Some(kind) = BackendKind::BUILT_IN.into_iter().find(|it| it.to_string() == name) {
        return Ok((kind, None));
    }
    if let Some(configured) = settings.backends.get(name) {
        return Ok((BackendKind::Configured, Some((name.to_owned(), configured.clone()))));
    }
    let names: Vec<_> = BackendKind::BUILT_IN
        .iter()
        .map(ToString::to_string)
        .chain(settings.backends.keys().cloned())
        .collect();
    let meant = names
        .iter()
        .map(String::as_str)
        .find(|it| name.contains(it) || name.ends_with("sh") && *it == "shell");
    let meant =
        meant.or_else(|| text::nearest(name, names.iter().map(String::as_str))).unwrap_or("claude");
    bail!(
        Refusal::invalid(
            format!("`backend` is {name:?}, not one of {}", names.join(", ")),
            "Name one of them"
        )
        .set("backend", meant)
    )
}
