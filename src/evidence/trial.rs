//! One run of some commands on a clean copy of one tree, and all that was observed of it.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::BString;
use serde::{Deserialize, Serialize};

use super::command::{Ended, Shell};
use super::diagnosis::{self, Lack, Report};
use super::{Runner, Source};
use crate::context::manifest::{self, Item};
use crate::git::Oid;
use crate::os::files;
use crate::request::replies::Check;
use crate::sandbox::Sandbox;
use crate::store::Log;
use crate::workspace::{Lease, Origin, StaleBuild, Workspace, outside_copy};

/// A failure is reported at the end of the output, so only this much of a longer one is read.
const REPORT_BYTES: usize = 1 << 20;

pub(super) struct Trial<'a> {
    pub commit: &'a Oid,
    pub commands: &'a [String],
    /// Where they run, from the root.
    pub directory: &'a Path,
    /// The files in which `commit` differs from the tree that it is compared with.
    pub changed: &'a [BString],
    pub is_traced: bool,
    /// Paths that get an empty file or directory, to see whether their absence is what fails.
    pub stand_ins: &'a [&'a Path],
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outcome {
    pub runs: Vec<Ran>,
    /// What it rested on beside the tree.
    pub origin: Origin,
    /// Why the commands may not have run the tree's own code.
    pub doubt: Option<String>,
    #[serde(skip)]
    pub lent: Vec<Item>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ran {
    pub check: Check,
    /// What it lacked. Without a trace, only what the report of a failure blames or names.
    pub lacks: Vec<Lack>,
    pub experiment: Option<Experiment>,
    /// For a traced pass: the ignored paths that it wrote in, and so fills for itself.
    pub outputs: Vec<PathBuf>,
    pub went_on: bool,
    pub failed_first: bool,
}

/// A failed command ended otherwise once empty files stood in for these.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Experiment {
    pub lacks: Vec<Lack>,
    pub exit_code: i32,
}

/// The report of a failed command.
pub(super) fn report(log: &Log) -> Result<Report> {
    let mut output = Vec::new();
    Source::from(log).reader(0)?.read_to_end(&mut output)?;
    Ok(Report::new(&String::from_utf8_lossy(&output[output.len().saturating_sub(REPORT_BYTES)..])))
}

