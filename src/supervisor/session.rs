//! Keeping a child's conversation once its home directory is gone.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;
use anyhow::Result;

use crate::backend::BackendKind;
use crate::evidence::Redactor;
use crate::os::files;
use crate::store::{AgentFiles, Record, Session};
use crate::workspace::Workspace;

/// Copies out the conversation of the last turn, if its CLI wrote one.
pub fn save(agent: &AgentFiles, record: &Record, workspace: &Workspace) -> Result<Option<Session>> {
    let (Some(id), Some(own)) = (&record.live_session, record.backend.own_directory()) else {
        return Ok(None);
    };
    let home = workspace.home();
    let found = find(&home.join(own), &format!("{id}.jsonl"), 5);
    let Some(path) = found.and_then(|path| Some(path.strip_prefix(&home).ok()?.to_owned())) else {
        return Ok(None);
    };
    let Ok(mut file) = files::open_beneath(&home, &path) else { return Ok(None) };
    // Claude Code saves with a lag. If it was killed early, Offshoot's own record is the fuller one.
    if record.backend == BackendKind::Claude && !holds_a_reply(&mut file)? {
        return Ok(None);
    }
    Redactor::load(&workspace.secrets())?.clean_file(file, &agent.session())?;
    Ok(Some(Session { id: id.clone(), path }))
}

fn holds_a_reply(file: &mut File) -> Result<bool> {
    let marker = AhoCorasick::new([r#""type":"assistant""#])?;
    let found = marker.stream_find_iter(&mut *file).next().transpose()?;
    file.rewind()?;
    Ok(found.is_some())
}

fn find(directory: &Path, suffix: &str, depth: u32) -> Option<PathBuf> {
    files::children(directory).filter(|path| !path.is_symlink()).find_map(|path| {
        if path.to_string_lossy().ends_with(suffix) {
            return Some(path);
        }
        find(&path, suffix, depth.checked_sub(1)?)
    })
}

/// Gives the CLI a new directory of its own, holding only the conversation. The child could write
/// to the old one, so nothing in it is used again.
pub fn restore(
    agent: &AgentFiles,
    backend: BackendKind,
    session: Option<&Session>,
    workspace: &Workspace,
) -> Result<()> {
    let Some(own) = backend.own_directory().map(|it| workspace.home().join(it)) else {
        return Ok(());
    };
    files::remove_tree(&own)?;
    files::create_private_dir(&own)?;
    if let Some(session) = session {
        let path = workspace.home().join(&session.path);
        files::create_private_dir(path.parent().unwrap_or(&own))?;
        let mut copy = BufWriter::new(File::create(path)?);
        for row in BufReader::new(File::open(agent.session())?).split(b'\n') {
            // From these rows Claude Code would carry earlier turns' cost into this one's.
            let row = row?;
            if !row.starts_with(br#"{"type":"cost-state""#) {
                copy.write_all(&row)?;
                copy.write_all(b"\n")?;
            }
        }
        copy.flush()?;
        return Ok(());
    }
    Ok(files::copy_tree(&agent.seed(), &workspace.home())?)
}
