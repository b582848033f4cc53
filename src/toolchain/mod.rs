//! What Offshoot knows of compilers, package managers and version managers. All of it is data, in
//! `table.toml`: to support another tool, add a row there and a test.

pub mod credentials;
pub mod manifests;
pub mod python;
pub mod settings;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::os::{self, files};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Toolchain {
    /// The names of the files that mark a directory as one of its projects.
    pub manifests: Vec<String>,
    /// Its manifests only say how to build, so an edit of one changes no installed dependency.
    pub only_builds: bool,
    /// In a JSON or TOML manifest, the keys that decide what is installed, at any depth. `*` stands
    /// for anything. Without them, all of it does.
    pub dependency_keys: Vec<String>,
    /// The names of the files that pin dependencies. They are lent where git ignores them.
    pub locks: Vec<String>,
    /// Where its dependencies always go. Without one of these, they are not installed.
    pub installs_into: Vec<String>,
    /// The hosts that it downloads from by default.
    pub registries: Vec<String>,
    /// How a project's tests are usually run, the likeliest first.
    pub tests: Vec<TestCommand>,
    /// The git-ignored paths that a build needs.
    pub ignored: Vec<IgnoredRule>,
    /// The files among those which hold the project's absolute path, as globs for a path's end.
    pub repoint: Vec<String>,
    pub rewrite: Vec<Rewrite>,
    /// The names of harmless files that it looks for in the directories above a project.
    pub above: Vec<String>,

    /// The user's variables that are passed on. `*` stands for anything.
    pub variables: Vec<String>,
    /// Variables of options, which are passed on unless they name a file that cannot be read.
    pub options: Vec<String>,
    /// Variables that are passed on, and whose paths are made readable.
    pub locations: Vec<String>,
    /// The project's files in which it is given variables of its own.
    pub variable_files: Vec<String>,
    /// Variables to set. `{home}` and `{tmp}` are the sandbox's, and `{old}` is the value so far.
    pub set: BTreeMap<String, String>,
    /// The same, where the sandbox has no mounts.
    pub set_unmounted: BTreeMap<String, String>,
    /// The same, where nothing can be downloaded and a Python environment was lent.
    pub set_offline: BTreeMap<String, String>,

    /// Installed versions of tools, which are only read.
    pub installations: Vec<Place>,
    pub prefixes: Vec<Prefix>,
    pub stores: Vec<Store>,
    pub environments: Vec<Environments>,
    /// Directories of environments that the user named, beside `envs` in an installation.
    pub named_environments: Vec<Place>,
    pub settings: Vec<settings::SettingsFile>,
    /// Settings that it also looks for in each directory above a project.
    pub settings_above: Vec<settings::SettingsFile>,
    pub trust: Option<Trust>,

    /// Patterns of the lines with which it passes on a failure, and adds nothing of its own.
    pub epilogue: Vec<String>,
    /// Patterns of the lines with which it gives up on a package that it could not download.
    pub failed_download: Vec<String>,
}

/// A command that applies where `file` exists.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestCommand {
    pub file: String,
    /// A pattern that the file must match.
    pub holding: Option<String>,
    /// Another file that must exist.
    pub beside: Option<String>,
    pub run: String,
    /// The command that installs the dependencies.
    pub setup: Option<String>,
}

/// Recognises a git-ignored path. By default it must stand beside one of the row's manifests.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IgnoredRule {
    /// A glob for the path, from the manifest's directory.
    pub name: String,
    pub is: Kind,
    /// Something that the directory must hold.
    pub mark: Option<String>,
    /// It needs no manifest.
    #[serde(default)]
    pub anywhere: bool,
    /// It may stand at any depth below the manifest.
    #[serde(default)]
    pub within: bool,
    /// The manifest must not be the repository's topmost.
    #[serde(default)]
    pub below_root: bool,
    /// The manifest must offer a file in it to other packages.
    #[serde(default)]
    pub if_exported: bool,
    /// Entries of the directory that are left out.
    #[serde(default)]
    pub skip: Vec<String>,
    /// For a build: the extensions of the sources whose edits make it stale.
    #[serde(default)]
    pub made_from: Vec<String>,
}

