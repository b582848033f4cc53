//! The user's memory and skills, for a child that names them.

use std::path::{Path, PathBuf};

use crate::backend::BackendKind;
use crate::host::{claude, codex};
use crate::os::files;
use crate::request::{Inherit, Plan};

const MAX_DEPTH: u32 = 6;

/// Each file that the caller may read, by its name in `$OFFSHOOT_INPUTS`, from the caller's own
/// host's directory or else from both.
pub fn locate(what: Inherit, plan: &Plan) -> Vec<(String, PathBuf)> {
    let Plan { host, repository, .. } = plan;
    let (claude, codex, home) = (claude::directory(), codex::directory(), files::user_home());
    let project =
        claude::project_directory(repository.common_dir.parent().unwrap_or(&repository.root));
    let places = match what {
        Inherit::History => vec![],
        Inherit::Memory => vec![
            (BackendKind::Claude, "memory/CLAUDE.md", claude.join("CLAUDE.md")),
            (BackendKind::Claude, "memory/rules", claude.join("rules")),
            (BackendKind::Claude, "memory/project", project.join("memory")),
            (BackendKind::Codex, "memory/AGENTS.md", codex.join("AGENTS.md")),
            (BackendKind::Codex, "memory/summary.md", codex.join("memories/memory_summary.md")),
            (BackendKind::Codex, "memory/MEMORY.md", codex.join("memories/MEMORY.md")),
        ],
        Inherit::Skills => vec![
            (BackendKind::Claude, "skills", claude.join("skills")),
            (BackendKind::Codex, "skills", codex.join("skills")),
            (BackendKind::Codex, "skills", home.join(".agents/skills")),
        ],
    };
    let mut found = Vec::new();
    for (_, name, path) in places.into_iter().filter(|it| host.is_none_or(|host| host == it.0)) {
        collect(name.to_owned(), &path, MAX_DEPTH, &mut found);
    }
    found.retain(|(_, path)| path.canonicalize().is_ok_and(|real| is_readable(&real, plan)));
    found.sort();
    found.dedup_by(|later, earlier| later.0 == earlier.0);
    found
}

fn is_readable(real: &Path, plan: &Plan) -> bool {
    match real.strip_prefix(&plan.repository.root) {
        Ok(inside) => plan.rights.can_read(inside.as_os_str().as_encoded_bytes()),
        Err(_) => !plan.rights.hides(real),
    }
}

/// Links are followed, since people keep these in a repository of dotfiles. Hidden files, such as
/// a skill's `.env`, stay behind.
fn collect(name: String, path: &Path, depth: u32, found: &mut Vec<(String, PathBuf)>) {
    if path.is_file() {
        return found.push((name, path.to_owned()));
    }
    for inside in files::children(path).filter(|_| depth > 0) {
        let own = inside.file_name().unwrap_or_default().to_string_lossy();
        if !own.starts_with('.') && own != "node_modules" {
            collect(format!("{name}/{own}"), &inside, depth - 1, found);
        }
    }
}
