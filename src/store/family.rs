//! What all the children of one parent have used between them.

use anyhow::Result;

use super::{AgentId, Record, Store};
use crate::os;

/// Caps count the children that ran within this long, so that a long-lived server is not stopped for good.
const WINDOW_SECONDS: u64 = 24 * 60 * 60;

#[derive(Default)]
pub struct Spend {
    pub children: u32,
    pub tokens: u64,
    pub usd: f64,
    /// What forks that have made no request yet are bound to use.
    pub promised_tokens: u64,
}

impl Store {
    pub fn spend(&self, account: &str) -> Result<Spend> {
        let sql = "WITH family AS MATERIALIZED (SELECT record ->> '$.usage.usd' AS usd, \
                   (record ->> '$.usage.input_tokens') + (record ->> '$.usage.cached_input_tokens') \
                   + (record ->> '$.usage.output_tokens') AS tokens, record ->> '$.ended_at' AS ended, \
                   record ->> '$.fork_tokens' AS fork FROM agents WHERE record ->> '$.account' = ?) \
                   SELECT count(*), total(usd), total(tokens), \
                   total(fork) FILTER (WHERE ended IS NULL AND tokens = 0) \
                   FROM family WHERE ended IS NULL OR ended > ?";
        let since = os::now().saturating_sub(WINDOW_SECONDS) as i64;
        Ok(self.connection().prepare_cached(sql)?.query_row((account, since), |row| {
            Ok(Spend {
                children: row.get(0)?,
                usd: row.get(1)?,
                tokens: row.get::<_, f64>(2)? as u64,
                promised_tokens: row.get::<_, f64>(3)? as u64,
            })
        })?)
    }

    /// The children that `parent`, itself a child, spawned, and theirs in turn.
    pub fn descendants(&self, parent: &Record) -> Result<Vec<Record>> {
        let mut records = self.grandchildren(&parent.account)?;
        records.retain(|record| record.descends_from(&parent.id));
        Ok(records)
    }

    /// Every child of this account that another child spawned.
    pub(super) fn grandchildren(&self, account: &str) -> Result<Vec<Record>> {
        self.select_all("record ->> '$.account' = ? AND record ->> '$.spawners' <> '[]'", account)
    }

    /// The members of the team with this key, oldest first.
    pub fn team(&self, key: &str) -> Result<Vec<Record>> {
        self.select_all("record ->> '$.team.key' = ?", key)
    }
}

impl Record {
    pub fn descends_from(&self, ancestor: &AgentId) -> bool {
        self.spawners.contains(ancestor)
    }
}
