//! Python environments that lie outside the repository: under the home directory, or on `PATH`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::home::link;
use super::{Fitting, installation};
use crate::os::files;
use crate::settings::read_text;
use crate::toolchain::python::{self, Installation, Pointers};
use crate::toolchain::{self, Environments};
use crate::workspace::repoint;

impl Fitting<'_> {
    pub(super) fn share_python(&mut self) -> Result<()> {
        let interpreters = self.loans.iter().filter_map(|it| it.interpreter.as_ref());
        for path in interpreters.flat_map(|it| installation(it)).collect::<Vec<_>>() {
            self.policy.share(path);
        }
        for linked in self.loans.iter().filter_map(|it| it.outside.clone()).collect::<Vec<_>>() {
            if self.lend(&linked) {
                self.tools.environments.push(linked);
            }
        }
        if self.origin.is_whole_tree {
            for row in toolchain::all() {
                row.environments.iter().try_for_each(|it| self.share_own_environments(it))?;
            }
            self.share_named_environments()?;
        }
        self.tools.environments.extend(python::on_search_path());

        // A version manager's shims or a link on PATH may lead to any of these.
        let managers =
            toolchain::all().flat_map(|it| &it.installations).filter_map(|it| it.locate());
        let linked =
            self.policy.lent().filter(|it| it.ends_with("pyvenv.cfg")).filter_map(Path::parent);
        let mut all = self.tools.environments.clone();
        all.extend(
            managers
                .flat_map(|it| python::held_environments(&it))
                .chain(linked.map(Path::to_owned)),
        );
        all.push(files::user_home().join(".local"));
        all.retain(|it| !it.starts_with(self.root));
        let packages: Vec<_> = all.iter().flat_map(|it| python::package_directories(it)).collect();
        if !self.origin.is_whole_tree {
            packages.iter().for_each(|it| self.hide_copies(it));
        }
        if self.is_mounted() { Ok(()) } else { self.redirect_editable_installs(&packages) }
    }

    /// Links each environment under the name that its tool works out for the sandbox's tree.
    fn share_own_environments(&mut self, store: &Environments) -> Result<()> {
        let Some(directory) = store.place.locate() else { return Ok(()) };
        let key = |tree: &Path, project: &Path| {
            let keyed = tree.join(project).join(store.key.as_deref().unwrap_or_default());
            python::key(&keyed.components().collect::<PathBuf>())
        };
        let projects = self.origin.project_files.iter().filter_map(|it| it.parent());
        let mut keys: Vec<_> =
            projects.map(|it| (key(self.root, it), key(&self.policy.tree_as_seen, it))).collect();
        keys.dedup();
        let rename =
            |text: &str| keys.iter().fold(text.to_owned(), |it, (old, new)| it.replace(old, new));
        let is_own = |text: &str| keys.iter().any(|(old, _)| text.contains(old));
        let home = self.workspace.home().join(&store.place.at);

        // Hatch has a directory for each project's name, and the hash below it.
        let is_environment = |path: &Path| path.join("pyvenv.cfg").exists();
        let inner = files::children(&directory).filter(|it| !is_environment(it));
        for path in files::children(&directory).chain(inner.flat_map(|it| files::children(&it))) {
            let name = path.strip_prefix(&directory)?.to_string_lossy().into_owned();
            if name == "envs.toml" {
                // Poetry notes here which of a project's environments is in use.
                let mut chosen: toml::Table = crate::settings::read_toml(&path).unwrap_or_default();
                chosen.retain(|name, _| is_own(name));
                files::replace(&home.join(name), rename(&toml::to_string(&chosen)?))?;
            } else if is_own(&path.file_name().unwrap_or_default().to_string_lossy())
                && self.policy.may_share(&path)
            {
                let (real, at) = (path.canonicalize()?, home.join(rename(&name)));
                link(&real, &at)?;
                self.tools.environment_links.push(at);
                self.tools.places.push(real.clone());
                self.policy.caches.insert(real.clone());
                for environment in
                    files::children(&real).chain([real]).filter(|it| is_environment(it))
                {
                    for needed in installation(&environment.join("bin/python")) {
                        self.policy.share(needed);
                    }
                    self.tools.environments.push(environment);
                }
            }
        }
        Ok(())
    }

    /// Of conda's environments, only those of this project: the ones that it is installed in, and
    /// those that a check or a manifest names, as for `conda run -n`.
    fn share_named_environments(&mut self) -> Result<()> {
        let installations = self.policy.lent().filter(|it| it.ends_with("conda-meta"));
        let mut holders: Vec<_> =
            installations.map(|it| (it.with_file_name("envs"), None)).collect();
        let in_home = toolchain::all().flat_map(|it| &it.named_environments);
        holders.extend(in_home.filter_map(|it| Some((it.locate()?, Some(&it.at)))));
        let manifests = self
            .origin
            .project_files
            .iter()
            .filter(|it| it.file_stem().is_some_and(|it| it == "environment"));
        let manifests: Vec<_> =
            manifests.filter_map(|it| read_text(&self.root.join(it)).ok().flatten()).collect();
        let stated =
            manifests.iter().flat_map(|it| it.lines()).filter_map(|it| it.strip_prefix("name:"));
        let commands = self.plan.checks.iter().chain(&self.plan.project.setup);
        let words: Vec<_> = commands.flat_map(|it| it.split([' ', '='])).collect();
        let asked = words.windows(2).filter(|it| matches!(it[0], "-n" | "--name")).map(|it| it[1]);
        let names: Vec<_> =
            stated.chain(asked).map(|it| it.trim().trim_matches(['"', '\''])).collect();
        for (holder, at) in holders {
            for environment in files::children(&holder) {
                let mut packages = python::package_directories(&environment).into_iter();
                let is_own = names.iter().any(|name| environment.ends_with(name))
                    || packages.any(|it| !python::installed_from(self.root, &it).is_empty());
                if is_own && self.policy.may_share(&environment) {
                    self.share_programs(&environment.join("bin"));
                    if let (Some(at), Some(name)) = (at, environment.file_name()) {
                        link(&environment, &self.workspace.home().join(at).join(name))?;
                    }
                    self.tools.environments.push(environment);
                }
            }
        }
        Ok(())
    }

    /// An installed copy of the project holds code that a narrow whitelist hides.
    fn hide_copies(&mut self, packages: &Path) {
        let Ok(packages) = packages.canonicalize() else { return };
        for (record, how) in python::installed_from(self.root, &packages) {
            if how == Installation::Copied && self.policy.can_read(&packages) {
                self.policy.hidden.extend(python::installed_files(&record));
                self.policy.listable.insert(packages.clone());
            }
        }
    }

    /// An editable install names the user's checkout, in files that cannot be changed. What is on
    /// `PYTHONPATH` is found first: the same directories in the tree, and copies of those files.
    fn redirect_editable_installs(&mut self, packages: &[PathBuf]) -> Result<()> {
        let (tree, copies) =
            (self.policy.tree_as_seen.clone(), self.workspace.home().join(".offshoot/python"));
        let mut redirected = Vec::new();
        for directory in packages {
            let pointers = Pointers::find(self.root, directory);
            if pointers.is_empty() {
                continue;
            }
            // A tool such as Hatch installs the project again unless its record names the tree.
            let installed = python::installed_from(self.root, directory).into_iter();
            let records = installed.filter(|(_, how)| *how == Installation::Linked);
            let records = records.flat_map(|(it, _)| files::children(&it.with_file_name("")));
            let copied: Vec<_> =
                records.filter(|it| it.is_file()).chain(pointers.finders).collect();
            for file in &copied {
                let copy = copies.join(file.strip_prefix(directory)?);
                files::replace(&copy, repoint(&fs::read(file)?, self.root, &tree))?;
            }
            let own = pointers.directories.iter().map(|it| tree.join(it).components().collect());
            for directory in own.chain(copied.first().map(|_| copies.clone())) {
                if !redirected.contains(&directory) {
                    redirected.push(directory);
                }
            }
        }
        if !redirected.is_empty() {
            let of_project = self.tools.project_variables.get("PYTHONPATH");
            let stated = of_project.or(self.base.environment.get("PYTHONPATH"));
            let joined = std::env::join_paths(
                stated.into_iter().flat_map(std::env::split_paths).chain(redirected),
            )?;
            self.tools
                .project_variables
                .insert("PYTHONPATH".into(), joined.to_string_lossy().into_owned());
        }
        Ok(())
    }
}
