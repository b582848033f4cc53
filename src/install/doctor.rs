//! Whether this machine can run children, and what to do if not. It changes nothing.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;

use super::{Direction, Host, Scope, Server, claude, codex, document};
use crate::backend::Configured;
use crate::git::Repository;
use crate::os::{files, process};
use crate::project::{self, Defaults};
use crate::refusal::{Code, Refusal};
use crate::sandbox::Mechanism;
use crate::settings::Settings;

const OLDEST_GIT: [u32; 2] = [2, 39];

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Worth knowing, and no obstacle.
    Note,
    Problem,
}

#[derive(Serialize)]
pub struct Finding {
    pub subject: String,
    pub level: Level,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

/// What one check found, unless it is a problem: those are refusals, which carry their remedy.
enum Found {
    Ok(String),
    Note(String, String),
}

pub fn examine(directory: &Path, server: &Server) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut check = |subject: &str, found: Result<Found>| {
        let (level, detail, fix) = match found.map_err(Refusal::from) {
            Ok(Found::Ok(detail)) => (Level::Ok, detail, None),
            Ok(Found::Note(detail, fix)) => (Level::Note, detail, Some(fix)),
            Err(refusal) => (Level::Problem, refusal.problem, Some(refusal.remedy)),
        };
        findings.push(Finding { subject: subject.into(), level, detail, fix });
    };
    check("git", git());
    let repository = Repository::discover(directory).ok();
    let root = repository.as_ref().map(|it| it.root.clone());
    let settings = Settings::load(&server.home.settings)
        .and_then(|it| root.iter().try_fold(it, |settings, root| settings.narrowed_by(root)));
    match settings {
        Ok(settings) => {
            let file = &server.home.settings;
            let absent = if file.exists() { "" } else { " (none, so the defaults apply)" };
            check("settings", Ok(Found::Ok(format!("{}{absent}", file.display()))));
            check("sandbox", sandbox(&settings));
            if let (Some(repository), Some(defaults)) = (&repository, &settings.project) {
                check("project", project_defaults(server, repository, defaults));
            }
            for (name, backend) in &settings.backends {
                check(&format!("backend {name}"), configured(backend));
            }
        }
        Err(error) => check("settings", Err(error)),
    }
    let scopes: Vec<_> = [Scope::User].into_iter().chain(root.map(Scope::Project)).collect();
    for host in Host::ALL {
        let name = host.backend().to_string();
        check(&name, program(host));
        if host.program().is_some() {
            check(&format!("{name} login"), login(host));
        }
        if host.is_present() {
            check(&format!("{name} registration"), registration(host, &scopes, server));
            check(&format!("{name} forking"), forking(host, &scopes));
        }
    }
    findings
}

/// The numbers in the first word of `program --version` that has any.
fn version(program: &Path) -> Option<Vec<u32>> {
    let limit = Duration::from_secs(20);
    let said =
        process::converse(Command::new(program).arg("--version"), "", |_| false, limit).ok()?;
    let numbers = |word: &str| word.split('.').map_while(|it| it.parse().ok()).collect();
    said.split_whitespace().map(numbers).find(|it: &Vec<_>| it.len() > 1)
}

fn dotted(version: &[u32]) -> String {
    version.iter().map(u32::to_string).collect::<Vec<_>>().join(".")
}

fn git() -> Result<Found> {
    let problem = match version("git".as_ref()) {
        Some(found) if found[..] >= OLDEST_GIT[..] => return Ok(Found::Ok(dotted(&found))),
        Some(found) => format!("{} is too old", dotted(&found)),
        None => "it is not on PATH".into(),
    };
    let remedy = format!("Install git {} or newer", dotted(&OLDEST_GIT));
    bail!(Refusal::new(Code::Unsupported, problem, remedy))
}

fn sandbox(settings: &Settings) -> Result<Found> {
    let note = |detail: &str, fix: &str| Found::Note(detail.into(), fix.into());
    Ok(match Mechanism::choose(settings.sandbox)? {
        Mechanism::Off => note("off: children run unconfined", "Set `sandbox = \"auto\"`"),
        Mechanism::Landlock => note(
            "landlock",
            "Children are confined. With bubblewrap they would also get their own ports, and see their files at your checkout's path",
        ),
        other => Found::Ok(other.name().into()),
    })
}

