//! Roles: standing instructions and restrictions, built in or from the hosts' agent files.

mod file;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::backend::BackendKind;
use crate::host;
use crate::os::files;
use crate::refusal::{Code, Refusal};
use crate::request::{Fork, SpawnArgs};
use crate::text;

const BUILT_IN: [&str; 6] = [
    include_str!("../../roles/explore.md"),
    include_str!("../../roles/plan.md"),
    include_str!("../../roles/general.md"),
    include_str!("../../roles/reviewer.md"),
    include_str!("../../roles/researcher.md"),
    include_str!("../../roles/designer.md"),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Role {
    pub name: String,
    pub instructions: String,
    /// `None` allows all.
    pub forks: Option<Vec<Fork>>,
    /// Why other forks are refused.
    pub why: Option<String>,
    /// By Claude Code's names. `None` allows all that a child has.
    pub tools: Option<Vec<String>>,
    pub denied_tools: Vec<String>,
    pub write: Option<Vec<String>>,
    pub output_schema: Option<Value>,
    /// A model's name means something only to the vendor whose file it stands in.
    pub model: Option<(BackendKind, String)>,
    /// It judges others' work, so it gets none of their own account and inherits nothing.
    pub reviews: bool,
    /// Only a built-in role can have this, since it is more than a child gets otherwise.
    pub searches_web: bool,
}

impl Role {
    /// The project's file wins over the user's, and either over the built-in role, whose
    /// restrictions still hold.
    pub fn find(name: &str, root: &Path) -> Result<Self> {
        Self::among(name, agent_files(root))
    }

    pub fn built_in(name: &str) -> Result<Self> {
        Self::among(name, [])
    }

    fn among(name: &str, files: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let is_named = |other: &str| other.eq_ignore_ascii_case(name.trim());
        let built_in = BUILT_IN.map(file::built_in).into_iter().collect::<Result<Vec<_>>>()?;
        let (mut names, mut broken): (Vec<_>, Vec<_>) =
            (built_in.iter().map(|it| it.name.clone()).collect(), Vec::new());
        let built_in = built_in.into_iter().find(|role| is_named(&role.name));
        for path in files {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            match file::read(&path) {
                Ok(role) if is_named(&role.name) || is_named(&stem) => {
                    return Ok(role.within(built_in));
                }
                Ok(role) => names.push(role.name),
                Err(fault) if is_named(&stem) => {
                    bail!(Refusal::new(
                        Code::InvalidSettings,
                        format!("`role` {name:?} cannot be loaded: {fault:#}"),
                        "Correct that file"
                    ))
                }
                Err(fault) => broken.push(format!("{fault:#}")),
            }
        }
        built_in.ok_or_else(|| {
            let unread = if broken.is_empty() {
                String::new()
            } else {
                format!("; not loaded: {}", broken.join("; "))
            };
            let problem = format!(
                "`role` is {:?}, not one of {}{unread}",
                text::clip(name, 60),
                text::clip(&names.join(", "), 1500)
            );
            let meant = text::nearest(name, names.iter().map(String::as_str)).unwrap_or("general");
            Refusal::invalid(problem, "Name one of them").set("role", meant).into()
        })
    }

    fn within(self, built_in: Option<Self>) -> Self {
        let Some(outer) = built_in else { return self };
        let searches_web = outer.searches_web && self.allows_tool("WebSearch");
        let forks = match (self.forks, outer.forks) {
            (Some(own), Some(outer)) => {
                Some(own.into_iter().filter(|fork| outer.contains(fork)).collect())
            }
            (own, outer) => own.or(outer),
        };
        Self {
            forks,
            why: self.why.or(outer.why),
            write: outer.write.clone().filter(Vec::is_empty).or(self.write).or(outer.write),
            output_schema: self.output_schema.or(outer.output_schema),
            reviews: self.reviews || outer.reviews,
            searches_web,
            ..self
        }
    }

    pub fn allows_tool(&self, tool: &str) -> bool {
        let names = |list: &[String]| list.iter().any(|it| it.split('(').next() == Some(tool));
        self.tools.as_deref().is_none_or(names) && !self.denied_tools.iter().any(|it| it == tool)
    }

    /// The patterns of the commands that it may not run.
    pub fn denied_commands(&self) -> impl Iterator<Item = &str> {
        let named =
            self.denied_tools.iter().filter_map(|it| it.strip_prefix("Bash(")?.strip_suffix(')'));
        named.chain((!self.allows_tool("Bash")).then_some("*"))
    }

    /// Refuses a call that this role cannot serve.
    pub fn admit(&self, args: &SpawnArgs) -> Result<()> {
        let (name, inputs) = (&self.name, &args.inputs);
        if let Some(forks) = self.forks.as_ref().filter(|forks| !forks.contains(&args.fork)) {
            let why = self.why.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            let problem = format!(
                "`fork` is {}, which the role {name} does not allow{why}",
                text::label(args.fork)
            );
            let allowed = text::label(forks.first().unwrap_or(&Fork::Fresh));
            bail!(
                Refusal::new(Code::NotAllowed, problem, format!("Use {allowed}"))
                    .set("fork", allowed)
                    .unset("inputs.turns")
                    .unset("inputs.messages")
            );
        }
        if !self.reviews {
            return Ok(());
        }
        if !inputs.inherit.is_empty() {
            let problem = format!(
                "the role {name} takes no `inputs.inherit`: history and memory carry the author's view"
            );
            bail!(Refusal::new(Code::NotAllowed, problem, "Leave it out").unset("inputs.inherit"));
        }
        if inputs.diff.is_none() && inputs.agents.is_empty() {
            let problem =
                format!("the role {name} needs `inputs.diff`, or a child in `inputs.agents`");
            bail!(
                Refusal::invalid(problem, "Name the revision that the work started from")
                    .set("inputs.diff", "HEAD")
            );
        }
        if inputs.notes.get("requirements").is_none_or(|it| it.trim().is_empty()) {
            let refusal = Refusal::invalid(
                format!("the role {name} needs `inputs.notes.requirements`"),
                "Say what the change must do, not how it does it",
            );
            bail!(refusal.set("inputs.notes.requirements", "<requirements>"));
        }
        Ok(())
    }
}

fn agent_files(root: &Path) -> impl Iterator<Item = PathBuf> {
    let directories = [
        root.join(".claude"),
        root.join(".codex"),
        host::claude::directory(),
        host::codex::directory(),
    ];
    directories.into_iter().flat_map(|directory| {
        let nested = |path: PathBuf| files::children(&path).chain([path]);
        let mut found: Vec<_> =
            files::children(&directory.join("agents")).flat_map(nested).collect();
        found.retain(|path| {
            path.is_file() && path.extension().is_some_and(|it| it == "md" || it == "toml")
        });
        found.sort();
        found
    })
}
