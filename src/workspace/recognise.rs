//! Which git-ignored paths a build needs. Only what is recognised is lent unasked, since any other
//! ignored file may be as secret as `.env`.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use globset::GlobSet;
use regex::bytes::Regex;
use serde_json::Value;

use super::PROTECTED;
use super::ignored::is_generated;
use crate::os::files;
use crate::text::ascii_pattern;
use crate::toolchain::{self, IgnoredRule, Kind, Toolchain, credentials};

/// How much of an unknown ignored directory is searched. It may be a data set of any size.
const MOST_ENTRIES_SEARCHED: usize = 2000;
/// In a directory of build output only configured builds are looked for, as in `out/build/debug`.
const BUILD_DEPTH: usize = 2;
const HEADER_BYTES: u64 = 2048;
/// A larger file is not searched for credentials, and so is not lent.
const MAX_TEXT_BYTES: u64 = 32 << 20;

const SOURCE_EXTENSIONS: [&str; 27] = [
    "c", "cc", "cjs", "cpp", "cs", "dart", "ex", "go", "h", "hpp", "inc", "java", "js", "jsx",
    "kt", "lua", "mjs", "mts", "php", "py", "pyi", "rb", "rs", "scala", "swift", "ts", "tsx",
];

const SECRET_WORDS: [&str; 5] = ["credential", "credentials", "env", "secret", "secrets"];
/// Tools generate files with these names too, from the user's secrets.
const PRIVATE_WORDS: [&str; 7] =
    ["config", "environment", "key", "keys", "local", "private", "settings"];

pub(super) struct Recognised {
    pub path: PathBuf,
    pub kind: Kind,
    pub rule: Option<&'static IgnoredRule>,
    /// The directory of the project that it belongs to.
    pub project: PathBuf,
}

/// `ignored` are the topmost ignored paths in the tree at `root`, and `manifests` its project files.
pub(super) fn recognise(root: &Path, ignored: &[String], manifests: &[PathBuf]) -> Vec<Recognised> {
    let (tree, mut found) = (Tree { root, manifests }, Vec::<Recognised>::new());
    let mut topmost: Vec<_> = ignored.iter().map(Path::new).collect();
    topmost.sort();
    topmost.dedup_by(|inner, outer| inner.starts_with(outer));
    for top in topmost.into_iter().filter(|it| !it.ends_with("__pycache__")) {
        let (mut pending, mut room) = (VecDeque::from([top.to_owned()]), MOST_ENTRIES_SEARCHED);
        while let Some(path) = pending.pop_front() {
            if let Some(recognised) = tree.recognise(&path, top) {
                found.push(recognised);
            } else if tree.may_hold_more(&path, top) {
                let names = files::children(&root.join(&path)).take(room);
                let before = pending.len();
                pending.extend(names.filter_map(|it| Some(path.join(it.file_name()?))));
                room -= pending.len() - before;
            }
        }
    }
    found
}

/// Every rule with its row, and their globs in the same order.
static RULES: LazyLock<(Vec<(&Toolchain, &IgnoredRule)>, GlobSet)> = LazyLock::new(|| {
    let rules: Vec<_> =
        toolchain::all().flat_map(|row| row.ignored.iter().map(move |rule| (row, rule))).collect();
    let globs = toolchain::glob_set(rules.iter().map(|(_, rule)| rule.name.clone()));
    (rules, globs)
});

struct Tree<'a> {
    root: &'a Path,
    manifests: &'a [PathBuf],
}

