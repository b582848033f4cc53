//! Whitelists of paths, anchored at the repository root.

use std::fmt;

use globset::{Candidate, Glob, GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Globs {
    patterns: Vec<String>,
    include: GlobSet,
    /// For each glob of `include`, the pattern that it came from.
    sources: Vec<usize>,
    exclude: GlobSet,
}

#[derive(Debug)]
pub struct BadGlob {
    pub pattern: String,
    cause: String,
}

impl fmt::Display for BadGlob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.pattern, self.cause)
    }
}

impl Globs {
    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }

    /// True when no path can match.
    pub fn is_empty(&self) -> bool {
        self.include.is_empty()
    }

    pub fn is_everything(&self) -> bool {
        self.exclude.is_empty()
            && self
                .patterns
                .iter()
                .any(|it| matches!(it.trim_start_matches("./"), "**" | "**/*" | "." | ""))
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        let path = Candidate::from_bytes(path);
        self.include.is_match_candidate(&path) && !self.exclude.is_match_candidate(&path)
    }

    pub fn excludes(&self, path: &[u8]) -> bool {
        self.exclude.is_match_candidate(&Candidate::from_bytes(path))
    }

    /// Whether a diff may show `path`. With no files at all, a diff is given for its own sake.
    pub fn shows_in_diff(&self, path: &[u8]) -> bool {
        if self.is_empty() { !self.excludes(path) } else { self.matches(path) }
    }

    /// Whether a pattern that spells out `component` matches `path`.
    pub fn names(&self, path: &[u8], component: &str) -> bool {
        let matching = self.include.matches_candidate(&Candidate::from_bytes(path));
        let mut patterns = matching.iter().map(|glob| &self.patterns[self.sources[*glob]]);
        patterns.any(|pattern| pattern.split('/').any(|part| part == component))
    }

    /// The first positive pattern that matches `path`.
    pub fn pattern_matching(&self, path: &[u8]) -> Option<&str> {
        let matching = self.include.matches_candidate(&Candidate::from_bytes(path));
        matching.first().map(|glob| self.patterns[self.sources[*glob]].as_str())
    }

    /// The positive patterns that match none of `paths`.
    pub fn unmatched<'a>(&self, paths: impl IntoIterator<Item = &'a [u8]>) -> Vec<&str> {
        let mut waiting: std::collections::BTreeSet<_> = self.sources.iter().copied().collect();
        let (mut paths, mut matching) = (paths.into_iter(), Vec::new());
        while let Some(path) = paths.next().filter(|_| !waiting.is_empty()) {
            self.include.matches_candidate_into(&Candidate::from_bytes(path), &mut matching);
            for glob in &matching {
                waiting.remove(&self.sources[*glob]);
            }
        }
        waiting.into_iter().map(|pattern| self.patterns[pattern].as_str()).collect()
    }
}

impl TryFrom<Vec<String>> for Globs {
    type Error = BadGlob;

    fn try_from(patterns: Vec<String>) -> Result<Self, BadGlob> {
        let (mut include, mut exclude) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        let mut sources = Vec::new();
        for (position, pattern) in patterns.iter().enumerate() {
            let negated = pattern.strip_prefix('!');
            let globs = readings(negated.unwrap_or(pattern), negated.is_some())
                .map_err(|cause| BadGlob { pattern: pattern.clone(), cause })?;
            for glob in globs {
                if negated.is_some() {
                    exclude.add(glob);
                } else {
                    include.add(glob);
                    sources.push(position);
                }
            }
        }
        let build = |set: GlobSetBuilder| {
            set.build().map_err(|error| BadGlob { pattern: "…".into(), cause: error.to_string() })
        };
        Ok(Self { include: build(include)?, exclude: build(exclude)?, sources, patterns })
    }
}

impl From<Globs> for Vec<String> {
    fn from(globs: Globs) -> Self {
        globs.patterns
    }
}

/// Everything that one pattern can mean: a glob, a literal path such as `app/[id]`, and the
/// contents of a directory of either name.
fn readings(pattern: &str, negated: bool) -> Result<Vec<Glob>, String> {
    let parts: Vec<_> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if pattern.starts_with('/') || pattern.starts_with("~/") || parts.contains(&"..") {
        return Err("leaves the repository".into());
    }
    if pattern.is_empty() {
        return Err("is empty".into());
    }
    let body = if parts.is_empty() { "**".to_owned() } else { parts.join("/") };
    let compile = |text: &str| {
        let built = GlobBuilder::new(text).literal_separator(true).empty_alternates(true).build();
        built.map_err(|error| format!("is not a valid glob ({})", error.kind()))
    };
    // `*.md` means files, not the contents of a directory that happens to be called `x.md`.
    let is_directory =
        negated || pattern.ends_with('/') || !parts.last().is_some_and(|last| last.contains('*'));
    let literal: String = body
        .chars()
        .flat_map(|c| "[]{}\\".contains(c).then_some('\\').into_iter().chain([c]))
        .collect();
    let mut texts = vec![body];
    if literal != texts[0] {
        texts.push(literal);
    }
    if is_directory {
        texts.extend(texts.clone().iter().map(|text| format!("{text}/**")));
    }
    texts.iter().map(|text| compile(text)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn globs(patterns: &[&str]) -> Globs {
        patterns.iter().map(|it| it.to_string()).collect::<Vec<_>>().try_into().unwrap()
    }

    #[test]
    fn patterns_are_anchored_at_the_root() {
        for (pattern, path, expected) in [
            ("src", "src/a/b.rs", true),
            ("./src/", "src/a.rs", true),
            ("src/", "private/src/k.rs", false),
            ("*.md", "docs/a.md", false),
            ("**/*.md", "a.md", true),
            ("src/*", "src/a/b.rs", false),
            ("packages/*/", "packages/a/b.js", true),
            (".", ".hidden/file", true),
            ("app/[id]", "app/[id]/page.tsx", true),
            ("app/[id]/*.tsx", "app/[id]/page.tsx", true),
            ("src/*.{rs,md}", "src/a.md", true),
        ] {
            assert_eq!(globs(&[pattern]).matches(path.as_bytes()), expected, "{pattern} {path}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]
        #[test]
        fn an_exclusion_wins_in_any_order(directory in "[a-c]{1,2}(/[a-c]{1,2}){0,2}", name in "[a-c.\n]{1,3}x") {
            let (path, negated) = (format!("{directory}/{name}"), format!("!{directory}"));
            prop_assert!(globs(&[&directory]).matches(path.as_bytes()));
            prop_assert!(!globs(&[&negated, "**", &path]).matches(path.as_bytes()));
            prop_assert!(!globs(&["**", &path, &negated]).matches(path.as_bytes()));
        }
    }
}
