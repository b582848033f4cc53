//! Applying a project's defaults to a spawn.

use anyhow::Result;

use super::{Agents, given};
use crate::project::{self, Defaults, Project};
use crate::refusal::Refusal;
use crate::request::Plan;
use crate::settings::broken;

impl Agents {
    /// `has_checks` if the call has the argument, even as an empty list.
    pub(super) fn apply_defaults(
        &self,
        plan: &mut Plan,
        defaults: Defaults,
        has_checks: bool,
    ) -> Result<()> {
        let Defaults { checks, setup, ignored, env } = defaults;
        let file = project::settings_file(&plan.repository.root);
        let of_file = |error: anyhow::Error| broken(&file, Refusal::from(error).problem);
        let gave_checks = !has_checks && !plan.writable().is_empty() && !checks.is_empty();
        for (field, commands, is_run) in
            [("project.checks", &checks, gave_checks), ("project.setup", &setup, true)]
        {
            given::check_commands(field, commands).map_err(of_file)?;
            if is_run {
                given::check_allowed(&plan.rights, field, commands)?;
            }
        }
        if gave_checks {
            plan.checks = checks;
        }
        // What one user has, another may lack, so a pattern that matches nothing is no error.
        let (mut paths, _) =
            given::ignored_matching("project.ignored", &ignored, &plan.repository, |path| {
                plan.rights.can_read(path.as_bytes())
            })
            .map_err(of_file)?;
        let is_approved = project::is_approved(&self.home, &plan.repository, &ignored)?;
        let unapproved = if is_approved { Vec::new() } else { std::mem::take(&mut paths) };
        plan.project = Project { gave_checks, setup, ignored: paths, unapproved, env };
        Ok(())
    }
}
