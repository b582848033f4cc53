//! Filling the sandbox's own home directory, where tools look for their versions and settings.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Fitting;
use crate::os::files;
use crate::settings::read_text;
use crate::toolchain::settings::SettingsFile;
use crate::toolchain::{self, Trust};

impl Fitting<'_> {
    /// Returns the text of all that was copied.
    pub(super) fn copy_settings(&mut self) -> Result<String> {
        let (home, mut all) = (self.workspace.home(), String::new());
        for file in toolchain::all().flat_map(|it| &it.settings) {
            let (text, copy) =
                (self.harmless(file, file.place.locate()), home.join(&file.place.at));
            // A configured backend may have brought the whole file.
            if !text.is_empty() && !copy.exists() {
                files::replace(&copy, &text)?;
                all += &text;
            }
        }
        for file in toolchain::all().flat_map(|it| &it.settings_above) {
            for above in self.root.ancestors().skip(1).map(|it| it.join(&file.place.at)) {
                let text = self.harmless(file, Some(above.clone()));
                if !text.is_empty() {
                    let copy =
                        home.join(format!(".offshoot/above/{}", self.policy.substitutes.len()));
                    files::replace(&copy, text)?;
                    self.policy.substitutes.insert(above, copy);
                }
            }
        }
        Ok(all)
    }

    /// A file that cannot be read or parsed is passed over: its tool fails for the user too.
    fn harmless(&mut self, file: &SettingsFile, source: Option<PathBuf>) -> String {
        let home = self.workspace.home().to_string_lossy().into_owned();
        let source = source.filter(|it| self.policy.may_share(it));
        let text = source.as_ref().and_then(|it| read_text(it).ok().flatten());
        match text.and_then(|it| file.harmless(&it, &home).ok()).filter(|it| !it.is_empty()) {
            Some(copy) => {
                self.tools.settings.extend(source);
                copy
            }
            None => file.harmless("", &home).unwrap_or_default(),
        }
    }

    pub(super) fn share_installations(&mut self) -> Result<()> {
        for row in toolchain::all() {
            for place in &row.installations {
                if let Some(path) = place.locate().filter(|it| self.lend(it)) {
                    link(&path, &self.workspace.home().join(&place.at))?;
                    if let Some(variable) = place.variable() {
                        self.base.set(variable, &path);
                    }
                }
            }
            for directory in self.root.ancestors().skip(1) {
                for name in &row.above {
                    self.lend(&directory.join(name));
                }
            }
            if let Some(trust) = &row.trust {
                self.pass_trust(trust)?;
            }
        }
        Ok(())
    }

    /// A record is named by a hash of the path that it trusts, so a moved tree needs the variable.
    fn pass_trust(&mut self, trust: &Trust) -> Result<()> {
        let records = trust.records.locate().into_iter().flat_map(|it| files::children(&it));
        let stated = std::env::var_os(&trust.variable).unwrap_or_default();
        let listed = std::env::split_paths(&stated).filter(|it| it.is_absolute());
        // A directory in the variable stands for all that is below it.
        let listed =
            listed.map(|it| if self.root.starts_with(&it) { self.root.to_owned() } else { it });
        let trusted = records.flat_map(|it| it.read_link()).chain(listed);
        let mut moved: Vec<_> = trusted.filter_map(|it| self.as_seen(&it)).collect();
        // Offshoot's copies of the settings above the project hold nothing that needs trust.
        moved.extend(
            self.policy.substitutes.iter().flat_map(|(at, copy)| [at.clone(), copy.clone()]),
        );
        if !moved.is_empty() {
            self.base.set(&trust.variable, std::env::join_paths(moved)?);
        }
        Ok(())
    }

    /// What `always.read` names in the user's home is looked for in the sandbox's.
    pub(super) fn link_named_paths(&mut self) -> Result<()> {
        for path in self.plan.confinement.readable.iter().filter(|it| self.policy.may_share(it)) {
            if let Ok(inside) = path.strip_prefix(files::user_home()) {
                link(path, &self.workspace.home().join(inside))?;
            }
        }
        Ok(())
    }
}

/// Links `at` to `target`. What is there already stays, and a directory gets links inside it.
pub(super) fn link(target: &Path, at: &Path) -> Result<()> {
    let is_behind_link = at.ancestors().any(Path::is_symlink);
    if is_behind_link || at.is_file() {
        return Ok(());
    }
    if at.is_dir() {
        return files::children(target)
            .try_for_each(|it| link(&it, &at.join(it.file_name().unwrap_or_default())));
    }
    files::create_private_dir(at.parent().unwrap_or(at))?;
    Ok(std::os::unix::fs::symlink(target, at)?)
}
