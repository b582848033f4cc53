//! Writing objects out as files, somewhere other than the parent's tree.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};

use super::{Entry, Index, Kind, Repository};
use crate::os::files;

/// What becomes of a symbolic link where `core.symlinks` is false.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Links {
    Real,
    AsConfigured,
}

impl Repository {
    /// Writes new files under `into`, converted as in the parent's own checkout.
    pub fn write_files<'a>(
        &self,
        entries: impl IntoIterator<Item = (&'a BString, &'a Entry)>,
        links: Links,
        into: &Path,
        scratch: &Path,
    ) -> Result<()> {
        // Attribute files stay out of the index, so that git obeys those in the parent's tree
        // and never one that a child wrote.
        let (attributes, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|(path, it)| {
            files::path_of(path).ends_with(".gitattributes") && it.kind != Kind::Symlink
        });
        fs::create_dir_all(into)?;
        if !others.is_empty() {
            let links = if links == Links::Real { "-c core.symlinks=true " } else { "" };
            let verb = format!("{links}-c checkout.workers=0 checkout-index --all --prefix");
            let index = Index::holding(self, others, scratch)?;
            index.git(&verb).arg(into.join("")).run()?;
        }
        self.write_verbatim(&attributes, into, scratch)
    }

    /// Writes new files under `into`, byte for byte.
    pub fn write_verbatim(
        &self,
        entries: &[(&BString, &Entry)],
        into: &Path,
        scratch: &Path,
    ) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let ids: String = entries.iter().flat_map(|(_, it)| [it.id.as_str(), "\n"]).collect();
        let mut spool = tempfile::tempfile_in(scratch)?;
        let read = self.git("cat-file --buffer --batch=%(objectsize)").input(ids);
        read.into_file(spool.try_clone()?)?;
        spool.rewind()?;
        let mut spool = BufReader::new(spool);
        for (path, entry) in entries {
            let mut size = String::new();
            spool.read_line(&mut size)?;
            let size = size.trim().parse().ok();
            let size =
                size.with_context(|| format!("the repository lacks the content of {path}"))?;
            let file = into.join(files::path_of(path));
            write_one(spool.by_ref().take(size), entry.kind, &file)
                .with_context(|| format!("cannot write {}", path.as_bstr()))?;
            spool.skip_until(b'\n')?;
        }
        Ok(())
    }
}

fn write_one(mut content: impl Read, kind: Kind, file: &Path) -> io::Result<()> {
    file.parent().into_iter().try_for_each(fs::create_dir_all)?;
    if kind == Kind::Symlink {
        let mut target = Vec::new();
        content.read_to_end(&mut target)?;
        return std::os::unix::fs::symlink(files::path_of(&target), file);
    }
    let mode = if kind == Kind::Executable { 0o777 } else { 0o666 };
    let mut file = File::options().write(true).create_new(true).mode(mode).open(file)?;
    io::copy(&mut content, &mut file).map(drop)
}