impl Runner<'_> {
    pub(super) fn hold(&self, trial: &Trial, log: &dyn Fn(usize) -> Log) -> Result<Outcome> {
        let workspace = Lease::obtain(self.home, &self.order(trial.commit))?;
        let outcome = self.hold_in(&workspace, trial, log);
        workspace.give_back_later();
        outcome
    }

    fn hold_in(
        &self,
        workspace: &Workspace,
        trial: &Trial,
        log: &dyn Fn(usize) -> Log,
    ) -> Result<Outcome> {
        let (plan, repository) = (self.plan, &self.plan.repository);
        let mut sandbox = Sandbox::new(plan, workspace, Path::new(""), self.home)?;
        if trial.is_traced {
            sandbox.trace();
        }
        trial.stand_ins.iter().try_for_each(|path| self.stand_in(workspace, path))?;
        let needs_setup = super::needs_setup(plan, workspace, &sandbox)?;
        if needs_setup {
            sandbox.allow_installing()?;
        }
        let mut outcome = Outcome {
            runs: Vec::new(),
            origin: workspace.origin()?,
            doubt: None,
            lent: manifest::lent(workspace, &sandbox.tools)?,
        };
        let shell = Shell { plan, sandbox: &sandbox, attention: self.attention };
        let mut setup = None;
        if needs_setup {
            let ended = shell.set_up(&log(0))?;
            setup = Some(ended.check.command.clone());
            if ended.check.exit_code != 0 {
                let mut ran = self.examine(ended, &sandbox, trial, &log(0))?;
                ran.check.setup = setup;
                ran.check.setup_failed = true;
                let in_place_of = |command: &String| {
                    let check = Check { command: command.clone(), ..ran.check.clone() };
                    Ran { check, ..ran.clone() }
                };
                outcome.runs = trial.commands.iter().map(in_place_of).collect();
                return Ok(outcome);
            }
            workspace.restore_given_files(repository)?;
        }
        workspace.mark_changed(trial.changed)?;
        for (position, command) in trial.commands.iter().enumerate() {
            let altered = if position == 0 { None } else { workspace.altered(repository)?.pop() };
            let ended = shell.run(command, trial.directory, &log(position))?;
            let mut ran = self.examine(ended, &sandbox, trial, &log(position))?;
            if let (Some(path), 0) = (altered, ran.check.exit_code) {
                ran.check.inconclusive = Some(format!(
                    "an earlier check changed {path}, so this one did not run on the result; \
                     join the two with && if that is meant"
                ));
            }
            ran.check.setup.clone_from(&setup);
            outcome.runs.push(ran);
        }
        outcome.doubt = self.doubt(workspace, &sandbox, trial.changed)?;
        Ok(outcome)
    }

    /// Why the commands that have just run may have run other code than the tree's.
    fn doubt(
        &self,
        workspace: &Workspace,
        sandbox: &Sandbox,
        changed: &[BString],
    ) -> Result<Option<String>> {
        if let Some(StaleBuild { product, source }) = workspace.stale_build(changed)? {
            return Ok(Some(format!(
                "it used {product} from an earlier build and never read {source}; build in the check"
            )));
        }
        let (root, is_mounted) =
            (&self.plan.repository.root, self.plan.confinement.mechanism.has_mounts());
        let record = workspace
            .frozen_copy()?
            .or_else(|| outside_copy(root, &sandbox.tools.environments, is_mounted));
        Ok(record.map(|record| {
            format!("it may have tested a copy of the project, which {record} lists; link that, or install it in the check")
        }))
    }

    /// Works out what a failed command lacked, while its tree is still there to be asked.
    fn examine(&self, ended: Ended, sandbox: &Sandbox, trial: &Trial, log: &Log) -> Result<Ran> {
        let Ended { check, trace, failed_first } = ended;
        let mut lacks = Vec::new();
        let is_traced_pass = trial.is_traced && check.exit_code == 0;
        let outputs = if is_traced_pass {
            diagnosis::outputs(self.plan, sandbox, &trace)?
        } else {
            Vec::new()
        };
        if check.exit_code != 0 || trial.is_traced {
            let (plan, report) = (self.plan, report(log)?);
            if trial.is_traced {
                lacks = diagnosis::lacks(plan, sandbox, &trace, &report)?;
            } else if report.misses_something() {
                let presumed =
                    diagnosis::presumed_trace(plan, sandbox.tree(), trial.directory, &report)?;
                lacks = diagnosis::lacks(plan, sandbox, &presumed, &report)?;
                lacks.retain(|it| {
                    it.signs(&plan.repository.root).is_some_and(|it| report.blames(&it))
                });
            }
            let hosts: Vec<_> =
                check.refused_hosts.iter().map(|it| Lack::Host(it.clone())).collect();
            lacks.retain(|it| !hosts.contains(it));
            lacks = [hosts, lacks, diagnosis::withheld_variables(plan, sandbox, &report)].concat();
        }
        Ok(Ran { check, lacks, experiment: None, outputs, went_on: trace.went_on, failed_first })
    }

    /// Puts something empty where the user has `path`. It is old, so that it passes for no product.
    fn stand_in(&self, workspace: &Workspace, path: &Path) -> Result<()> {
        let tree = workspace.tree();
        let location: PathBuf = tree.join(path);
        let mut way = location.ancestors().take_while(|it| *it != tree);
        if way.any(|it| it.is_symlink() || it.is_file()) {
            return Ok(());
        }
        if self.plan.repository.root.join(path).is_dir() {
            return Ok(fs::create_dir_all(location)?);
        }
        fs::create_dir_all(location.parent().unwrap_or(&tree))?;
        fs::write(&location, "")?;
        Ok(files::date_unread(&location, std::time::UNIX_EPOCH)?)
    }
}
