//! The state that all of Offshoot's processes share: one SQLite database and each child's files.

mod family;
mod home;
mod log;
mod record;
mod reserve;
mod tenure;
mod workflow;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

pub use family::Spend;
pub use home::{AgentFiles, Home, digest};
pub use log::{Log, LogWriter};
pub use record::{
    AgentId, Ancestor, Applied, Failure, Message, MessageKind, Record, Session, Wait,
};
pub use tenure::{Beacon, Tenure};
pub use workflow::{Membership, Workflow};

use crate::os::files;
use crate::refusal::{Code, Refusal};

/// Step N brings the database from version N to N + 1. Released steps never change.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE agents (
        seq        INTEGER PRIMARY KEY AUTOINCREMENT,
        id         TEXT NOT NULL UNIQUE,
        repository BLOB NOT NULL,
        key        TEXT,
        ticket     INTEGER, -- the place in the queue; NULL once ended
        record     TEXT NOT NULL,
        UNIQUE (repository, key)
    );
    CREATE INDEX agents_by_repository ON agents (repository, seq);
    CREATE INDEX agents_by_account ON agents (record ->> '$.account');
    CREATE INDEX agents_by_run ON agents (record ->> '$.membership.run');
    CREATE INDEX agents_by_team ON agents (record ->> '$.team.key');
    CREATE INDEX active_agents ON agents (ticket) WHERE ticket IS NOT NULL;
"];

const NEXT_TICKET: &str =
    "(SELECT coalesce(max(ticket), 0) + 1 FROM agents WHERE ticket IS NOT NULL)";

pub struct Store {
    pub home: Home,
    connection: Mutex<Connection>,
}

impl Store {
    pub fn open(home: Home) -> Result<Self> {
        let home = home.create()?;
        reserve::release_if_short(&home);
        // SQLite gives its side files the database's own mode.
        let path = home.database();
        if !path.exists() {
            files::lock_file(&path)?;
        }
        let mut connection = Connection::open(&path)?;
        connection.busy_timeout(Duration::from_secs(60))?;
        connection.pragma_update(None, "synchronous", "NORMAL")?;
        // Most processes live for one child; a checkpoint as each exits would cost a disk sync.
        connection
            .set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        migrate(&mut connection, &home)?;
        Ok(Self { home, connection: Mutex::new(connection) })
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a child to the end of the queue. False if its key is taken.
    pub fn insert(&self, record: &Record, repository: &Path, key: Option<&str>) -> Result<bool> {
        reserve::replenish(&self.home);
        let sql = format!(
            "INSERT INTO agents (id, repository, key, record, ticket) \
             VALUES (?, ?, ?, ?, {NEXT_TICKET}) ON CONFLICT (repository, key) DO NOTHING"
        );
        let json = serde_json::to_string(record)?;
        let row = params![record.id.as_str(), repository.as_os_str().as_bytes(), key, json];
        Ok(self.connection().execute(&sql, row)? == 1)
    }

    pub fn find(&self, id: &str) -> Result<Option<Record>> {
        select(&self.connection(), "id = ?", [id])
    }

    pub fn get(&self, id: &AgentId) -> Result<Record> {
        self.find(id.as_str())?.ok_or_else(|| gone(id))
    }

    pub fn find_by_key(&self, repository: &Path, key: &str) -> Result<Option<Record>> {
        let repository = repository.as_os_str().as_bytes();
        select(&self.connection(), "repository = ? AND key = ?", params![repository, key])
    }

    /// The records that meet a condition with one parameter, oldest first.
    fn select_all(&self, condition: &str, parameter: &str) -> Result<Vec<Record>> {
        let connection = self.connection();
        let sql = format!("SELECT record FROM agents WHERE {condition} ORDER BY seq");
        let mut statement = connection.prepare_cached(&sql)?;
        let parse = |row: &rusqlite::Row| Ok(serde_json::from_str(row.get_ref(0)?.as_str()?)?);
        statement.query_and_then([parameter], parse)?.collect()
    }

    /// Changes one record atomically.
    pub fn update<T>(&self, id: &AgentId, change: impl FnOnce(&mut Record) -> T) -> Result<T> {
        self.update_all(std::slice::from_ref(id), |records| change(&mut records[0]))
    }

    /// Changes several records atomically. One that stops being ended or paused joins the end of the queue.
    pub fn update_all<T>(
        &self,
        ids: &[AgentId],
        change: impl FnOnce(&mut [Record]) -> T,
    ) -> Result<T> {
        reserve::release_if_short(&self.home);
        let mut connection = self.connection();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let load =
            |id: &AgentId| select(&transaction, "id = ?", [id.as_str()])?.ok_or_else(|| gone(id));
        let mut records = ids.iter().map(load).collect::<Result<Vec<_>>>()?;
        let value = change(&mut records);
        let sql = format!(
            "UPDATE agents SET record = ?, \
             ticket = CASE WHEN ? THEN NULL ELSE coalesce(ticket, {NEXT_TICKET}) END WHERE id = ?"
        );
        for record in &records {
            let json = serde_json::to_string(record)?;
            let is_out = record.status.has_ended() || record.paused.is_some();
            transaction.execute(&sql, params![json, is_out, record.id.as_str()])?;
        }
        transaction.commit()?;
        Ok(value)
    }

    /// Makes every change so far outlast a power loss. A commit alone outlasts only a crash.
    pub fn sync(&self) -> Result<()> {
        // SQLite's locks are on the other two files, so closing this one releases none.
        let log = self.home.database().with_extension("db-wal");
        Ok(files::sync_beneath(&self.home.state, [log])?)
    }

    pub fn delete(&self, id: &AgentId) -> Result<()> {
        Ok(self.connection().execute("DELETE FROM agents WHERE id = ?", [id.as_str()]).map(drop)?)
    }

    /// Every record of every repository, oldest first.
    pub fn for_each(&self, mut visit: impl FnMut(Record)) -> Result<()> {
        let connection = self.connection();
        let mut statement = connection.prepare("SELECT record FROM agents ORDER BY seq")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(serde_json::from_str(row.get_ref(0)?.as_str()?)?);
        }
        Ok(())
    }

