//! Children that talk: to their peers, and to their parent.

mod desk;
mod letters;
pub mod wire;

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

pub use desk::Desk;

use crate::refusal::{Code, Refusal};
use crate::request::replies::Status;
use crate::request::{Fork, Plan};
use crate::store::{AgentId, Home, Record, Store, Wait, digest};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Team {
    pub name: String,
    /// Tells it from a team of the same name in another working tree or conversation.
    pub key: String,
}

impl Team {
    /// The team that a child with this plan joins. `owner` is the conversation or child that spawns it.
    pub fn join(name: &str, plan: &Plan, owner: Option<&str>) -> Result<Self> {
        if name.trim().is_empty() || name.contains(char::is_control) {
            let problem = "`team` is empty, or holds a control character";
            bail!(Refusal::invalid(problem, "Give a short name").set("team", "<team>"));
        }
        let must_be_fresh = plan.role.as_ref().filter(|role| {
            role.reviews || role.forks.as_ref().is_some_and(|forks| forks == &[Fork::Fresh])
        });
        if let Some(role) = must_be_fresh {
            let problem = format!(
                "the role {} must be fresh, so it cannot join a `team`, whose messages would give it others' views",
                role.name
            );
            bail!(Refusal::new(Code::NotAllowed, problem, "Leave it out").unset("team"));
        }
        let key = digest(serde_json::to_vec(&(&plan.repository.root, owner, name))?);
        Ok(Self { name: name.to_owned(), key })
    }

    /// `$OFFSHOOT_TEAM`.
    pub fn shared(&self, home: &Home) -> PathBuf {
        home.teams().join(&self.key).join("shared")
    }

    pub fn log(&self, home: &Home) -> PathBuf {
        home.teams().join(&self.key).join("messages")
    }

    /// Whether none of `members` can go on until someone outside the team acts.
    pub fn is_stalled(&self, store: &Store, members: &[Record]) -> Result<bool> {
        let (queued, placed): (Vec<_>, Vec<_>) = members
            .iter()
            .filter(|it| !it.status.has_ended())
            .partition(|it| it.status == Status::Queued);
        for member in &placed {
            let is_stuck = match member.waiting {
                _ if member.cancel_requested => false,
                Some(Wait::Answer(_)) => true,
                Some(Wait::Peers) => self.unread(&store.home, member)?.is_empty(),
                _ => false,
            };
            if !is_stuck {
                return Ok(false);
            }
        }
        // A queued peer is no help if those who wait for it hold all the places.
        let Some(next) = queued.first() else { return Ok(!placed.is_empty()) };
        Ok(placed.len() >= store.home.agent(&next.id).plan()?.max_running)
    }

    fn unread(&self, home: &Home, member: &Record) -> Result<Vec<letters::Delivery>> {
        letters::unread(&self.log(home), &member.id, member.mail_read)
    }
}

/// A child as its peers see it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Peer {
    id: AgentId,
    name: Option<String>,
}

impl From<&Record> for Peer {
    fn from(record: &Record) -> Self {
        Self { id: record.id.clone(), name: record.name.clone() }
    }
}