fn project_defaults(
    server: &Server,
    repository: &Repository,
    defaults: &Defaults,
) -> Result<Found> {
    if !project::is_approved(&server.home, repository, &defaults.ignored)? {
        let detail =
            format!("not lent, since you have not approved them: {}", defaults.ignored.join(", "));
        return Ok(Found::Note(detail, "Run `offshoot init`".into()));
    }
    Ok(Found::Ok(match &defaults.checks[..] {
        [] => "no default checks".into(),
        checks => format!("checked by {}", checks.join(", ")),
    }))
}

fn program(host: Host) -> Result<Found> {
    let (package, tested): (_, &[u32]) = match host {
        Host::Claude => ("@anthropic-ai/claude-code", &[2, 1, 358]),
        Host::Codex => ("@openai/codex", &[0, 177, 4]),
    };
    let install = format!("`npm install -g {package}`");
    let Some(path) = host.program() else {
        return Ok(Found::Note(
            "not on PATH".into(),
            format!("To use it as a child, run {install}"),
        ));
    };
    let Some(found) = version(&path) else {
        let problem = format!("{} --version gives no version", path.display());
        bail!(Refusal::new(
            Code::BackendMissing,
            problem,
            format!("Reinstall it, as with {install}")
        ));
    };
    let detail = format!("{} at {}", dotted(&found), path.display());
    Ok(match &found[..] >= tested {
        true => Found::Ok(detail),
        false => {
            Found::Note(detail, format!("Offshoot is tested with {}. Update it", dotted(tested)))
        }
    })
}

fn configured(backend: &Configured) -> Result<Found> {
    let name = backend.command.first().map_or("", String::as_str);
    let path = which::which(files::expand_home(name.as_ref())).map_err(|_| {
        let problem = format!("its program, {name:?}, cannot be found");
        Refusal::new(Code::BackendMissing, problem, "Install it, or correct `command`")
    })?;
    Ok(Found::Ok(path.display().to_string()))
}

fn login(host: Host) -> Result<Found> {
    host.backend().check_login().map_err(|error| {
        let mut refusal = Refusal::from(error);
        // These words suit a refused spawn.
        let lead = format!("`backend` is {}, but ", host.backend());
        refusal.problem = refusal.problem.replace(&lead, "");
        refusal.remedy = refusal.remedy.replace(", then repeat the call", "");
        refusal
    })?;
    Ok(Found::Ok("found; the provider was not asked whether it is still valid".into()))
}

fn registration(host: Host, scopes: &[Scope], server: &Server) -> Result<Found> {
    if host.has_plugin()? {
        which::which(super::NAME).map_err(|_| {
            Refusal::invalid("the plugin needs `offshoot` on PATH", "Add its directory to PATH")
        })?;
        return Ok(Found::Ok("as a plugin".into()));
    }
    let table = if host == Host::Claude { claude::SERVER } else { codex::SERVER };
    let install = format!("Run `offshoot install --host {}", host.backend());
    // A project's entry takes the place of the user's.
    for scope in scopes.iter().rev() {
        let edits = host.edits(scope, server)?;
        let (settings, file) = (document::value(&edits[0].file)?, edits[0].file.display());
        let entry = table.split('.').fold(&settings, |value, key| &value[key]);
        let fix =
            format!("{install}{}`", if let Scope::User = scope { "" } else { " --scope project" });
        if entry["enabled"] == false {
            bail!(Refusal::invalid(
                format!("disabled in {file}"),
                "Remove `enabled = false` there"
            ));
        }
        if entry["url"].is_string() {
            return Ok(Found::Ok(format!("over HTTP, in {file}")));
        }
        let Some(command) = entry["command"].as_str() else { continue };
        if which::which(command).is_err() {
            bail!(Refusal::invalid(format!("{file} names {command}, which cannot be found"), fix));
        }
        let changes = edits.iter().map(|edit| edit.change(Direction::Install));
        let changes = changes.collect::<Result<Vec<_>>>()?;
        return Ok(match changes.iter().flatten().map(|it| it.steps.len()).sum::<usize>() {
            0 => Found::Ok(format!("in {file}")),
            count => {
                Found::Note(format!("in {file}; settings missing or out of date: {count}"), fix)
            }
        });
    }
    bail!(Refusal::invalid("not registered", format!("{install}`")))
}

fn forking(host: Host, scopes: &[Scope]) -> Result<Found> {
    let (detail, fix) = match host {
        Host::Claude => {
            ("on: its own subagents can inherit the whole conversation", claude::forking(scopes)?)
        }
        Host::Codex => (
            "on: its own subagents inherit the whole conversation by default",
            codex::forking(scopes)?,
        ),
    };
    Ok(fix.map_or(Found::Ok("off".into()), |fix| Found::Note(detail.into(), fix)))
}
