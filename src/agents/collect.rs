//! Reading a child's evidence.

use anyhow::{Result, bail};

use super::Agents;
use crate::evidence;
use crate::refusal::Refusal;
use crate::request::arguments::{CollectArgs, Part};
use crate::request::replies::Collected;

impl Agents {
    pub fn collect(&self, args: &CollectArgs) -> Result<Collected> {
        let (store, mut record) = (self.store()?, self.find("id", &args.id)?);
        if record.status.has_ended() && !record.collected {
            record.collected = store.update(&record.id, |it| {
                it.collected = it.status.has_ended();
                it.collected
            })?;
        }
        match args.part.or(args.path.as_ref().map(|_| Part::Diff)) {
            Some(part) => evidence::part(&store.home, &record, part, args),
            None if args.search.is_some() || args.cursor.is_some() => {
                bail!(
                    Refusal::invalid("`search` and `cursor` need a `part`", "Name one")
                        .set("part", "transcript")
                )
            }
            None => Ok(Collected {
                overview: Some(evidence::overview(store, &record)?),
                ..Collected::default()
            }),
        }
    }
}