/// What an ignored path is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Installed packages.
    Dependencies,
    /// Cargo's directory, of which only what was built from dependencies is reused.
    CargoTarget,
    /// What was built from the project's own code, and the configuration of that build.
    Build,
    /// Source code that a tool wrote.
    Generated,
    /// A file that chooses versions, such as a lock file. A person may have written it.
    Pin,
    /// What a tool keeps for itself, and no source is compared with.
    Metadata,
    /// Nothing that a rule knows: the caller or the user named it.
    #[default]
    Named,
}

/// An edit that a lent file needs in every sandbox.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rewrite {
    /// The end of its path.
    pub file: String,
    pub pattern: String,
    pub with: String,
}

/// Something in the user's home directory.
#[derive(Deserialize)]
pub struct Place {
    /// Its usual path from there, which is also its path in the sandbox's home.
    pub at: String,
    /// Where else it may be, each as `$VARIABLE`, `$VARIABLE/path` or `~/path`.
    #[serde(default)]
    pub from: Vec<String>,
}

/// What belongs to an installation, beside the directory of its programs.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prefix {
    /// What the installation must hold for this to apply.
    pub mark: Option<String>,
    pub parts: Vec<String>,
    /// Files within those in which users keep their keys.
    #[serde(default)]
    pub secrets: Vec<String>,
}

/// Downloaded packages, or a cache. With overlays it is writable, and the writes are thrown away.
#[derive(Deserialize)]
pub struct Store {
    #[serde(flatten)]
    pub place: Place,
    /// Without overlays: how many levels of its directories are made anew, so that the tool can
    /// write there. Files above the last level are copied; the rest is linked, and read-only.
    #[serde(default)]
    pub depth: u32,
    /// Whether new packages can be added at that depth.
    #[serde(default)]
    pub grows: bool,
    /// The tool writes there only to add packages.
    #[serde(default)]
    pub works_read_only: bool,
    /// It is of no use without overlays.
    #[serde(default)]
    pub needs_writing: bool,
    /// It may hold the project's own code, so a child that sees only a part does not get it.
    #[serde(default)]
    pub own_code: bool,
    /// A file beside all such code. That child then gets the rest.
    pub own_code_mark: Option<String>,
}

/// A directory of Python environments, each named by a hash of its project's path.
#[derive(Deserialize)]
pub struct Environments {
    #[serde(flatten)]
    pub place: Place,
    /// The project's file whose path is hashed, in place of its directory's.
    pub key: Option<String>,
}

/// Links to the directories whose settings the user trusts, and the variable that can list them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trust {
    pub records: Place,
    pub variable: String,
}

/// Every row, in the table's order.
pub fn all() -> impl Iterator<Item = &'static Toolchain> + Clone {
    /// A map would sort the rows by name.
    struct Rows(Vec<Toolchain>);
    impl<'de> Deserialize<'de> for Rows {
        fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            let mut rows: Vec<_> = BTreeMap::<toml::Spanned<String>, Toolchain>::deserialize(from)?
                .into_iter()
                .collect();
            rows.sort_by_key(|(name, _)| name.span().start);
            Ok(Self(rows.into_iter().map(|(_, row)| row).collect()))
        }
    }
    static TABLE: LazyLock<Rows> =
        LazyLock::new(|| toml::from_str(include_str!("table.toml")).expect("the table is valid"));
    TABLE.0.iter()
}

/// Whether a file of this name is some toolchain's manifest or lock file.
pub fn describes_project(name: &[u8]) -> bool {
    static NAMES: LazyLock<GlobSet> = LazyLock::new(|| {
        glob_set(all().flat_map(|it| it.manifests.iter().chain(&it.locks)).cloned())
    });
    NAMES.is_match(files::path_of(name))
}

/// Whether an edit of a file of this name may change what has to be installed.
pub fn declares_dependencies(name: &str) -> bool {
    all().any(|row| {
        !row.only_builds && row.is_manifest(name) || row.locks.iter().any(|it| it == name)
    })
}

