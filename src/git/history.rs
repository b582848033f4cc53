//! Giving a child the project's history.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::command::Git;
use super::{Oid, Repository};
use crate::os::files;

impl Repository {
    /// Makes `snapshot` and its ancestors the branch of the private repository at `private`, which
    /// holds the same tree. Other branches and the stash stay behind.
    pub fn share_history(&self, snapshot: &Oid, private: &Path) -> Result<()> {
        let pack = tempfile::NamedTempFile::new_in(private)?;
        let objects = self
            .git("pack-objects --quiet --revs --stdout --delta-base-offset --missing=allow-any");
        objects.input(format!("{snapshot}\n")).into_file(pack.as_file().try_clone()?)?;
        let place = private.join(format!("objects/pack/pack-{snapshot}.pack"));
        pack.persist(&place)?;
        Git::new(private, "index-pack").env("GIT_DIR", private).arg(place).run()?;
        files::if_present(fs::copy(self.common_dir.join("shallow"), private.join("shallow")))?;
        Ok(fs::write(private.join("refs/heads/main"), format!("{snapshot}\n"))?)
    }
}
