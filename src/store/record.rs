//! What the database holds about one child.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Membership, Workflow};
use crate::backend::BackendKind;
use crate::git::Oid;
use crate::os;
use crate::request::replies::{Reason, Status, Usage, Verdict};
use crate::request::{Fork, Given, Plan};
use crate::team::Team;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AgentId(pub(super) String);

impl AgentId {
    pub fn generate() -> std::io::Result<Self> {
        // The leading letter keeps any tool from reading an id as a number.
        Ok(Self(format!("a{}", os::random_hex::<6>()?)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for AgentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: AgentId,
    pub name: Option<String>,
    pub fork: Fork,
    pub backend: BackendKind,
    pub backend_name: String,
    pub root: PathBuf,
    /// The conversation, or else the server, whose caps it counts against.
    pub account: String,
    /// The children above it, outermost first, if a child spawned it.
    pub spawners: Vec<AgentId>,
    /// A hash of the spawn's arguments, to tell a repeat from a reuse of its key.
    pub fingerprint: String,
    pub created_at: u64,
    pub ended_at: Option<u64>,

    pub status: Status,
    pub failure: Option<Failure>,
    pub verdict: Option<Verdict>,
    pub cause: Option<String>,
    /// The start of it; the outcome file has the rest.
    pub summary: String,
    pub changed: usize,
    pub violations: usize,
    pub usage: Usage,
    /// About how many tokens its forked conversation takes.
    #[serde(default)]
    pub fork_tokens: u64,
    pub collected: bool,

    /// The tree that the child started from.
    pub snapshot: Oid,
    /// The parent's own tree behind `snapshot`. They differ for a child started `from` another.
    pub origin: Oid,
    /// The children whose results `snapshot` holds, oldest first.
    pub lineage: Vec<Ancestor>,
    /// The snapshot with the child's permitted changes.
    pub commit: Option<Oid>,
    /// `commit` with everything that was left out of it: the child's files as it left them.
    pub kept: Option<Oid>,
    /// Paths in which a rebase put conflict markers.
    pub conflicted: Vec<String>,
    pub merges: Vec<Applied>,

    /// Counts from 1, and rises with each resume.
    pub run: u32,
    pub inbox: Vec<Message>,
    pub cancel_requested: bool,
    /// Why it waits outside the queue.
    pub paused: Option<String>,
    /// When its time runs out, in Unix seconds.
    pub deadline: u64,
    /// Set from before the child first runs there until its work is captured.
    pub workspace: Option<PathBuf>,
    /// The conversation in progress, and the last one that was saved.
    pub live_session: Option<String>,
    pub session: Option<Session>,
    pub refused_hosts: Vec<String>,
    /// The servers that spawned or awaited it, and when one last did.
    pub patrons: Vec<String>,
    pub attended_at: u64,
    /// The last merge or undo that was committed for this child.
    pub last_journal: Option<String>,

    pub team: Option<Team>,
    /// How far it has read its team's messages.
    pub mail_read: u64,
    pub waiting: Option<Wait>,
    /// Whether it has ever put a question to its parent.
    #[serde(default)]
    pub has_asked: bool,
    /// Set for a run.
    pub workflow: Option<Workflow>,
    /// Set for a run's child.
    pub membership: Option<Membership>,
}

/// What a child is blocked on, in a call through its channel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wait {
    /// The parent's answer to this question.
    Answer(String),
    /// Nothing more: this answer has come, and the call has yet to take it.
    Answered(String),
    Peers,
    /// Its peers, who all wait too. It is worked out for a card, and never stored.
    Stalled {
        asker: Option<AgentId>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    pub detail: String,
}

impl Failure {
    pub fn new(reason: Reason, detail: impl AsRef<str>) -> Self {
        Self { reason, detail: crate::text::clip(detail.as_ref(), 2000) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ancestor {
    pub id: AgentId,
    pub run: u32,
    pub commit: Oid,
}

/// One merge of this child into the parent's tree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Applied {
    pub run: u32,
    pub origin: Oid,
    pub commit: Oid,
    /// The parent's tree on either side of this child's part of the merge.
    pub before: Oid,
    pub after: Oid,
    pub journal: String,
    /// The child that was started `from` this one and brought it along, if that is how it came.
    pub via: Option<AgentId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub kind: MessageKind,
    pub text: String,
    pub given: Given,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MessageKind {
    Task,
    FollowUp,
}

/// A backend's handle on a conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    /// Where the backend keeps it, from the child's home directory.
    pub path: PathBuf,
}

impl Record {
    pub fn new(id: AgentId, plan: &Plan, snapshot: Oid, task: Message) -> Self {
        Self {
            id,
            name: None,
            fork: plan.fork,
            backend: plan.backend,
            backend_name: plan.backend_name(),
            root: plan.repository.root.clone(),
            account: String::new(),
            spawners: Vec::new(),
            fingerprint: String::new(),
            created_at: os::now(),
            ended_at: None,
            status: Status::Queued,
            failure: None,
            verdict: None,
            cause: None,
            summary: String::new(),
            changed: 0,
            violations: 0,
            usage: Usage::default(),
            fork_tokens: 0,
            collected: false,
            origin: snapshot.clone(),
            snapshot,
            lineage: Vec::new(),
            commit: None,
            kept: None,
            conflicted: Vec::new(),
            merges: Vec::new(),
            run: 1,
            inbox: vec![task],
            cancel_requested: false,
            paused: None,
            deadline: 0,
            workspace: None,
            live_session: None,
            session: None,
            refused_hosts: Vec::new(),
            patrons: Vec::new(),
            attended_at: os::now(),
            last_journal: None,
            team: None,
            mail_read: 0,
            waiting: None,
            has_asked: false,
            workflow: None,
            membership: None,
        }
    }

    /// The latest result; the snapshot if there is none yet.
    pub fn result(&self) -> &Oid {
        self.commit.as_ref().unwrap_or(&self.snapshot)
    }

    pub fn question(&self) -> Option<&str> {
        match &self.waiting {
            Some(Wait::Answer(question)) if !self.cancel_requested => Some(question),
            _ => None,
        }
    }

    /// Whether it cannot go on until its parent acts.
    pub fn needs_parent(&self) -> bool {
        self.question().is_some() || matches!(self.waiting, Some(Wait::Stalled { .. }))
    }

    pub fn is_merged(&self) -> bool {
        self.merges.last().is_some_and(|merge| Some(&merge.commit) == self.commit.as_ref())
    }

    pub fn has_unmerged_changes(&self) -> bool {
        self.changed > 0 && !self.is_merged()
    }

    /// Queues an ended child again. Its verdict was about a tree that is about to change.
    pub fn reopen(&mut self) {
        self.run += 1;
        self.status = Status::Queued;
        (self.failure, self.verdict, self.cause, self.ended_at) = (None, None, None, None);
        (self.collected, self.cancel_requested) = (false, false);
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Failure {}

impl From<String> for AgentId {
    fn from(id: String) -> Self {
        Self(id)
    }
}
