//! Cleaning up on request.

use anyhow::{Result, bail};

use super::Agents;
use crate::cleanup::{self, Swept};
use crate::refusal::{Code, Refusal};
use crate::{supervisor, text};

impl Agents {
    /// With no `ids`, runs the automatic sweep now. Otherwise removes those ended children, even
    /// if their changes are not merged. A run goes with its children.
    pub fn gc(&self, ids: &[String]) -> Result<Swept> {
        let store = self.store()?;
        if ids.is_empty() {
            // A dead supervisor's workspace can go once its work is captured.
            for id in store.active()? {
                supervisor::current(store, store.get(&id)?)?;
            }
            return cleanup::sweep(store);
        }
        let mut records = self.find_all("ids", ids)?;
        for run in records.clone() {
            let members = store.members(&run.id)?.into_iter();
            records.extend(members.filter(|it| !ids.contains(&it.id.to_string())));
        }
        if let Some(live) = records.iter().find(|record| !record.status.has_ended()) {
            let problem = format!("child {} is still {}", live.id, text::label(live.status));
            bail!(Refusal::new(Code::WrongState, problem, "Cancel it first"));
        }
        cleanup::remove(store, &records.into_iter().map(|it| it.id).collect::<Vec<_>>())
    }
}
