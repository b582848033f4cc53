//! The directory that a call is made from, and globs that were written as if they started there.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::Agents;
use crate::git::Repository;
use crate::host::Caller;
use crate::os::files;
use crate::refusal::Refusal;
use crate::request::{Globs, Plan};

impl Agents {
    /// The caller's directory, from the root of `repository`. `named` is the call's `repo`.
    pub(super) fn caller_directory(
        &self,
        caller: &Caller,
        named: Option<&str>,
        repository: &Repository,
    ) -> Result<PathBuf> {
        if let Some(spawner) = self.spawner()? {
            return Ok(spawner.plan.directory);
        }
        let directory = match named {
            Some(named) => self.named_directory(caller, named),
            None => caller.directory().unwrap_or_else(|| self.directory.clone()),
        };
        let inside = |it: PathBuf| {
            Some(it.canonicalize().ok()?.strip_prefix(&repository.root).ok()?.to_owned())
        };
        // The caller's shell may have left the repository that its server was started for.
        let found = inside(directory).or_else(|| inside(self.directory.clone()));
        Ok(found.filter(|it| it.to_str().is_some() && !it.starts_with(".git")).unwrap_or_default())
    }

    fn named_directory(&self, caller: &Caller, named: &str) -> PathBuf {
        let own = self.repository(caller, None);
        own.map_or(self.directory.clone(), |it| it.root).join(files::expand_home(named.as_ref()))
    }
}

/// Refuses a glob of `write`, or an exclusion, that means something only from the caller's
/// directory. It would let the child change nothing, or protect nothing.
pub fn check_anchors<'a>(
    plan: &Plan,
    paths: impl Iterator<Item = &'a (impl AsRef<[u8]> + ?Sized + 'a)> + Clone,
) -> Result<()> {
    let directory = &plan.directory;
    if directory.as_os_str().is_empty() {
        return Ok(());
    }
    let matches_any = |pattern: &str| {
        let globs = Globs::try_from(vec![pattern.to_owned()]);
        globs.is_ok_and(|it| it.unmatched(paths.clone().map(|path| path.as_ref())).is_empty())
    };
    let prefix = globset::escape(&directory.to_string_lossy());
    for (field, globs) in [("inputs.files", Some(&plan.files)), ("write", plan.write.as_ref())] {
        let patterns = globs.map_or(&[][..], Globs::patterns);
        let meant: Vec<_> = patterns.iter().map(|it| anchored(it, &prefix, matches_any)).collect();
        if let Some(wrong) =
            patterns.iter().zip(&meant).find(|(it, meant)| it != meant).map(|it| it.0)
        {
            let problem =
                format!("in `{field}`, {wrong:?} matches only from {}", directory.display());
            bail!(
                Refusal::invalid(problem, "Write globs from the repository root").set(field, meant)
            );
        }
    }
    Ok(())
}

/// `pattern` with `directory` before it, if only that leads to a file. A file that is yet to be
/// made is judged by the nearest directory above it that exists.
fn anchored(pattern: &str, directory: &str, matches_any: impl Fn(&str) -> bool) -> String {
    let (sign, body) = pattern.strip_prefix('!').map_or(("", pattern), |rest| ("!", rest));
    let body = body.trim_start_matches("./");
    let above = Path::new(body).ancestors().skip(1).filter_map(Path::to_str);
    let readings = [body].into_iter().chain(above.filter(|it| !it.is_empty()));
    for reading in readings.take_while(|it| !matches_any(it)) {
        if matches_any(&format!("{directory}/{reading}")) {
            return format!("{sign}{directory}/{body}");
        }
    }
    pattern.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_glob_that_means_nothing_at_the_root_is_moved() {
        let paths = ["Makefile", "docs/a.md", "api/Makefile", "api/src/a.py", "api/tests/t.py"];
        let matches_any = |pattern: &str| {
            let globs = Globs::try_from(vec![pattern.to_owned()]).unwrap();
            paths.iter().any(|path| globs.matches(path.as_bytes()))
        };
        for (pattern, expected) in [
            ("src/", "api/src/"),
            ("./src/*.py", "api/src/*.py"),
            ("src/new/b.py", "api/src/new/b.py"),
            ("!tests", "!api/tests"),
            ("Makefile", "Makefile"),
            ("docs/new.md", "docs/new.md"),
            ("api/src", "api/src"),
            ("**/*.py", "**/*.py"),
            ("new.txt", "new.txt"),
        ] {
            assert_eq!(anchored(pattern, "api", matches_any), expected);
        }
    }
}
