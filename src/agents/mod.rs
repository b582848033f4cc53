//! What Offshoot can be asked to do, one file for each. The edges call nothing else.

mod cancel;
mod collect;
mod company;
mod defaults;
mod directory;
mod enlist;
mod gc;
mod given;
mod list;
mod lookup;
mod merge;
mod message;
mod nested;
mod planning;
mod rehearsal;
mod review;
mod spawn;
mod ticket;
mod view;
mod wait;
mod workflow;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Result, bail, ensure};

pub use message::Sender;
pub use rehearsal::Rehearsed;
pub use review::Review;
pub use ticket::{Ticket, TicketState};
pub use view::{Listed, Position};

use crate::git::Repository;
use crate::host::Caller;
use crate::os::files;
use crate::refusal::{Code, Refusal};
use crate::settings::Settings;
use crate::store::{Home, Record, Store};
use crate::supervisor::{self, Patron};
use crate::text;

/// One call's circumstances.
pub struct Call<'a> {
    pub caller: Caller,
    /// Reports that a long call is still at work. False once the caller has given up on it.
    pub heartbeat: &'a dyn Fn(&str) -> bool,
}

pub struct Agents {
    home: Home,
    /// The directory that the server was started for.
    directory: PathBuf,
    /// Opened by the first call that needs it, so that the server starts at once.
    opened: OnceLock<(Store, Patron)>,
    opening: Mutex<()>,
    surveyor: crate::workspace::Surveyor,
}

impl Agents {
    pub fn new(home: Home, directory: PathBuf) -> Self {
        Self {
            home,
            directory,
            opened: OnceLock::new(),
            opening: Mutex::new(()),
            surveyor: Default::default(),
        }
    }

    /// For a person at the command line: what they start is never stopped as abandoned.
    pub fn for_person(home: Home, directory: PathBuf) -> Result<Self> {
        let opened = (Store::open(home.clone())?, Patron::person()?).into();
        Ok(Self { opened, ..Self::new(home, directory) })
    }

    fn open(&self) -> Result<&(Store, Patron)> {
        let _turn = self.opening.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(opened) = self.opened.get() {
            return Ok(opened);
        }
        let store = Store::open(self.home.clone())?;
        let patron = Patron::register(&store.home)?;
        Ok(self.opened.get_or_init(|| (store, patron)))
    }

    /// The store, once any merge that was killed halfway has been put right.
    fn store(&self) -> Result<&Store> {
        let (store, _) = self.open()?;
        crate::merge::recover(store)?;
        Ok(store)
    }

    fn patron(&self) -> Result<&Patron> {
        Ok(&self.open()?.1)
    }

    fn settings(&self, repository: &Repository) -> Result<Settings> {
        Settings::load(&self.home.settings)?.narrowed_by(&repository.root)
    }

    /// The working tree that a call is about: the caller's own, or the one that it names.
    fn repository(&self, caller: &Caller, named: Option<&str>) -> Result<Repository> {
        if let Some(spawner) = self.spawner()? {
            ensure!(
                named.is_none(),
                nested::not_for_a_child("name a `repo`", "Leave it out").unset("repo")
            );
            return Ok(spawner.plan.repository);
        }
        let own = Repository::discover(&self.directory).map(|start| {
            let elsewhere = start.has_linked_worktrees().then(|| caller.directory()).flatten();
            let moved = elsewhere.and_then(|it| Repository::discover(&it).ok());
            moved.filter(|it| it.common_dir == start.common_dir).unwrap_or(start)
        });
        let Some(named) = named else { return own };
        let base = own.as_ref().map_or(self.directory.as_path(), |it| &it.root);
        let other = Repository::discover(&base.join(files::expand_home(named.as_ref())))?;
        let allowed = match &own {
            Ok(own) if own.common_dir == other.common_dir => return Ok(other),
            Ok(own) => self.settings(own)?.allow.repos,
            Err(_) => Settings::load(&self.home.settings)?.allow.repos,
        };
        let holds =
            |directory: &Path| directory.canonicalize().is_ok_and(|it| other.root.starts_with(it));
        if !holds(base) && !allowed.iter().any(|directory| holds(directory)) {
            let problem = format!(
                "`repo` {} is neither a linked worktree nor under {}",
                other.root.display(),
                base.display()
            );
            let remedy = format!("Add it to `allow.repos` in {}", self.home.settings.display());
            bail!(Refusal::new(Code::NotAllowed, problem, remedy).unset("repo"));
        }
        Ok(other)
    }

    /// The true state of the child that `field` names.
    fn find(&self, field: &str, id: &str) -> Result<Record> {
        let store = self.store()?;
        if let Some(record) = store.find(id.trim())?.filter(|it| self.concerns_caller(it)) {
            return company::situated(store, supervisor::current(store, record)?);
        }
        let recent = Repository::discover(&self.directory)
            .and_then(|it| store.page(&it.common_dir, i64::MAX, 200));
        let recent: Vec<_> = recent
            .unwrap_or_default()
            .into_iter()
            .map(|(_, record)| record)
            .filter(|it| self.concerns_caller(it))
            .collect();
        let named =
            recent.iter().find(|it| it.name.as_deref() == Some(id)).map(|it| it.id.as_str());
        let meant = named.or_else(|| text::nearest(id, recent.iter().map(|it| it.id.as_str())));
        let meant = meant.unwrap_or("<an id from list_agents>");
        let problem = format!("`{field}` names {:?}, which is no child's id", text::clip(id, 60));
        let refusal = Refusal::new(Code::UnknownAgent, problem, "Call list_agents to see the ids");
        bail!(if field.ends_with('s') {
            refusal.set(field, vec![meant])
        } else {
            refusal.set(field, meant)
        })
    }

    fn find_all(&self, field: &str, ids: &[String]) -> Result<Vec<Record>> {
        let mut records: Vec<Record> = Vec::new();
        for id in ids {
            let record = self.find(field, id)?;
            if !records.iter().any(|it| it.id == record.id) {
                records.push(record);
            }
        }
        Ok(records)
    }
}