    /// Whether a child has work in this workspace that is not captured yet.
    pub fn needs_workspace(&self, directory: &Path) -> Result<bool> {
        // By name alone, since the state directory may have been moved.
        let name = directory.file_name().unwrap_or_default().to_string_lossy();
        let sql =
            "SELECT EXISTS (SELECT 1 FROM agents WHERE record ->> 'workspace' LIKE '%/' || ?)";
        Ok(self.connection().query_row(sql, [name], |row| row.get(0))?)
    }

    /// Children that are neither ended nor paused, in the order of the queue. A run has no place.
    pub fn active(&self) -> Result<Vec<AgentId>> {
        let connection = self.connection();
        let sql = "SELECT id FROM agents WHERE ticket IS NOT NULL \
                   AND record ->> '$.workflow' IS NULL ORDER BY ticket";
        let mut statement = connection.prepare_cached(sql)?;
        let ids = statement.query_map([], |row| row.get(0).map(AgentId))?;
        Ok(ids.collect::<Result<_, _>>()?)
    }

    /// Up to `count` of a repository's children from before position `before`, newest first.
    pub fn page(&self, repository: &Path, before: i64, count: u32) -> Result<Vec<(i64, Record)>> {
        let connection = self.connection();
        let mut statement = connection.prepare_cached(
            "SELECT seq, record FROM agents WHERE repository = ? AND seq < ? \
             ORDER BY seq DESC LIMIT ?",
        )?;
        let parameters = params![repository.as_os_str().as_bytes(), before, count];
        let rows = statement.query_and_then(parameters, |row| {
            Ok((row.get(0)?, serde_json::from_str(row.get_ref(1)?.as_str()?)?))
        });
        rows?.collect()
    }
}

fn select(
    connection: &Connection,
    condition: &str,
    parameters: impl rusqlite::Params,
) -> Result<Option<Record>> {
    let sql = format!("SELECT record FROM agents WHERE {condition}");
    let json: Option<String> =
        connection.prepare_cached(&sql)?.query_row(parameters, |row| row.get(0)).optional()?;
    Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
}

fn gone(id: &AgentId) -> anyhow::Error {
    let problem = format!("child {id} is no longer on record");
    Refusal::new(Code::UnknownAgent, problem, "Call list_agents to see those that are").into()
}

fn migrate(connection: &mut Connection, home: &Home) -> Result<()> {
    let version = |connection: &Connection| {
        connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))
    };
    if version(connection)? as usize == MIGRATIONS.len() {
        return Ok(());
    }
    // Switching to WAL does not wait on a busy database, so processes take turns here.
    let _turn = files::lock(&home.lock("migration"))?;
    let current = version(connection)? as usize;
    if current > MIGRATIONS.len() {
        let problem = format!("{} was written by a newer Offshoot", home.database().display());
        bail!(Refusal::new(Code::Unsupported, problem, "Upgrade Offshoot"));
    }
    connection.pragma_update(None, "journal_mode", "WAL")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for step in &MIGRATIONS[current..] {
        transaction.execute_batch(step)?;
    }
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    Ok(transaction.commit()?)
}
