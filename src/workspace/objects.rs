//! Serving a child's private repository the objects that it asks for.
//!
//! Packing a large tree would cost more than checking it out, and most children never read an old
//! version. So the private repository of a large tree is a partial clone of its own files.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::ledger::Ledger;
use super::{Order, Workspace};
use crate::git::{Kind, Repository};
use crate::os::socket::Service;

/// Up to here, a repository gets all its objects at once.
const MOST_FILES_PACKED: usize = 1000;

const SOCKET: &str = ".objects.sock";

/// The command that reaches the objects from inside the sandbox, if they are to be fetched.
pub(super) fn source(workspace: &Workspace, order: &Order, files: usize) -> Option<Vec<PathBuf>> {
    let program =
        std::env::current_exe().ok().filter(|it| it.exists() && files > MOST_FILES_PACKED)?;
    let socket = order.plan.confinement.mechanism.tmp_as_seen(workspace).join(SOCKET);
    Some(vec![program, "relay".into(), socket])
}

/// `holder` is the directory of the ledger, which says what may be served.
pub(super) fn serve(
    workspace: &Workspace,
    repository: &Repository,
    holder: &Path,
) -> Result<Service> {
    let (repository, holder) = (repository.clone(), holder.to_owned());
    let mut ahead = 0;
    Service::start(&workspace.tmp(), SOCKET, move |stream| {
        let ledger = Ledger::load(&holder)?;
        let present =
            ledger.files.iter().map(|it| &it.1.entry).filter(|it| it.kind != Kind::Submodule);
        let blobs: Vec<_> = present.map(|it| it.id.as_str()).collect();
        // `git grep HEAD` asks for one file at a time, so each answer brings more than the last.
        ahead = (ahead + ahead / 2 + 1).min(MOST_FILES_PACKED);
        repository.answer_fetch(stream, &blobs, ahead)
    })
}
