//! Merging children's results, or taking them back out.

use anyhow::Result;

use super::wait::HEARTBEAT;
use super::{Agents, Call};
use crate::evidence::Attention;
use crate::request::arguments::MergeArgs;
use crate::request::replies::Merge;

impl Agents {
    pub fn merge(&self, args: &MergeArgs, call: &Call) -> Result<Merge> {
        let ids: Vec<_> = self.find_all("ids", &args.ids)?.into_iter().map(|it| it.id).collect();
        let is_wanted = &|| (call.heartbeat)("checking the combined tree");
        crate::merge::merge(
            self.store()?,
            &ids,
            args,
            Attention { bell: None, interval: HEARTBEAT, is_wanted },
        )
    }
}
