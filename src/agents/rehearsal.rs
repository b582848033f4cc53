//! Running checks on the user's own tree as they would run for a child, with no child.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::Agents;
use super::wait::HEARTBEAT;
use crate::evidence::{Attention, Lack, Runner};
use crate::host::Caller;
use crate::merge;
use crate::project::Defaults;
use crate::request::replies::Check;

/// One check in the sandbox.
pub struct Rehearsed {
    pub check: Check,
    pub sandbox: &'static str,
    /// What it lacked and what supplies each, the likeliest cause first.
    pub lacked: Vec<String>,
    /// The ignored paths among those.
    pub ignored: Vec<PathBuf>,
}

impl Agents {
    /// Runs `commands` in the user's directory. With `proposed` defaults it runs them at the root,
    /// as if those were written and approved.
    pub fn rehearse(
        &self,
        commands: &[String],
        proposed: Option<&Defaults>,
    ) -> Result<Vec<Rehearsed>> {
        let (store, caller) = (self.store()?, &Caller::Unknown);
        let args = serde_json::from_value(json!({
            "task": "true", "fork": "fresh", "backend": "shell", "inputs": {"files": ["**"]}, "checks": commands,
        }))?;
        let mut plan = self.plan(&args, self.repository(caller, None)?, caller, None)?;
        match proposed {
            Some(defaults) => {
                self.apply_defaults(&mut plan, defaults.clone(), true)?;
                plan.project.ignored.append(&mut plan.project.unapproved);
            }
            None => plan.directory = self.caller_directory(caller, None, &plan.repository)?,
        }
        let snapshot = {
            let _steady = merge::steady(store, &plan.repository.root)?;
            self.surveyor.survey(&plan.repository, &store.home.scratch())?.commit()?
        };
        let attention = Attention { bell: None, interval: HEARTBEAT, is_wanted: &|| true };
        let explained = Runner { home: &store.home, plan: &plan, attention }.explain(&snapshot)?;
        let rehearsed = explained.into_iter().map(|(check, lacks)| Rehearsed {
            check,
            sandbox: plan.confinement.mechanism.name(),
            lacked: lacks.iter().map(|it| it.describe(&plan)).collect(),
            ignored: lacks
                .into_iter()
                .filter_map(
                    |it| if let Lack::Ignored { path, .. } = it { Some(path) } else { None },
                )
                .collect(),
        });
        Ok(rehearsed.collect())
    }
}
