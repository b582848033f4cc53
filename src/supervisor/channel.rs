//! Giving a child its channel: a socket, the tools or variables that reach it, and its team's
//! directory.

use std::path::PathBuf;

use anyhow::Result;

use super::run::Run;
use crate::backend::McpLink;
use crate::os::files;
use crate::os::socket::Service;
use crate::sandbox::{Launch, Sandbox};
use crate::store::Record;
use crate::team::Desk;
use crate::team::wire::SOCKET_VARIABLE;
use crate::workspace::Workspace;

/// The channel of one turn. It closes when this is dropped.
pub struct Channel {
    _service: Service,
    program: PathBuf,
    /// As the child sees it.
    socket: PathBuf,
    shared: Option<PathBuf>,
}

impl Channel {
    /// The name of its MCP server.
    pub const SERVER: &str = "child_channel";

    pub fn open(run: &Run, record: &Record, workspace: &Workspace) -> Result<Option<Self>> {
        if !run.plan.has_channel() {
            return Ok(None);
        }
        let (home, beacon) = (run.store.home.clone(), run.vigil.beacon.clone());
        let shared = record.team.as_ref().map(|team| team.shared(&home));
        shared.iter().try_for_each(|it| files::create_private_dir(it))?;
        let desk = Desk { home, id: record.id.clone(), beacon, secrets: workspace.secrets() };
        Ok(Some(Self {
            _service: desk.open(&workspace.tmp())?,
            program: std::env::current_exe()?,
            socket: run.plan.confinement.mechanism.tmp_as_seen(workspace).join(Desk::SOCKET),
            shared,
        }))
    }

    pub fn link(&self) -> (String, McpLink) {
        let socket = format!("--socket={}", self.socket.display());
        let mut arguments = vec!["channel".into(), socket, "serve".into()];
        arguments.extend(self.shared.iter().map(|_| "--team".into()));
        (Self::SERVER.into(), McpLink::Channel { program: self.program.clone(), arguments })
    }

    pub fn equip(&self, launch: &mut Launch, sandbox: &mut Sandbox) {
        launch.set("OFFSHOOT", &self.program);
        launch.set(SOCKET_VARIABLE, &self.socket);
        if let Some(shared) = &self.shared {
            launch.set("OFFSHOOT_TEAM", shared);
            sandbox.allow_writing(shared);
        }
    }
}
