//! Noticing a check that ran what the user built earlier, in place of the changed code.
//!
//! Lent and changed files start with an access time of zero, which the first read raises. Where
//! the filesystem keeps no such times, nothing seems read and nothing is reported.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use bstr::BString;

use super::{Workspace, mirror};
use crate::os::files::{self, Stamp};

/// Beside programs, these are run or loaded as they are.
const PRODUCT_EXTENSIONS: [&str; 7] = ["bundle", "cjs", "dylib", "js", "mjs", "node", "so"];

/// A product of the user's last build that was used, and a changed source of it that was not read.
pub struct StaleBuild {
    pub product: BString,
    pub source: BString,
}

impl Workspace {
    /// Makes these files the newest, as they are after a merge, and unread.
    pub fn mark_changed(&self, changed: &[BString]) -> Result<()> {
        for path in changed {
            files::if_present(files::touch_unread(&self.file(path)))?;
        }
        Ok(())
    }

    /// Asked once the checks have run, of the files that were [marked](Self::mark_changed).
    pub fn stale_build(&self, changed: &[BString]) -> Result<Option<StaleBuild>> {
        let lent_at = self.lent_at()?;
        for loan in self.loans()?.iter().filter(|it| it.is_copied) {
            let is_unread_source = |path: &&BString| {
                let (inside, location) = (files::path_of(path), self.file(path));
                inside.starts_with(&loan.project)
                    && loan.made_from.iter().any(|it| inside.extension() == Some(it.as_ref()))
                    && is_built(inside)
                    // One that was deleted cannot have been read.
                    && location.symlink_metadata().ok().is_none_or(|it| it.atime() == 0)
            };
            let Some(source) = changed.iter().find(is_unread_source) else { continue };
            let lent = mirror::survey(&self.tree(), &loan.path.as_str().into(), &|_, _| true)?;
            let was_used = |(path, file): &(BString, Metadata)| {
                is_product(files::path_of(path), file)
                    && file.atime() != 0
                    && Stamp::from(file).changed <= lent_at
            };
            if let Some((product, _)) = lent.into_iter().find(was_used) {
                return Ok(Some(StaleBuild { product, source: source.clone() }));
            }
        }
        Ok(None)
    }
}

fn is_product(path: &Path, file: &Metadata) -> bool {
    let extension = path.extension().and_then(|it| it.to_str());
    let is_program = file.mode() & 0o100 != 0 && extension.is_none();
    file.is_file() && (is_program || extension.is_some_and(|it| PRODUCT_EXTENSIONS.contains(&it)))
}

/// Files such as `.eslintrc.js`, `vite.config.ts` and `a.test.ts` go into no build.
fn is_built(source: &Path) -> bool {
    let name = source.file_name().unwrap_or_default().to_string_lossy();
    !name.starts_with('.')
        && ![".config.", ".test.", ".spec.", ".d."].iter().any(|it| name.contains(it))
}
