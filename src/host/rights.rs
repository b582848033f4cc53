//! What a caller may not do, and so neither may its children.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::patterns;
use crate::os::files;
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
#[serde(default)]
pub struct Rights {
    /// Directories and files, of which the longest that holds a path decides. "" is the root.
    pub(super) trees: Vec<(String, Access)>,
    pub(super) unreadable: Globs,
    pub(super) unwritable: Globs,
    /// Whitelists that all must match: those of an ancestor child, or of a role.
    pub readable_within: Vec<Globs>,
    pub writable_within: Vec<Globs>,
    /// Absolute globs for what is unreadable outside the repository.
    pub(super) hidden: Vec<String>,
    /// Patterns of commands, in which `*` stands for anything.
    pub denied_commands: Vec<String>,
    /// Patterns of other tools, by Claude Code's names.
    pub denied_tools: Vec<String>,
    pub is_offline: bool,
    /// The rules on reading bind the caller's own tools, and not the builds that it runs.
    pub(super) spares_builds: bool,
    /// For a child's own child: whether every child above it was given the project's history.
    pub has_inherited_history: bool,
}

impl Rights {
    /// `denied` are absolute globs.
    pub(super) fn deny_reading(&mut self, root: &Path, mut denied: Vec<String>) {
        self.unreadable = patterns::within(root, &denied);
        denied.retain(|pattern| !Path::new(pattern).starts_with(root));
        self.hidden = denied;
    }

    /// The unreadable paths outside the repository at `root`.
    pub fn hidden(&self, root: &Path) -> Vec<PathBuf> {
        self.hidden.iter().flat_map(|pattern| patterns::outside(root, pattern)).collect()
    }

    /// Whether a real path outside the repository is unreadable.
    pub fn hides(&self, path: &Path) -> bool {
        self.hidden.iter().any(|pattern| patterns::holds(pattern, path))
    }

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

    /// The rule that keeps `path` from being read, as a glob from the repository root.
    pub fn rule_hiding(&self, path: &[u8]) -> Option<&str> {
        let mut denied =
            self.trees.iter().filter(|it| it.1 == Access::Deny).map(|it| it.0.as_str());
        let tree = || denied.find(|tree| files::path_of(path).starts_with(tree));
        let rule = self.unreadable.pattern_matching(path).or_else(tree);
        rule.map(|it| it.trim_start_matches("./").trim_end_matches('/'))
    }

    /// These rights, less any rule that names the whole of a `directory` of dependencies. People
    /// write such a rule to save tokens, and their own builds go on reading there.
    pub fn for_building_with(&self, directory: &[u8]) -> Self {
        let name = files::path_of(directory).file_name();
        let names_it = |pattern: &&String| {
            let mut parts = pattern.rsplit('/').skip_while(|it| matches!(*it, "" | "*" | "**"));
            self.spares_builds && parts.next().map(AsRef::as_ref) == name
        };
        let others: Vec<_> =
            self.unreadable.patterns().iter().filter(|it| !names_it(it)).cloned().collect();
        let is_relaxed = others.len() < self.unreadable.patterns().len();
        let relaxed = is_relaxed.then(|| others.try_into().ok()).flatten();
        Self { unreadable: relaxed.unwrap_or_else(|| self.unreadable.clone()), ..self.clone() }
    }

    pub fn reads_history(&self) -> bool {
        self.readable_within.is_empty() || self.has_inherited_history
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

    /// Whether these rights let nothing be read or run that `other` denies. Edits are judged when
    /// they are merged.
    pub fn is_within(&self, other: &Self) -> bool {
        let includes =
            |ours: &[String], theirs: &[String]| theirs.iter().all(|it| ours.contains(it));
        let mut trees = self.trees.iter().chain(&other.trees).map(|(tree, _)| tree.as_bytes());
        trees.all(|it| other.access(it) != Access::Deny || self.access(it) == Access::Deny)
            && includes(self.unreadable.patterns(), other.unreadable.patterns())
            && includes(&self.hidden, &other.hidden)
            && includes(&self.denied_commands, &other.denied_commands)
            && includes(&self.denied_tools, &other.denied_tools)
    }

    pub fn denies_tool(&self, tool: &str) -> bool {
        self.denied_tools.iter().any(|rule| WildMatch::new(rule).matches(tool))
    }

    /// The patterns of an MCP server's denied tools.
    pub fn denied_tools_of(&self, server: &str) -> Vec<&str> {
        let server = server.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let rules = self.denied_tools.iter().filter_map(|rule| rule.strip_prefix("mcp__"));
        let rules = rules.map(|rule| rule.split_once("__").unwrap_or((rule, "*")));
        rules.filter(|(named, _)| WildMatch::new(named).matches(&server)).map(|it| it.1).collect()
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
        const WRAPPERS: &str = "! { if then else elif do while until time exec command env sudo \
            nohup nice xargs timeout stdbuf";
        let is_prelude = |word: &&str| {
            word.contains('=')
                || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                || WRAPPERS.split(' ').any(|it| it == *word)
        };
        let script = script.replace("\\\n", "");
        let denies = |rule: &&String| {
            // `git push *` and the older `git push:*` also cover a bare `git push`.
            let forms = match rule.strip_suffix(":*").or(rule.strip_suffix(" *")) {
                Some(stem) => vec![WildMatch::new(stem), WildMatch::new(&format!("{stem} *"))],
                None => vec![WildMatch::new(rule)],
            };
            let is_denied = |command: &str| forms.iter().any(|form| form.matches(command));
            let pieces = script.split([';', '&', '|', '\n', '(', ')', '`']);
            is_denied(script.trim())
                || pieces.map(|it| it.split_whitespace().collect::<Vec<_>>()).any(|words| {
                    let start = words.iter().take_while(|word| is_prelude(word)).count();
                    [&words[..], &words[start..]]
                        .iter()
                        .any(|it| !it.is_empty() && is_denied(&it.join(" ")))
                })
        };
        self.denied_commands.iter().find(denies).map(String::as_str)
    }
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
            ("timeout -k 1 30s curl x", true),
            ("git \\\n  push", true),
            ("git pushover; echo curl", false),
        ] {
            assert_eq!(rights.rule_against(script).is_some(), denied, "{script}");
        }
    }
}
