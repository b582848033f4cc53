//! A repository's children, newest first.

use anyhow::Result;

use super::wait::cards;
use super::{Agents, Call, company};
use crate::refusal::Refusal;
use crate::request::arguments::ListArgs;
use crate::request::replies::Cards;
use crate::store::Record;
use crate::supervisor;

const PAGE: usize = 30;

impl Agents {
    pub fn list(&self, args: &ListArgs, call: &Call) -> Result<Cards> {
        let (store, repository) =
            (self.store()?, self.repository(&call.caller, args.repo.as_deref())?);
        let mut before = args.cursor.as_deref().map_or(Ok(i64::MAX), str::parse).map_err(|_| {
            Refusal::invalid(
                "`cursor` is not one that this tool gave",
                "Pass `next_cursor` as it came",
            )
            .unset("cursor")
        })?;
        let run = args.run.as_deref().map(|id| self.find("run", id)).transpose()?.map(|it| it.id);
        let is_wanted = |record: &Record| {
            self.concerns_caller(record)
                && record.membership.as_ref().map(|it| &it.run) == run.as_ref()
                && args
                    .team
                    .as_ref()
                    .is_none_or(|name| record.team.as_ref().is_some_and(|it| it.name == *name))
                && args.status.is_none_or(|status| record.status == status)
                && args
                    .name
                    .as_ref()
                    .is_none_or(|name| record.name.as_ref().is_some_and(|it| it.contains(name)))
                && (!args.pending
                    || !(record.collected || record.is_merged())
                    || record.has_unmerged_changes())
        };
        let mut found = Vec::new();
        loop {
            let batch = store.page(&repository.common_dir, before, PAGE as u32 + 1)?;
            if batch.is_empty() {
                return Ok(Cards { agents: cards(&found), next_cursor: None });
            }
            for (position, record) in batch {
                let record = supervisor::current(store, record)?;
                if is_wanted(&record) {
                    if found.len() == PAGE {
                        return Ok(Cards {
                            agents: cards(&found),
                            next_cursor: Some(before.to_string()),
                        });
                    }
                    found.push(company::situated(store, record)?);
                }
                before = position;
            }
        }
    }
}
