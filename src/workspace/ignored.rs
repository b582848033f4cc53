//! Git's ignore rules, applied to a child's tree without running git in it.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use bstr::{BStr, BString, ByteSlice};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::git::{self, Listing, Repository};
use crate::os::files;

/// Directories that tools fill. When git ignores one, what appears in it is not the child's work.
const GENERATED: &str = "target node_modules bower_components vendor build _build dist out bin \
    obj deps coverage htmlcov venv env .venv .tox .nox .eggs .cache .gradle .next .nuxt .turbo \
    .svelte-kit .parcel-cache .yarn .pnpm-store .build .dart_tool .stack-work .terraform \
    .hypothesis .zig-cache zig-out Pods";

pub fn is_generated(name: &[u8]) -> bool {
    GENERATED.split(' ').any(|it| it.as_bytes() == name) || name.ends_with(b".egg-info")
}

pub(super) struct IgnoreRules<'a> {
    tree: &'a Path,
    repository: &'a Repository,
    hidden: &'a Listing,
    by_directory: HashMap<BString, Gitignore>,
    general: Option<Gitignore>,
}

impl<'a> IgnoreRules<'a> {
    pub fn new(tree: &'a Path, repository: &'a Repository, hidden: &'a Listing) -> Self {
        Self { tree, repository, hidden, by_directory: HashMap::new(), general: None }
    }

    pub fn ignores(&mut self, path: &[u8], is_directory: bool) -> Result<bool> {
        for directory in git::ancestors(path) {
            if self.matches(directory, true)? {
                return Ok(true);
            }
        }
        self.matches(path, is_directory)
    }

    /// The nearest rule that matches decides.
    fn matches(&mut self, path: &[u8], is_directory: bool) -> Result<bool> {
        let starts = memchr::memrchr_iter(b'/', path).map(|slash| slash + 1).chain([0]);
        for (directory, rest) in starts.map(|start| path.split_at(start)) {
            let rule = self.of(directory.as_bstr())?.matched(files::path_of(rest), is_directory);
            if !rule.is_none() {
                return Ok(rule.is_ignore());
            }
        }
        if self.general.is_none() {
            let texts =
                self.repository.exclude_files()?.map(|it| std::fs::read(it).unwrap_or_default());
            self.general = Some(parse(&texts.join(&b'\n'))?);
        }
        let rule = self.general.as_ref().map(|it| it.matched(files::path_of(path), is_directory));
        Ok(rule.is_some_and(|rule| rule.is_ignore()))
    }

    fn of(&mut self, directory: &BStr) -> Result<&Gitignore> {
        if !self.by_directory.contains_key(directory) {
            let path = BString::from([directory.as_bytes(), b".gitignore"].concat());
            let mut text = Vec::new();
            if let Some(entry) = self.hidden.get(&path) {
                text = self.repository.blob(&entry.id)?;
            } else if let Ok(file) = files::open_beneath(self.tree, files::path_of(&path)) {
                file.take(1 << 20).read_to_end(&mut text)?;
            }
            self.by_directory.insert(directory.to_owned(), parse(&text)?);
        }
        Ok(&self.by_directory[directory])
    }
}

fn parse(text: &[u8]) -> Result<Gitignore> {
    let mut builder = GitignoreBuilder::new(".");
    for line in encoding_rs::UTF_8.decode_with_bom_removal(text).0.lines() {
        // Git too skips a line that it cannot read.
        let _ = builder.add_line(None, line);
    }
    Ok(builder.build()?)
}