impl Tree<'_> {
    /// `top` is the ignored path that is or holds `path`.
    fn recognise(&self, path: &Path, top: &Path) -> Option<Recognised> {
        let found = |kind, rule, project: &Path| {
            Some(Recognised { path: path.to_owned(), kind, rule, project: project.to_owned() })
        };
        let location = self.root.join(path);
        let (rules, globs) = &*RULES;
        for base in path.ancestors().skip(1) {
            let matching = globs.matches(path.strip_prefix(base).ok()?).into_iter();
            for (row, rule) in matching.map(|position| rules[position]) {
                if self.fits(row, rule, path, base) {
                    let is_safe =
                        rule.is != Kind::Pin || is_without(&location, credentials::are_in);
                    let project = if rule.anywhere { Path::new("") } else { base };
                    return found(rule.is, Some(rule), project).filter(|_| is_safe);
                }
            }
        }
        let (name, directory) = (path.file_name()?.to_str()?, path.parent()?);
        if path == top && toolchain::all().any(|row| row.locks.iter().any(|it| it == name)) {
            let is_safe = is_without(&location, credentials::login_is_in);
            return found(Kind::Pin, None, directory).filter(|_| is_safe);
        }
        let is_generated = !is_build_output(top) && is_generated_source(path, || header(&location));
        found(Kind::Generated, None, directory)
            .filter(|_| is_generated && is_without(&location, credentials::are_in))
    }

    fn fits(&self, row: &Toolchain, rule: &IgnoredRule, path: &Path, base: &Path) -> bool {
        let is_for_base = |manifest: &&PathBuf| {
            let name = manifest.file_name().unwrap_or_default().to_string_lossy();
            let directory = manifest.parent().unwrap_or(manifest);
            (directory == base || rule.within && base.starts_with(directory))
                && row.is_manifest(&name)
        };
        let has_manifest = || {
            let mut own = self.manifests.iter().filter(is_for_base);
            own.any(|it| {
                !rule.if_exported || self.exports(it, path.strip_prefix(base).unwrap_or(path))
            })
        };
        rule.mark.as_ref().is_none_or(|mark| self.root.join(path).join(mark).exists())
            && !(rule.below_root && base == Path::new(""))
            && (rule.anywhere || has_manifest())
    }

    /// Whether a `package.json` leads other packages into `directory`.
    fn exports(&self, manifest: &Path, directory: &Path) -> bool {
        fn leads_into(value: &Value, directory: &Path) -> bool {
            match value {
                Value::String(it) => Path::new(it.trim_start_matches("./")).starts_with(directory),
                Value::Array(items) => items.iter().any(|it| leads_into(it, directory)),
                Value::Object(fields) => fields.values().any(|it| leads_into(it, directory)),
                _ => false,
            }
        }
        // A manifest that cannot be read offers nothing.
        let package = crate::settings::read_json(&self.root.join(manifest)).unwrap_or_default();
        let fields = ["main", "module", "exports", "types", "typings", "bin", "files"];
        fields.iter().any(|field| leads_into(&package[field], directory))
    }

    fn may_hold_more(&self, path: &Path, top: &Path) -> bool {
        let location = self.root.join(path);
        let depth = path.iter().count() - top.iter().count();
        location.symlink_metadata().is_ok_and(|it| it.is_dir())
            && (depth < BUILD_DEPTH || !is_build_output(top))
            && !PROTECTED.iter().any(|it| path.ends_with(it))
            // Another repository, or a cache that says by itself that it is one.
            && ![".git", "CACHEDIR.TAG"].iter().any(|it| location.join(it).exists())
    }
}

fn is_build_output(path: &Path) -> bool {
    path.file_name().is_some_and(|name| is_generated(name.as_encoded_bytes()))
}

fn header(file: &Path) -> Vec<u8> {
    read(file, HEADER_BYTES).unwrap_or_default()
}

/// The start of a regular file. A link could lead anywhere.
fn read(file: &Path, limit: u64) -> Option<Vec<u8>> {
    file.symlink_metadata().ok().filter(|it| it.is_file())?;
    let mut bytes = Vec::new();
    File::open(file).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn is_without(file: &Path, finds: fn(&str) -> bool) -> bool {
    let whole = read(file, MAX_TEXT_BYTES).filter(|it| (it.len() as u64) < MAX_TEXT_BYTES);
    whole.is_some_and(|it| !finds(&String::from_utf8_lossy(&it)))
}

/// Whether a source file says by its name or its `header` that a tool wrote it.
fn is_generated_source(path: &Path, header: impl FnOnce() -> Vec<u8>) -> bool {
    static BY_NAME: LazyLock<Regex> = LazyLock::new(|| {
        ascii_pattern(
            r"(^|/)(_*generated_*/|_version\.py$)|[._](generated|gen|g|pb|pb2|pb2_grpc)(\.d)?\.\w+$",
        )
    });
    static BY_HEADER: LazyLock<Regex> = LazyLock::new(|| {
        ascii_pattern(
            r"(?i)@generated|auto(matically)?[- ]?generated|generated (automatically|file|code)|(code|file)( is| was)? generated|(?s:generated.{0,400}(do not|don't) (edit|modify|change))",
        )
    });
    is_source(path)
        && !has_word(path, &SECRET_WORDS)
        && !has_word(path, &PRIVATE_WORDS)
        && (BY_NAME.is_match(path.as_os_str().as_encoded_bytes()) || BY_HEADER.is_match(&header()))
}

/// Whether a file in a build is named like a copy of the user's secrets, and not like their code.
pub(super) fn may_be_copied_secret(name: &Path) -> bool {
    has_word(name, &SECRET_WORDS) && !is_source(name)
}

fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|it| SOURCE_EXTENSIONS.iter().any(|known| it == *known))
}

fn has_word(path: &Path, words: &[&str]) -> bool {
    let text = path.to_string_lossy().to_lowercase();
    text.split(|it: char| !it.is_alphanumeric()).any(|word| words.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_source_says_so_and_is_not_a_file_of_settings() {
        for (path, header, expected) in [
            ("src/p/_version.py", "version = '1'", true),
            ("api/user_pb2.py", "", true),
            ("src/__generated__/types.ts", "", true),
            ("x/mock.go", "// Code generated by MockGen. DO NOT EDIT.", true),
            ("x/scratch.py", "print('mine')", false),
            ("local_settings.py", "Generated by 'django-admin startproject'", false),
            ("db.php", "// generated by the installer", false),
            ("lib/env.g.dart", "// GENERATED CODE", false),
            ("dump.sql", "-- generated by pg_dump", false),
        ] {
            assert_eq!(is_generated_source(path.as_ref(), || header.into()), expected, "{path}");
        }
    }
}
