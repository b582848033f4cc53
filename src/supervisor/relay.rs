//! MCP servers for a child. A local server runs outside the sandbox, as it does for the parent,
//! so its credentials and its network are never the child's; the child's CLI reaches it through a
//! socket.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use rustix::process::{Pid, Signal};

use crate::backend::{Login, McpLink};
use crate::host::servers::{self, Definition};
use crate::os::process;
use crate::os::socket::{self, Service};
use crate::request::Plan;
use crate::store::AgentId;
use crate::workspace::{self, Workspace};

/// Set for an Offshoot server that serves a child, to that child's id.
pub const PARENT_VARIABLE: &str = "OFFSHOOT_PARENT";

/// A CLI connects once, and again if a server dies.
const MAX_CONNECTIONS: usize = 8;

/// The servers of one turn. They are killed when this is dropped.
#[derive(Default)]
pub struct Relays {
    pub links: BTreeMap<String, McpLink>,
    services: Vec<Service>,
    /// `None` once the turn is over.
    started: Arc<Mutex<Option<Vec<Child>>>>,
}

impl Relays {
    /// Adds to `login` what remote servers need.
    pub fn open(
        plan: &Plan,
        id: &AgentId,
        workspace: &Workspace,
        login: &mut Login,
    ) -> Result<Self> {
        let mut relays = Self::default();
        relays.started = Arc::new(Mutex::new(Some(Vec::new())));
        for (number, name) in plan.mcp.iter().enumerate() {
            let mut command = match servers::find(name, &plan.repository.root, plan.host)? {
                Definition::Remote { url, kind, headers } => {
                    login.reach(&url);
                    login.secrets.extend(
                        headers.values().filter_map(|it| it.rsplit(' ').next()).map(str::to_owned),
                    );
                    relays.links.insert(name.clone(), McpLink::Remote { url, kind, headers });
                    continue;
                }
                Definition::Local(command) => command,
                Definition::Offshoot => {
                    let mut command = process::own_command("serve")?;
                    command.env(PARENT_VARIABLE, id.as_str());
                    command
                }
            };
            // Never the child's tree, where a launcher such as npx would run what the child wrote.
            command
                .current_dir(&plan.repository.root)
                .env(workspace::MARKER, workspace.name())
                .process_group(0);
            let socket = format!("mcp-{number}.sock");
            relays.listen(&workspace.tmp(), &socket, command)?;
            let program = std::env::current_exe()?;
            let socket = plan.confinement.mechanism.tmp_as_seen(workspace).join(socket);
            relays.links.insert(
                name.clone(),
                McpLink::Local {
                    program,
                    arguments: vec!["relay".into(), socket.display().to_string()],
                },
            );
        }
        Ok(relays)
    }

    fn listen(&mut self, directory: &Path, name: &str, mut command: Command) -> Result<()> {
        let (started, mut allowance) = (self.started.clone(), 0..MAX_CONNECTIONS);
        self.services.push(Service::start(directory, name, move |stream| {
            let mut started = started.lock().unwrap_or_else(PoisonError::into_inner);
            let Some((started, _)) = started.as_mut().zip(allowance.next()) else { return Ok(()) };
            let server = command
                .stdin(OwnedFd::from(stream.try_clone()?))
                .stdout(OwnedFd::from(stream))
                .spawn();
            command.stdin(Stdio::null()).stdout(Stdio::null());
            started.push(server?);
            Ok(())
        })?);
        Ok(())
    }
}

impl Drop for Relays {
    fn drop(&mut self) {
        for mut server in
            self.started.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or_default()
        {
            let _ = rustix::process::kill_process_group(Pid::from_child(&server), Signal::KILL);
            let _ = server.wait();
        }
    }
}

/// What the child's CLI runs as its server: standard input and output, joined to the socket.
pub fn relay(socket: &Path) -> Result<()> {
    let stream = socket::connect(socket)?;
    let mut outgoing = stream.try_clone()?;
    std::thread::spawn(move || {
        let _ = pass_on(&mut io::stdin(), &mut outgoing);
        outgoing.shutdown(std::net::Shutdown::Write)
    });
    // Standard output would hold back what follows the last newline.
    let mut output = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    Ok(pass_on(&mut &stream, &mut output)?)
}

/// The types are hidden so that `copy` cannot use `splice`, which locks a pipe while it waits.
fn pass_on(from: &mut dyn io::Read, to: &mut dyn io::Write) -> io::Result<()> {
    io::copy(from, to).map(drop)
}
