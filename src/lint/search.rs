//! Which files hold instructions for an agent.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// Each file that is named, and the instruction files under each directory.
pub fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for path in paths {
        ensure!(path.exists(), "{} does not exist", path.display());
        let root = path.canonicalize()?;
        let mut walk = ignore::WalkBuilder::new(path);
        // Skills are often linked into place, and CLAUDE.md to AGENTS.md.
        walk.hidden(false).follow_links(true).sort_by_file_name(OsStr::cmp);
        walk.filter_entry(|it| it.file_name() != ".git" && it.file_name() != "node_modules");
        for entry in walk.build() {
            let entry = match entry {
                // A link that dangles or loops leads to nothing new.
                Err(it) if it.io_error().is_none_or(|it| it.kind() == ErrorKind::NotFound) => {
                    continue;
                }
                entry => entry?,
            };
            let (file, depth) = (entry.path(), entry.depth());
            let is_wanted =
                depth == 0 || holds_instructions(&root.join(file.strip_prefix(path)?), depth);
            if is_wanted && file.is_file() && seen.insert(file.canonicalize()?) {
                files.push(file.strip_prefix(".").unwrap_or(file).to_owned());
            }
        }
    }
    Ok(files)
}

/// Only the `depth` directories that were searched count: a whole project may be under `agents/`.
fn holds_instructions(file: &Path, depth: usize) -> bool {
    let lower = |part: Option<&OsStr>| part.unwrap_or_default().to_string_lossy().to_lowercase();
    let name = lower(file.file_name());
    let is_known = matches!(
        name.split('.').next(),
        Some("skill" | "agents" | "claude" | "gemini" | "copilot-instructions")
    );
    let is_in_known = || {
        file.ancestors().skip(1).take(depth).any(|directory| {
            let name = lower(directory.file_name());
            matches!(&*name, "skills" | "agents" | "commands" | "prompts" | "rules")
                || directory.join("SKILL.md").is_file()
        })
    };
    matches!(&*lower(file.extension()), "md" | "mdc")
        && (is_known || name != "readme.md" && is_in_known())
}
