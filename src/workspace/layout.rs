//! Where a worktree and its temporary directory go when nothing can be mounted.
//!
//! The worktree keeps the checkout's whole path, below a private root. So its directory has the
//! same name, and a link in that root can stand for `../lib` or for `../../.yarn`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Workspace;
use crate::os::{self, files};

/// The private root's name in the workspace.
pub(super) const ROOT: &str = "at";

/// The path of a socket may be only about 100 bytes, of which a test's own directories take most.
const LONGEST_TEMPORARY_PARENT: usize = 16;

impl Workspace {
    /// Stands for `/` in the worktree's path.
    pub fn private_root(&self) -> PathBuf {
        self.0.join(ROOT)
    }

    /// Gives a new workspace's tree the path `checkout` below the private root.
    pub(super) fn nest_tree(&self, checkout: &Path) -> Result<()> {
        let nested = Path::new(ROOT).join(checkout.strip_prefix("/")?);
        fs::create_dir_all(self.0.join(&nested))?;
        Ok(symlink(nested, self.0.join("tree"))?)
    }

    /// Makes `places` outside the checkout reachable from the worktree by relative paths, in place
    /// of any that were before. Each is a path, and what it is to lead to.
    pub fn surround(&self, checkout: &Path, mut places: Vec<(PathBuf, PathBuf)>) -> Result<()> {
        let (root, tree) = (self.private_root(), self.tree());
        for directory in tree.ancestors().skip(1).take_while(|it| it.starts_with(&root)) {
            for earlier in files::children(directory).filter(|it| !tree.starts_with(it)) {
                files::remove_any(&earlier)?;
            }
        }
        // An outer place comes first, and then stands for those inside it.
        places.sort_by(|one, other| other.cmp(one));
        while let Some((place, target)) = places.pop() {
            let link = root.join(place.strip_prefix("/")?);
            if checkout.starts_with(&place) && place != checkout {
                places.extend(files::children(&place).map(|it| (it.clone(), it)));
            } else if !place.starts_with(checkout) && !link.ancestors().any(Path::is_symlink) {
                fs::create_dir_all(link.parent().unwrap_or(&root))?;
                symlink(target, link)?;
            }
        }
        Ok(())
    }

    /// Makes the temporary directory, at a short path if there is room for one.
    pub(super) fn create_short_tmp(&self) -> Result<()> {
        let stated = os::variable("TMPDIR").filter(|it| it.len() <= LONGEST_TEMPORARY_PARENT);
        let parent = Path::new(stated.as_deref().unwrap_or("/tmp")).canonicalize();
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        match parent.and_then(|it| {
            tempfile::Builder::new().prefix("os-").permissions(private).tempdir_in(it)
        }) {
            Ok(directory) => Ok(symlink(directory.keep(), self.0.join("tmp"))?),
            Err(_) => files::create_private_dir(&self.0.join("tmp")),
        }
    }

    /// Removes the temporary directory, which may lie outside the workspace.
    pub fn remove_tmp(&self) -> std::io::Result<()> {
        files::remove_tree(&self.tmp())
    }
}