/// The variables that a server needs in order to find the user's tools.
pub fn variable_names() -> impl Iterator<Item = &'static str> {
    all().flat_map(|row| {
        let places = (row.installations.iter())
            .chain(row.stores.iter().map(|it| &it.place))
            .chain(row.environments.iter().map(|it| &it.place))
            .chain(row.settings.iter().map(|it| &it.place));
        let moving = places.flat_map(|it| &it.from).filter_map(|it| it.strip_prefix('$'));
        let passed = row.variables.iter().chain(&row.options).chain(&row.locations);
        (passed.map(String::as_str).filter(|it| !it.contains('*')))
            .chain(moving.map(|it| it.split_once('/').map_or(it, |(name, _)| name)))
            .chain(XDG.map(|(_, variable)| variable))
    })
}

/// Compiles the table's globs.
pub fn glob_set(patterns: impl Iterator<Item = String>) -> GlobSet {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
        set.add(glob.expect("the table's globs are valid"));
    }
    set.build().expect("the table's globs are valid")
}

pub fn matches_any(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|it| it == name || it.contains('*') && WildMatch::new(it).matches(name))
}

impl Toolchain {
    pub fn is_manifest(&self, name: &str) -> bool {
        matches_any(&self.manifests, name)
    }

    /// Whether one of the files at `paths` shows that a project uses it.
    pub fn is_used_by(&self, paths: &[PathBuf]) -> bool {
        let mut names = paths.iter().filter_map(|it| it.file_name()?.to_str());
        names.any(|name| self.is_manifest(name) || matches_any(&self.locks, name))
            || self.manifests.is_empty() && self.locks.is_empty()
    }
}

/// The directories that the XDG variables move.
const XDG: [(&str, &str); 4] = [
    (".cache", "XDG_CACHE_HOME"),
    (".config", "XDG_CONFIG_HOME"),
    (".local/share", "XDG_DATA_HOME"),
    (".local/state", "XDG_STATE_HOME"),
];

impl Place {
    /// Where the user has it, if anywhere.
    pub fn locate(&self) -> Option<PathBuf> {
        let stated = self.from.iter().filter_map(|it| match it.strip_prefix('$') {
            None => Some(files::expand_home(it.as_ref())),
            Some(rest) => {
                let (name, below) = rest.split_once('/').unwrap_or((rest, ""));
                // GOPATH may be a list, of which Go writes to the first.
                let base = std::env::split_paths(&os::variable(name)?).next()?;
                Some(base.join(below).components().collect())
            }
        });
        let moved = XDG.iter().filter_map(|(usual, variable)| {
            let below = Path::new(&self.at).strip_prefix(usual).ok()?;
            Some(PathBuf::from(os::variable(variable)?).join(below))
        });
        let usual = files::user_home().join(&self.at);
        stated.chain(moved).chain([usual]).find(|it| it.is_absolute() && it.exists())
    }

    /// The variable that names this very place.
    pub fn variable(&self) -> Option<&str> {
        self.from.iter().filter_map(|it| it.strip_prefix('$')).find(|it| !it.contains('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_in_the_table_compiles() {
        for row in all() {
            glob_set(row.ignored.iter().map(|it| &it.name).chain(&row.repoint).cloned());
            let of_tests = row.tests.iter().flat_map(|it| &it.holding);
            let of_rewrites = row.rewrite.iter().map(|it| &it.pattern);
            for pattern in
                of_tests.chain(of_rewrites).chain(&row.epilogue).chain(&row.failed_download)
            {
                regex::Regex::new(pattern).unwrap();
            }
        }
        assert!(describes_project(b"requirements-dev.txt") && !describes_project(b"notes.txt"));
    }

    #[test]
    fn no_variable_that_is_passed_on_is_named_like_a_credential() {
        let risky: Vec<_> = variable_names().filter(|it| credentials::is_named(it)).collect();
        assert_eq!(risky, [""; 0]);
    }

    #[test]
    fn only_a_manifest_that_lists_dependencies_declares_them() {
        let names = ["package.json", "uv.lock", "a.gemspec", "Makefile", "main.rs"];
        assert_eq!(names.map(declares_dependencies), [true, true, true, false, false]);
    }
}
