//! A wait that outlasts its call. It is kept in the store, so any server can say how it stands.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Agents, Call};
use crate::os::{self, files};
use crate::refusal::{Code, Refusal};
use crate::request::arguments::{AwaitArgs, Until};

#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub id: String,
    pub created_at: u64,
    pub updated_at: u64,
    pub state: TicketState,
    agents: Vec<String>,
    until_any: bool,
    timeout: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub enum TicketState {
    /// With how many children have ended, in words.
    Waiting(String),
    /// With the reply, which stands even if a child is resumed later.
    Over(Value),
    Withdrawn,
}

impl Ticket {
    pub const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
}

impl Agents {
    /// With no `timeout`, it waits for as long as the children run.
    pub fn issue_ticket(&self, args: AwaitArgs) -> Result<Ticket> {
        let age = |file: &PathBuf| file.metadata().ok()?.modified().ok()?.elapsed().ok();
        for old in files::children(&self.tickets()?).filter(|it| age(it) > Some(Ticket::LIFETIME)) {
            files::if_present(std::fs::remove_file(old))?;
        }
        let ticket = Ticket {
            id: os::random_hex::<16>()?,
            created_at: os::now(),
            updated_at: os::now(),
            state: TicketState::Waiting(format!("waiting for {}", args.ids.join(", "))),
            agents: args.ids,
            until_any: args.until == Some(Until::Any),
            timeout: args.timeout,
        };
        files::save(&self.tickets()?.join(&ticket.id), &ticket)?;
        Ok(ticket)
    }

    /// Asking counts as awaiting, so the children are not abandoned.
    pub fn check_ticket(&self, id: &str) -> Result<Ticket> {
        self.advance_ticket(id, |ticket| {
            let until = Some(if ticket.until_any { Until::Any } else { Until::All });
            let args = AwaitArgs { ids: ticket.agents.clone(), until, timeout: Some(0.0) };
            let awaited = self.wait(&args, &Call::direct())?;
            let waited = os::now().saturating_sub(ticket.created_at) as f64;
            if !awaited.timed_out || ticket.timeout.is_some_and(|limit| waited >= limit) {
                return Ok(TicketState::Over(serde_json::to_value(awaited)?));
            }
            let ended = awaited.agents.iter().filter(|card| card.status.has_ended()).count();
            Ok(TicketState::Waiting(format!("{ended} of {} ended", awaited.agents.len())))
        })
    }

    /// Ends the wait, and no child.
    pub fn withdraw_ticket(&self, id: &str) -> Result<()> {
        self.advance_ticket(id, |_| Ok(TicketState::Withdrawn)).map(drop)
    }

    fn advance_ticket(
        &self,
        id: &str,
        next: impl FnOnce(&Ticket) -> Result<TicketState>,
    ) -> Result<Ticket> {
        let file = self.tickets()?.join(id);
        let _turn = files::lock(&self.store()?.home.lock("tickets"))?;
        let is_an_id = id.len() == 32 && hex::decode(id).is_ok();
        let stored = if is_an_id { files::load(&file)? } else { None };
        let mut ticket: Ticket = stored.ok_or_else(|| {
            Refusal::new(Code::InvalidArgument, "no wait has that id", "Call await_agent again")
        })?;
        if let TicketState::Waiting(before) = &ticket.state {
            let state = next(&ticket)?;
            if !matches!(&state, TicketState::Waiting(now) if now == before) {
                (ticket.state, ticket.updated_at) = (state, os::now());
                files::save(&file, &ticket)?;
            }
        }
        Ok(ticket)
    }

    fn tickets(&self) -> Result<PathBuf> {
        Ok(self.store()?.home.state.join("waits"))
    }
}
