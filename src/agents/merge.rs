//! Merging children's results, or taking them back out.

use anyhow::{Result, bail, ensure};

use super::wait::HEARTBEAT;
use super::{Agents, Call, nested};
use crate::evidence::Attention;
use crate::refusal::{Code, Refusal};
use crate::request::arguments::MergeArgs;
use crate::request::replies::Merge;

impl Agents {
    pub fn merge(&self, args: &MergeArgs, call: &Call) -> Result<Merge> {
        let ids: Vec<_> = self.find_all("ids", &args.ids)?.into_iter().map(|it| it.id).collect();
        ensure!(
            self.spawner()?.is_none(),
            nested::not_for_a_child("merge", "Apply `part: diff` with `git apply`")
        );
        let rights = call
            .caller
            .rights(&self.directory, &self.store()?.home.agent(&ids[0]).plan()?.repository)?;
        if !args.dry_run && (rights.is_read_only() || call.caller.is_planning()) {
            let problem = "the caller may not edit this tree: it is read-only, or in plan mode";
            bail!(
                Refusal::new(Code::NotAllowed, problem, "Merge once it may; the work is kept")
                    .set("dry_run", true)
            );
        }
        let is_wanted = &|| (call.heartbeat)("checking the combined tree");
        crate::merge::merge(
            self.store()?,
            &ids,
            args,
            &rights.for_child(),
            |id| self.current_plan(id),
            Attention { bell: None, interval: HEARTBEAT, is_wanted },
        )
    }
}
