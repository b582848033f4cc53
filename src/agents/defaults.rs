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
        let Defaults { checks, mut setup, ignored, env } = defaults;
        let file = project::settings_file(&plan.repository.root);
        let of_file = |error: anyhow::Error| broken(&file, Refusal::from(error).problem);
        let gave_checks = !has_checks && !plan.writable().is_empty() && !checks.is_empty();
        given::check_commands("project.checks", &checks).map_err(of_file)?;
        given::check_commands("project.setup", &setup).map_err(of_file)?;
        if gave_checks {
            given::check_allowed(&plan.rights, "project.checks", &checks)?;
            plan.checks = checks;
        }
        // A caller that may not install gets children that do not, as if there were no `setup`.
        if setup.iter().any(|it| plan.rights.rule_against(it).is_some()) {
            setup.clear();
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
