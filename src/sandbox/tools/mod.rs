//! Giving a sandbox the user's tools, as the table of toolchains describes them: the same
//! versions, with their stores, trust records and harmless settings.

mod home;
mod python;
mod search_path;
mod stores;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use search_path::installation;

use super::Launch;
use super::policy::Policy;
use crate::request::Plan;
use crate::toolchain::python::{installed_from, package_directories};
use crate::workspace::{Loan, Origin, Workspace};

/// What a sandbox got from outside the repository.
#[derive(Clone, Default)]
pub struct Tools {
    /// Installations and stores, by their real paths.
    pub places: Vec<PathBuf>,
    /// The files whose harmless part was copied.
    pub settings: Vec<PathBuf>,
    /// The names of the user's variables that were passed on.
    pub variables: Vec<String>,
    /// The project's own variables, which are for commands and not for an agent's CLI.
    pub project_variables: BTreeMap<String, String>,
    /// The Python environments that belong to this project.
    pub environments: Vec<PathBuf>,
    /// The links by which their tools find them.
    pub environment_links: Vec<PathBuf>,
}

impl Tools {
    /// Whether a Python environment outside the repository at `root` was made for it.
    pub fn has_environment_for(&self, root: &Path) -> bool {
        let mut packages = self.environments.iter().flat_map(|it| package_directories(it));
        !self.environment_links.is_empty()
            || packages.any(|it| !installed_from(root, &it).is_empty())
    }
}

/// A sandbox that is being equipped. Nothing has run in its workspace yet.
struct Fitting<'a> {
    plan: &'a Plan,
    root: &'a Path,
    workspace: &'a Workspace,
    origin: Origin,
    loans: Vec<Loan>,
    policy: &'a mut Policy,
    base: &'a mut Launch,
    tools: Tools,
}

pub fn share(
    plan: &Plan,
    workspace: &Workspace,
    policy: &mut Policy,
    base: &mut Launch,
) -> Result<Tools> {
    let mut fitting = Fitting {
        plan,
        root: &plan.repository.root,
        workspace,
        origin: workspace.origin()?,
        loans: workspace.loans()?,
        policy,
        base,
        tools: Tools::default(),
    };
    // Files are written into the home before any link is, so that none is written through one.
    let settings = fitting.copy_settings()?;
    fitting.share_installations()?;
    fitting.share_search_path()?;
    fitting.share_stores(&settings)?;
    fitting.pass_variables()?;
    fitting.share_python()?;
    fitting.hide_secrets_of_installations();
    fitting.link_named_paths()?;
    fitting.set_variables();
    Ok(fitting.tools)
}

impl Fitting<'_> {
    fn is_mounted(&self) -> bool {
        self.policy.mechanism.has_mounts()
    }

    /// Makes something of the user's readable, and notes it. False if it may not be shared.
    fn lend(&mut self, path: &Path) -> bool {
        let may_share = self.policy.may_share(path);
        if may_share {
            self.policy.grant(path.to_owned());
            self.tools.places.push(path.to_owned());
        }
        may_share
    }

    /// Where the programs inside find `path`, if it lies in the user's checkout.
    fn as_seen(&self, path: &Path) -> Option<PathBuf> {
        let inside = path.strip_prefix(self.root).ok()?;
        Some(self.policy.tree_as_seen.join(inside).components().collect())
    }
}
