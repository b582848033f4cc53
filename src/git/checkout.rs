//! Writing objects out as files, somewhere other than the parent's tree.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use rayon::prelude::*;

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
            // Git deals out equal numbers of files, which are unequal work.
            let workers = (rayon::current_num_threads() * 3).min(24);
            let verb =
                format!("{links}-c checkout.workers={workers} checkout-index --all --prefix");
            let (index, made) = rayon::join(
                || Index::holding(self, others.iter().copied(), scratch),
                || make_directories(others.iter().map(|it| it.0), into),
            );
            let index = made.map_err(Into::into).and(index)?;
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

/// Git writes files in parallel, but makes their directories one by one. Only an empty tree is sure
/// to hold no link that would lead elsewhere.
fn make_directories<'a>(paths: impl Iterator<Item = &'a BString>, into: &Path) -> io::Result<()> {
    if files::children(into).next().is_some() {
        return Ok(());
    }
    let is_plain = |name: &OsStr| name != ".." && !name.eq_ignore_ascii_case(".git");
    let mut directories: Vec<_> = paths.filter_map(|it| files::path_of(it).parent()).collect();
    directories.dedup();
    directories.retain(|it| it.is_relative() && it.iter().all(is_plain));
    directories.par_iter().try_for_each(|it| fs::create_dir_all(into.join(it)))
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
