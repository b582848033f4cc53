//! The environment that programs start with. A variable is passed on only if the table lists it.

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;

use super::Fitting;
use crate::os::files;
use crate::sandbox::proxy;
use crate::toolchain::{self, credentials, matches_any};
use crate::workspace::repoint;

const MAX_VARIABLE_FILE_BYTES: u64 = 1 << 20;

impl Fitting<'_> {
    pub(super) fn pass_variables(&mut self) -> Result<()> {
        let statements = self.project_statements()?;
        for (name, value) in std::env::vars_os() {
            let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else { continue };
            let is_in = |list: fn(&toolchain::Toolchain) -> &Vec<String>| {
                toolchain::all().any(|row| matches_any(list(row), name))
            };
            let is_passed = if is_in(|row| &row.locations) {
                let found = std::env::split_paths(value).filter(|it| it.is_absolute());
                // Each is lent, even once one has been.
                found.filter(|it| it.starts_with(self.root) || self.lend(it)).count() > 0
                    || !value.starts_with('/')
            } else if is_in(|row| &row.options) {
                !self.names_unreadable_file(value)
            } else {
                is_in(|row| &row.variables)
            };
            if is_passed && !value.is_empty() && !credentials::is_named(name) {
                let value = credentials::without_logins(value);
                if !value.contains('=') || !credentials::are_in(&value) {
                    self.base.set(name, self.moved(&value));
                    self.tools.variables.push(name.to_owned());
                }
            } else if statements.iter().any(|it| states(it, name, value)) {
                self.tools.project_variables.insert(name.to_owned(), value.to_owned());
            }
        }
        self.tools.project_variables.extend(self.plan.project.env.clone());
        // These stay the sandbox's to set, and the caller's to name.
        let named = &self.plan.confinement.variables;
        self.tools
            .project_variables
            .retain(|name, _| !proxy::is_its_variable(name) && !named.contains(name));
        for name in named {
            if let Some(value) = crate::os::variable(name) {
                self.base.set(name, self.moved(&value));
            }
        }
        Ok(())
    }

    /// Sets what the table says, on top of the user's and the project's values.
    pub(super) fn set_variables(&mut self) {
        let home = self.workspace.home().to_string_lossy().into_owned();
        let tmp = self.policy.mechanism.tmp_as_seen(self.workspace).to_string_lossy().into_owned();
        let has_environment = self.loans.iter().any(|it| it.is_copied && it.interpreter.is_some());
        let is_offline = self.plan.confinement.hosts.is_empty() && has_environment;
        for row in toolchain::all() {
            let unmounted = row.set_unmounted.iter().filter(|_| !self.is_mounted());
            let offline = row.set_offline.iter().filter(|_| is_offline);
            for (name, template) in
                row.set.iter().chain(unmounted).chain(offline).collect::<Vec<_>>()
            {
                let is_option_list = template.contains("{old}");
                // Launchers split such a list at every space.
                if is_option_list && home.contains(' ') {
                    continue;
                }
                let filled = template.replace("{home}", &home).replace("{tmp}", &tmp);
                let with = |old: &str| filled.replace("{old}", old).trim().to_owned();
                let mut old = self.base.environment.remove(name).unwrap_or_default();
                // The warden adds the proxy to these, and only a build tool's launcher reads them.
                if proxy::JAVA_OPTIONS.contains(&name.as_str()) {
                    old = self.tools.project_variables.remove(name).unwrap_or(old);
                }
                self.base.set(name, with(&old));
                if let (true, Some(own)) =
                    (is_option_list, self.tools.project_variables.get_mut(name))
                {
                    *own = with(own);
                }
            }
        }
    }

    /// `value` with the sandbox's tree in place of the user's.
    fn moved(&self, value: &str) -> String {
        repoint(value.as_bytes(), self.root, &self.policy.tree_as_seen).to_str_lossy().into_owned()
    }

    /// As the options do with which an editor loads its debugger into every process.
    fn names_unreadable_file(&self, options: &str) -> bool {
        let words = options.split([' ', '=', '"', '\'', ':']).map(Path::new);
        let mut real = words.filter(|it| it.is_absolute()).flat_map(Path::canonicalize);
        real.any(|it| it.is_file() && !it.starts_with(self.root) && !self.policy.can_read(&it))
    }

    /// The lines of the given files in which the project sets variables for the user's shell.
    fn project_statements(&self) -> Result<Vec<String>> {
        let (tree, mut bytes) = (self.workspace.given_tree(), Vec::new());
        for name in toolchain::all().flat_map(|it| &it.variable_files) {
            for directory in self.plan.directory.ancestors() {
                if let Ok(file) = files::open_beneath(&tree, &directory.join(name)) {
                    file.take(MAX_VARIABLE_FILE_BYTES).read_to_end(&mut bytes)?;
                    bytes.push(b'\n');
                }
            }
        }
        Ok(bytes.to_str_lossy().lines().map(str::to_owned).collect())
    }
}

/// Whether `line` gives the variable this very value. Passing it on then tells nothing new.
fn states(line: &str, name: &str, value: &str) -> bool {
    line.trim().trim_start_matches("export ").split_once('=').is_some_and(|(stated, literal)| {
        stated.trim() == name && literal.trim().trim_matches(['"', '\'']) == value
    })
}
