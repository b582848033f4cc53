//! Finding a working tree, and its refs and settings.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::command::Git;
use super::{Oid, fields};
use crate::os::files;
use crate::refusal::{Code, Refusal};

/// One working tree of a repository.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repository {
    pub root: PathBuf,
    pub git_dir: PathBuf,
    /// Shared by all linked worktrees, so it identifies the repository.
    pub common_dir: PathBuf,
    pub(super) object_format: String,
}

impl Repository {
    pub fn discover(directory: &Path) -> Result<Self> {
        let query = "rev-parse --path-format=absolute --show-toplevel --git-dir --git-common-dir \
                     --show-object-format";
        let output = Git::new(directory, query).output()?;
        let lines: Vec<_> = output.stdout.lines().collect();
        let (true, [root, git_dir, common_dir, format]) = (output.status.success(), &lines[..])
        else {
            let cause = output.stderr.trim().to_str_lossy();
            bail!(
                Refusal::new(
                    Code::NotARepository,
                    format!("{} is not in a git working tree ({cause})", directory.display()),
                    "Run `git init` there, or name a repository in `repo`",
                )
                .set("repo", "<path of a git repository>")
            );
        };
        let real = |path| files::path_of(path).canonicalize();
        Ok(Self {
            root: real(root)?,
            git_dir: real(git_dir)?,
            common_dir: real(common_dir)?,
            object_format: format.to_str_lossy().into_owned(),
        })
    }

    pub(super) fn git(&self, verb: &str) -> Git {
        Git::new(&self.root, verb).env("GIT_DIR", &self.git_dir).env("GIT_WORK_TREE", &self.root)
    }

    pub fn has_linked_worktrees(&self) -> bool {
        files::children(&self.common_dir.join("worktrees")).next().is_some()
    }

    /// The roots of all of the repository's working trees.
    pub fn worktrees(&self) -> Result<Vec<PathBuf>> {
        if !self.has_linked_worktrees() {
            return Ok(vec![self.root.clone()]);
        }
        let output = self.git("worktree list --porcelain -z").run()?;
        let roots = fields(&output).filter_map(|field| field.strip_prefix(b"worktree "));
        Ok(roots.map(|root| files::path_of(root).to_owned()).collect())
    }

    pub fn find_commit(&self, revision: &str) -> Result<Option<Oid>> {
        let query = self.git("rev-parse --verify --quiet --end-of-options");
        query.with_replacements().arg(format!("{revision}^{{commit}}")).optional_oid()
    }

    pub fn tree_of(&self, commit: &Oid) -> Result<Oid> {
        self.git("rev-parse --verify").arg(format!("{commit}^{{tree}}")).oid()
    }

    pub fn merge_base(&self, one: &Oid, other: &Oid) -> Result<Option<Oid>> {
        self.git("merge-base")
            .with_replacements()
            .args([one.as_str(), other.as_str()])
            .optional_oid()
    }

    /// Local and remote branches, the most recently changed first.
    pub fn branches(&self) -> Result<Vec<String>> {
        let query = "for-each-ref --sort=-committerdate --count=200 --format=%(refname:short) \
                     refs/heads refs/remotes";
        Ok(self.git(query).run()?.to_str_lossy().lines().map(str::to_owned).collect())
    }

    /// Keeps `commit` from garbage collection, as `refs/offshoot/<name>`.
    pub fn keep(&self, name: &str, commit: &Oid) -> Result<()> {
        let name = format!("refs/offshoot/{name}");
        self.git("update-ref").arg(name).arg(commit.as_str()).run().map(drop)
    }

    /// Like [`keep`](Self::keep), but the ref and its objects outlast a power loss. The caller
    /// must be the only one who writes this ref.
    pub fn keep_durably(&self, name: &str, commit: &Oid) -> Result<()> {
        self.sync_objects(commit)?;
        let name = format!("refs/offshoot/{name}");
        let update =
            || self.git("-c core.fsync=reference update-ref").arg(&name).arg(commit.as_str()).run();
        let file = self.common_dir.join(&name);
        update().or_else(|error| {
            // A git that was killed leaves its lock.
            std::fs::remove_file(file.with_extension("lock")).map_err(|_| error)?;
            update()
        })?;
        Ok(files::sync_beneath(&self.common_dir, [file, self.common_dir.join("reftable")])?)
    }

    /// Deletes every ref under `refs/offshoot/<prefix>/`, even if this working tree has gone.
    pub fn forget(&self, prefix: &str) -> Result<()> {
        let git = |verb| Git::new(&self.common_dir, verb).env("GIT_DIR", &self.common_dir);
        let list = git("for-each-ref").arg("--format=delete %(refname)");
        let orders = list.arg(format!("refs/offshoot/{prefix}/")).run()?;
        git("update-ref --stdin").input(orders).run().map(drop)
    }

    /// A setting's value, with `~` expanded.
    pub fn setting(&self, name: &str) -> Result<Option<String>> {
        let output = self.git("config --type=path --get").arg(name).output()?;
        Ok(output.status.success().then(|| output.stdout.trim_end().to_str_lossy().into_owned()))
    }

    /// The files of ignore rules that apply beside the tree's own, weakest first.
    pub fn exclude_files(&self) -> Result<[PathBuf; 2]> {
        let settings = crate::os::variable("XDG_CONFIG_HOME")
            .map_or_else(|| files::user_home().join(".config"), PathBuf::from);
        let global = self.setting("core.excludesFile")?;
        let global = global.map_or_else(|| settings.join("git/ignore"), |it| self.root.join(it));
        Ok([global, self.common_dir.join("info/exclude")])
    }
}
