//! How two sets of globs relate, judged by paths that stand for their patterns. It serves notices
//! and early refusals; what a child may write is enforced path by path.

use super::Globs;

/// Stands for whatever a wildcard matches.
const ANY: &str = "\u{1}";

impl Globs {
    /// Whether some path could match both.
    pub fn overlaps(&self, other: &Self) -> bool {
        /// Past this many patterns, only their own examples are tried.
        const CROSSED: usize = 30;
        let is_shared =
            |path: &String| self.matches(path.as_bytes()) && other.matches(path.as_bytes());
        let all: Vec<_> = self.examples().chain(other.examples()).map(|it| it.1).collect();
        // `src/` and `**/*.rs` meet only at one's directory with the other's file name.
        let few = &all[..all.len().min(CROSSED)];
        let parts = || few.iter().map(|path| path.rsplit_once('/').unwrap_or(("", path)));
        let mut crossed = parts().flat_map(|(directory, _)| {
            parts().map(move |(_, name)| {
                format!("{directory}/{name}").trim_start_matches('/').to_owned()
            })
        });
        all.iter().any(is_shared) || crossed.any(|path| is_shared(&path))
    }

    /// The first pattern that reaches outside `outer`.
    pub fn beyond(&self, outer: &Self) -> Option<&str> {
        let holds = |path: &str| outer.matches(path.as_bytes());
        // A name with no wildcard may be a file's or a directory's.
        let bare = |path: &str| path.strip_suffix(&format!("/{ANY}")).map(str::to_owned);
        let is_inside = |(pattern, path): &(&str, String)| {
            holds(path) || !pattern.contains('*') && bare(path).is_some_and(|it| holds(&it))
        };
        self.examples().find(|it| !is_inside(it)).map(|it| it.0)
    }

    /// Each positive pattern, with a path that it matches.
    fn examples(&self) -> impl Iterator<Item = (&str, String)> {
        let positive = self.patterns().iter().filter(|it| !it.starts_with('!'));
        positive.flat_map(|pattern| {
            alternatives(pattern).into_iter().map(move |it| (pattern.as_str(), example(&it)))
        })
    }
}

/// The patterns that the first pair of braces stands for.
fn alternatives(pattern: &str) -> Vec<String> {
    let group =
        pattern.split_once('{').and_then(|(head, rest)| Some((head, rest.split_once('}')?)));
    group.map_or(vec![pattern.to_owned()], |(head, (choices, tail))| {
        choices.split(',').map(|choice| format!("{head}{choice}{tail}")).collect()
    })
}

fn example(pattern: &str) -> String {
    let parts: Vec<_> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let last = parts.last().copied().unwrap_or_default();
    let is_directory =
        pattern.ends_with('/') || !last.contains('*') && last.rfind('.').is_none_or(|it| it == 0);
    let parts = parts.into_iter().chain(is_directory.then_some("*"));
    let filled = parts.map(|part| part.replace("**", "*/*").replace(['*', '?'], ANY));
    filled.collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn globs(patterns: &str) -> Globs {
        patterns.split_whitespace().map(str::to_owned).collect::<Vec<_>>().try_into().unwrap()
    }

    #[test]
    fn overlap_is_found_without_any_file() {
        for (one, other, expected) in [
            ("src", "src/a.rs", true),
            ("src/", "**/*.rs", true),
            ("*.md", "README.md", true),
            ("src/*.{rs,md}", "src/*.md", true),
            ("**", "Makefile", true),
            ("src/a.rs", "src/b.rs", false),
            ("README.md", "**/*.rs", false),
            ("** !docs", "docs/", false),
            ("src/*.rs", "src/*.md", false),
            ("", "**", false),
        ] {
            assert_eq!(globs(one).overlaps(&globs(other)), expected, "{one} and {other}");
            assert_eq!(globs(other).overlaps(&globs(one)), expected, "{other} and {one}");
        }
    }

    #[test]
    fn a_wider_pattern_is_named() {
        for (inner, outer, expected) in [
            ("src/a.rs src/new/ src/**/*.rs", "src", None),
            ("src", "src/**", None),
            ("Makefile", "*", None),
            ("**", "** !secret", None),
            ("src/a.rs docs", "src", Some("docs")),
            ("src/**", "src/*", Some("src/**")),
            ("src/*", "src/*.rs", Some("src/*")),
            ("{src,docs}/*", "src", Some("{src,docs}/*")),
            ("secret/key", "** !secret", Some("secret/key")),
            (".", "src", Some(".")),
        ] {
            assert_eq!(globs(inner).beyond(&globs(outer)), expected, "{inner} in {outer}");
        }
    }
}
