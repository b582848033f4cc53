//! The text of each `part` of a child's evidence.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::{Result, bail};

use super::Source;
use super::overview::live;
use crate::context::manifest;
use crate::refusal::Refusal;
use crate::request::arguments::{CollectArgs, Part};
use crate::request::replies::{Collected, Observed};
use crate::request::{Globs, Plan};
use crate::store::{AgentFiles, Home, Record};
use crate::text;

const MAX_SEARCH_BYTES: usize = 1000;

pub fn part(home: &Home, record: &Record, part: Part, args: &CollectArgs) -> Result<Collected> {
    let offset = args.cursor.as_deref().map(str::parse).transpose().map_err(|_| {
        Refusal::invalid("`cursor` is not one that this tool gave", "Pass `next_cursor` as it came")
            .unset("cursor")
    })?;
    let source = source(home, record, part, args.path.as_deref(), offset.is_none())?;
    let (text, next) = match args.search.as_deref().filter(|needle| !needle.is_empty()) {
        Some(needle) if needle.len() > MAX_SEARCH_BYTES => {
            bail!(Refusal::invalid("`search` is over 1,000 bytes", "Search for less"))
        }
        Some(needle) => source.search(needle, offset.unwrap_or(0))?,
        None => source.page(offset.unwrap_or(0))?,
    };
    Ok(Collected {
        overview: None,
        text: Some(text),
        next_cursor: next.map(|offset| offset.to_string()),
    })
}

pub fn source(
    home: &Home,
    record: &Record,
    part: Part,
    path: Option<&str>,
    is_first_page: bool,
) -> Result<Source> {
    let agent = &home.agent(&record.id);
    let view = View { agent, record, plan: agent.plan()?, path, is_first_page };
    Ok(match (part, view.path) {
        (Part::Diff | Part::Violations, _) => view.diff(part)?,
        (Part::Inputs, path) => path.map_or_else(|| view.manifest(), |name| view.input(name))?,
        (_, Some(_)) => bail!(
            Refusal::invalid(
                "`path` applies only to the parts diff, violations and inputs",
                "Use `search`"
            )
            .unset("path")
        ),
        (Part::Result, _) => Source::claim(agent),
        (Part::Checks, _) => view.checks()?,
        (Part::Commands, _) => view.commands()?,
        (Part::Messages, _) => {
            record.team.iter().fold(Source::default(), |source, team| source.file(team.log(home)))
        }
        (Part::Transcript, _) => Source::from(&agent.transcript()),
    })
}

struct View<'a> {
    agent: &'a AgentFiles,
    record: &'a Record,
    plan: Plan,
    path: Option<&'a str>,
    is_first_page: bool,
}

impl View<'_> {
    /// Text that is made for the first page and kept for the rest, so that pages agree even
    /// while the child runs.
    fn made_once(&self, part: Part, make: impl FnOnce(&File) -> Result<()>) -> Result<Source> {
        let path = self.agent.view(&format!("{} {:?}", text::label(part), self.path));
        if self.is_first_page || !path.exists() {
            let file = tempfile::NamedTempFile::new_in(&self.agent.0)?;
            make(file.as_file())?;
            file.persist(&path)?;
        }
        Ok(Source::default().file(path))
    }

    fn diff(&self, part: Part) -> Result<Source> {
        let only = self.path.map(|path| Globs::try_from(vec![path.to_owned()])).transpose();
        let only = only.map_err(|bad| {
            Refusal::invalid(format!("`path` {bad}"), "Give a path from the repository root")
        })?;
        let shown = |path: &[u8]| only.as_ref().is_none_or(|globs| globs.shows_in_diff(path));
        self.made_once(part, |mut file| {
            let (record, repository) = (self.record, &self.plan.repository);
            let (commit, kept, Observed { violations, ignored, .. }) =
                match live(&self.plan, record) {
                    Some(now) => (
                        now.commit,
                        now.kept,
                        Observed {
                            violations: now.violations,
                            ignored: now.ignored,
                            ..Observed::default()
                        },
                    ),
                    None => (
                        record.result().clone(),
                        record.kept.as_ref().unwrap_or(record.result()).clone(),
                        super::observed(self.agent)?,
                    ),
                };
            let (old, new) =
                if part == Part::Diff { (&record.snapshot, &commit) } else { (&commit, &kept) };
            if part == Part::Violations {
                let violations = violations.iter().map(|it| (&it.path, it.why.as_str()));
                let left_out = violations
                    .chain(ignored.iter().map(|path| (path, "ignored by git; not a violation")));
                for (path, why) in left_out.filter(|(path, _)| shown(path.as_bytes())) {
                    writeln!(file, "{path:?}: {why}")?;
                }
            }
            repository.write_patch(old, &repository.narrow(old, new, shown)?.0, file.try_clone()?)
        })
    }

    fn manifest(&self) -> Result<Source> {
        self.made_once(Part::Inputs, |file| {
            manifest::render(self.agent, &self.plan, self.record, BufWriter::new(file))
        })
    }

    fn input(&self, name: &str) -> Result<Source> {
        if name == "conversation" {
            return Ok(Source::default().file(self.agent.rendered()));
        }
        let items = manifest::load(self.agent)?;
        let names: Vec<_> = items
            .iter()
            .map(|it| it.name.as_str())
            .filter(|it| self.agent.inputs().join(it).is_file())
            .collect();
        if !names.contains(&name) {
            let problem =
                format!("`path` {name:?} is not a named input of this child; those are {names:?}");
            let meant = text::nearest(name, names).unwrap_or("task");
            bail!(Refusal::invalid(problem, "Name one of them").set("path", meant));
        }
        Ok(Source::default().file(self.agent.inputs().join(name)))
    }

    fn checks(&self) -> Result<Source> {
        let (finished, mut source) = (super::observed(self.agent)?.checks, Source::default());
        for (position, command) in self.plan.checks.iter().enumerate() {
            let log = self.agent.check_output(position);
            let ending = match finished.get(position) {
                Some(check) => format!("exit code {}", check.exit_code),
                None if log.0.exists() => "no outcome yet".into(),
                None => "not run".into(),
            };
            // A run that adopts its child's outcome has only the excerpt.
            let excerpt = finished.get(position).filter(|_| !log.0.exists()).map(|it| &*it.output);
            let heading = format!("$ {command}\n{}", excerpt.unwrap_or_default());
            source = source.text(heading).log(&log).text(format!("\n[{ending}]\n\n"));
        }
        Ok(source)
    }

    fn commands(&self) -> Result<Source> {
        let given = manifest::load(self.agent)?.into_iter().filter(|item| item.kind == "command");
        let source = given.fold(Source::default(), |source, item| {
            source
                .text("# Run by Offshoot, for inputs.commands\n")
                .file(self.agent.inputs().join(item.name))
        });
        let own = self.agent.commands();
        Ok(if own.is_empty() {
            source
        } else {
            source.text("# Run by the child, as its CLI reported them\n").log(&own)
        })
    }
}
