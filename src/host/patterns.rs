//! The absolute globs of a host's deny rules, as they bear on a repository and on what is outside it.

use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

use crate::os::files;
use crate::request::Globs;

/// What the patterns match in the repository at `root`, and everything inside that. One that
/// cannot be read is taken literally.
pub fn within(root: &Path, patterns: &[String]) -> Globs {
    let root = root.to_string_lossy();
    let spellings = patterns.iter().flat_map(|pattern| [pattern.clone(), resolved(pattern)]);
    let mut relative: Vec<_> =
        spellings.flat_map(|pattern| remainders(&parts(&pattern), &parts(&root))).collect();
    relative.sort();
    relative.dedup();
    let is_valid = |pattern: &String| Globs::try_from(vec![format!("./{pattern}")]).is_ok();
    let sound = relative
        .into_iter()
        .map(|it| if is_valid(&it) { it } else { globset::escape(&it) })
        .filter(is_valid);
    let both = sound.flat_map(|pattern| [format!("./{pattern}"), format!("./{pattern}/")]);
    both.collect::<Vec<_>>().try_into().unwrap_or_default()
}

/// The files and directories outside `root` that a pattern matches.
pub fn outside(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let (base, rest) = anchor(pattern);
    let home = files::user_home();
    // No sandbox shows a home or a checkout, and searching one, or the whole disk, takes minutes.
    let is_vast = root.starts_with(&base)
        || home.starts_with(&base)
        || base.ancestors().any(|it| it == home || it.join(".git").exists());
    let mut found = matching(&base, &parts(rest), !is_vast);
    found.retain(|path| !path.starts_with(root));
    found
}

/// Whether `pattern` matches the real `path`, or a directory above it.
pub fn holds(pattern: &str, path: &Path) -> bool {
    let (pattern, path) = (resolved(pattern), path.to_string_lossy());
    remainders(&parts(&pattern), &parts(&path)).iter().any(|rest| rest == "**")
}

/// A rule may name a place through a link, as `~` does where `/home` is one.
fn resolved(pattern: &str) -> String {
    let (base, rest) = anchor(pattern);
    format!("{}/{rest}", base.display())
}

fn parts(path: &str) -> Vec<&str> {
    path.split('/').filter(|part| !part.is_empty()).collect()
}

/// The real place of as much of `pattern` as exists, and the rest of it.
fn anchor(pattern: &str) -> (PathBuf, &str) {
    let split =
        |start: &Path| Some((start.canonicalize().ok()?, pattern.get(start.as_os_str().len()..)?));
    Path::new(pattern).ancestors().find_map(split).unwrap_or(("/".into(), pattern))
}

/// Each way in which `pattern` goes on once it has matched `root`.
fn remainders(pattern: &[&str], root: &[&str]) -> Vec<String> {
    match (pattern, root) {
        ([], _) => vec!["**".into()],
        (_, []) => vec![pattern.join("/")],
        (["**", rest @ ..], [_, below @ ..]) => {
            [remainders(rest, root), remainders(pattern, below)].concat()
        }
        ([part, rest @ ..], [name, below @ ..]) if WildMatch::new(part).matches(name) => {
            remainders(rest, below)
        }
        _ => Vec::new(),
    }
}

fn matching(path: &Path, pattern: &[&str], may_descend: bool) -> Vec<PathBuf> {
    match pattern {
        [] | ["*" | "**"] | ["**", "*"] => vec![path.to_owned()],
        ["**", rest @ ..] => {
            let inside = files::children(path).filter(|it| may_descend && !it.is_symlink());
            let deeper = inside.flat_map(|it| matching(&it, pattern, true));
            deeper.chain(matching(path, rest, may_descend)).collect()
        }
        [part, rest @ ..] => {
            let part = WildMatch::new(part);
            let is_named =
                |it: &PathBuf| part.matches(&it.file_name().unwrap_or_default().to_string_lossy());
            let named = files::children(path).filter(is_named);
            named.flat_map(|it| matching(&it, rest, may_descend)).collect()
        }
    }
}
