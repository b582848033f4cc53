//! What a project's own files say of how it is tested, and of the ignored paths that it needs.

use std::path::Path;

use anyhow::Result;
use ignore::gitignore::GitignoreBuilder;

use crate::git::Repository;
use crate::settings::{broken, read_text};
use crate::toolchain::{self, TestCommand};

/// The usual way to run the tests of the project in `directory`.
pub fn find_tests(directory: &Path) -> Option<&'static TestCommand> {
    toolchain::all().flat_map(|it| &it.tests).find(|test| {
        let file = directory.join(&test.file);
        let holds = |pattern: &String| {
            let text = read_text(&file).ok().flatten().unwrap_or_default();
            crate::text::ascii_pattern(pattern).is_match(text.as_bytes())
        };
        file.exists()
            && test.beside.as_ref().is_none_or(|it| directory.join(it).exists())
            && test.holding.as_ref().is_none_or(holds)
    })
}

/// The ignored paths that `.worktreeinclude` lists. It has the syntax of `.gitignore`.
pub fn worktree_includes(repository: &Repository) -> Result<Vec<String>> {
    let file = repository.root.join(".worktreeinclude");
    let Some(text) = read_text(&file)? else { return Ok(Vec::new()) };
    let mut builder = GitignoreBuilder::new(".");
    for line in text.lines() {
        builder.add_line(None, line.trim_start()).map_err(|error| broken(&file, error))?;
    }
    let (listed, mut paths) = (builder.build()?, repository.ignored_paths()?);
    // Git lists an ignored directory and not what is in it.
    let literal = text.lines().map(|it| it.trim().trim_end_matches("/**").trim_matches('/'));
    let is_inside = |path: &&str| {
        paths.iter().any(|it| Path::new(path).starts_with(it))
            && repository.root.join(path).exists()
    };
    let inside: Vec<_> = literal.filter(is_inside).map(str::to_owned).collect();
    paths.retain(|path| {
        listed.matched_path_or_any_parents(path, repository.root.join(path).is_dir()).is_ignore()
    });
    paths.extend(inside);
    paths.sort();
    paths.dedup_by(|inner, outer| Path::new(inner).starts_with(outer));
    Ok(paths)
}
