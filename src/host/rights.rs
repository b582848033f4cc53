//! What a caller may not do, and so neither may its children.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::request::Globs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Access {
    Deny,
    Read,
    Write,
}

/// Paths are from the repository root. The default forbids nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rights {
    /// Directories and files, of which the longest that holds a path decides. "" is the root.
    pub(super) trees: Vec<(String, Access)>,
    pub(super) unreadable: Globs,
    pub(super) unwritable: Globs,
    /// Whitelists that all must match: those of an ancestor child, or of a role.
    pub readable_within: Vec<Globs>,
    pub writable_within: Vec<Globs>,
    /// Unreadable paths outside the repository.
    pub hidden: Vec<PathBuf>,
    /// Patterns of commands, in which `*` stands for anything.
    pub denied_commands: Vec<String>,
    pub is_offline: bool,
}

impl Rights {
    fn access(&self, path: &[u8]) -> Access {
        let holds = |tree: &str| {
            tree.is_empty()
                || path
                    .strip_prefix(tree.as_bytes())
                    .is_some_and(|it| matches!(it, [] | [b'/', ..]))
        };
        let nearest = self.trees.iter().filter(|(tree, _)| holds(tree));
        nearest
            .min_by_key(|(tree, access)| (std::cmp::Reverse(tree.len()), *access))
            .map_or(Access::Write, |it| it.1)
    }

    pub fn can_read(&self, path: &[u8]) -> bool {
        self.access(path) >= Access::Read
            && !self.unreadable.matches(path)
            && self.readable_within.iter().all(|globs| globs.matches(path))
    }

    pub fn can_write(&self, path: &[u8]) -> bool {
        self.access(path) == Access::Write
            && !self.unreadable.matches(path)
            && !self.unwritable.matches(path)
            && self.writable_within.iter().all(|globs| globs.matches(path))
    }

    pub fn reads_everything(&self) -> bool {
        self.unreadable.is_empty()
            && self.readable_within.is_empty()
            && self.trees.iter().all(|it| it.1 != Access::Deny)
    }

    pub fn is_read_only(&self) -> bool {
        !self.trees.is_empty() && self.trees.iter().all(|it| it.1 != Access::Write)
    }

    /// A read-only parent's child may still draft changes in its own worktree. They cannot be
    /// merged while the parent stays read-only.
    pub fn for_child(mut self) -> Self {
        if self.is_read_only() {
            self.trees
                .iter_mut()
                .filter(|it| it.1 == Access::Read)
                .for_each(|it| it.1 = Access::Write);
        }
        self
    }

    /// The rule that denies one of the commands in `script`, as far as they are spelled out.
    pub fn rule_against(&self, script: &str) -> Option<&str> {
        const WRAPPERS: &str =
            "! { if then else elif do while until time exec command env sudo nohup nice xargs";
        let is_prelude =
            |word: &&str| word.contains('=') || WRAPPERS.split(' ').any(|it| it == *word);
        let commands = script.split([';', '&', '|', '\n', '(', ')', '`']).flat_map(|piece| {
            let words = || piece.split_whitespace();
            [
                words().collect::<Vec<_>>().join(" "),
                words().skip_while(is_prelude).collect::<Vec<_>>().join(" "),
            ]
        });
        let commands: Vec<_> =
            commands.chain([script.trim().to_owned()]).filter(|it| !it.is_empty()).collect();
        let denies = |rule: &&String| {
            // `git push *` and the older `git push:*` also cover a bare `git push`.
            let stem = rule.strip_suffix(":*").or(rule.strip_suffix(" *"));
            let forms = stem
                .map_or(vec![rule.to_string()], |stem| vec![stem.to_owned(), format!("{stem} *")]);
            forms
                .iter()
                .any(|form| commands.iter().any(|it| wildmatch::WildMatch::new(form).matches(it)))
        };
        self.denied_commands.iter().find(denies).map(String::as_str)
    }
}

/// The globs from `root` that an absolute glob amounts to within it.
pub(super) fn within(root: &std::path::Path, pattern: &str) -> Option<String> {
    let mut parts = pattern.split('/').filter(|part| !part.is_empty()).peekable();
    for name in root.iter().skip(1) {
        match parts.peek() {
            // The pattern names a directory above the root.
            None => return Some("**".into()),
            Some(&"**") => break,
            Some(part) if !wildmatch::WildMatch::new(part).matches(&name.to_string_lossy()) => {
                return None;
            }
            Some(_) => parts.next(),
        };
    }
    Some(parts.collect::<Vec<_>>().join("/"))
        .map(|rest| if rest.is_empty() { "**".into() } else { rest })
}

/// Matches what the patterns match, and everything inside it. One that cannot be read is taken
/// literally.
pub(super) fn denial(patterns: impl IntoIterator<Item = String>) -> Globs {
    let is_valid = |pattern: &String| Globs::try_from(vec![pattern.clone()]).is_ok();
    let sound = patterns
        .into_iter()
        .map(|it| if is_valid(&it) { it } else { globset::escape(&it) })
        .filter(is_valid);
    let both = sound.flat_map(|pattern| [format!("./{pattern}"), format!("./{pattern}/")]);
    both.collect::<Vec<_>>().try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denied_command_is_found_wherever_it_is_spelled_out() {
        let rights = Rights {
            denied_commands: vec!["git push:*".into(), "curl *".into()],
            ..Rights::default()
        };
        for (script, denied) in [
            ("git push", true),
            ("cargo test && A=1 git  push -f", true),
            ("echo $(curl x)", true),
            ("if true; then curl x; fi", true),
            ("git pushover; echo curl", false),
        ] {
            assert_eq!(rights.rule_against(script).is_some(), denied, "{script}");
        }
    }
}
