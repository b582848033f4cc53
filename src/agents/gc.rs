//! Cleaning up on request.

use anyhow::{Result, bail};

use super::Agents;
use crate::cleanup::{self, Swept};
use crate::refusal::{Code, Refusal};
use crate::request::replies::Status;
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
        // A run that may go on needs each child's record, for its steps and for its spend.
        for (child, place) in
            records.iter().filter_map(|it| Some((&it.id, it.membership.as_ref()?)))
        {
            let run = store.find(place.run.as_str())?;
            let goes_too = records.iter().any(|it| it.id == place.run);
            if !goes_too && run.is_some_and(|it| it.status != Status::Done) {
                let problem =
                    format!("child {child} is part of run {}, which is not done", place.run);
                bail!(Refusal::new(Code::WrongState, problem, "Remove the whole run"));
            }
        }
        cleanup::remove(store, &records.into_iter().map(|it| it.id).collect::<Vec<_>>())
    }
}
