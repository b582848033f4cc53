//! A child's own repository: its files as one commit, and nothing else of the parent's.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;

use super::command::Git;
use super::index::index_info;
use super::{Kind, Listing, Repository, nul_terminated, quoted};

pub fn create_private_repository(parent: &Repository, files: &Listing, at: &Path) -> Result<()> {
    for directory in ["objects/pack", "refs/heads", "info", "hooks"] {
        fs::create_dir_all(at.join(directory))?;
    }
    let format = match parent.object_format.as_str() {
        "sha1" => "repositoryformatversion = 0".to_owned(),
        other => format!("repositoryformatversion = 1\n[extensions]\n\tobjectformat = {other}"),
    };
    let line_endings = parent.setting("core.autocrlf")?.unwrap_or_else(|| "false".into());
    let config = format!(
        "[core]\n\tautocrlf = {line_endings:?}\n\t{format}\n\
         [user]\n\tname = Offshoot child\n\temail = child@localhost\n[gc]\n\tauto = 0\n"
    );
    fs::write(at.join("config"), config)?;
    fs::write(at.join("HEAD"), "ref: refs/heads/main\n")?;

    // The parent's objects are borrowed by these commands alone, to pack the ones that are needed.
    let borrowed = quoted(parent.common_dir.join("objects").as_os_str().as_bytes());
    let git = |verb| {
        Git::new(at, verb).env("GIT_DIR", at).env("GIT_ALTERNATE_OBJECT_DIRECTORIES", &borrowed)
    };
    git("update-index -z --index-info").input(index_info(files)?).run()?;
    // The child has none of the user's filters, so their output would look like its own edits.
    if files.keys().any(|path| path.ends_with(b".gitattributes")) {
        let regular = files.iter().filter(|it| matches!(it.1.kind, Kind::File | Kind::Executable));
        let filtered = parent.filtered(regular.map(|(path, _)| path.as_bstr()))?;
        if !filtered.is_empty() {
            let flag = git("update-index --assume-unchanged -z --stdin").env("GIT_WORK_TREE", at);
            flag.input(nul_terminated(filtered)).run()?;
        }
    }
    let tree = git("write-tree --missing-ok").oid()?;
    let commit = git("commit-tree -m Snapshot").arg(tree.as_str()).oid()?;
    let pack = "-c core.fsync=none pack-objects --quiet --revs --window=0 --compression=0 \
                --no-use-bitmap-index objects/pack/pack";
    git(pack).input(format!("{commit}\n")).run()?;
    Ok(fs::write(at.join("refs/heads/main"), format!("{commit}\n"))?)
}
