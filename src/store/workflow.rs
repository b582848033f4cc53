//! What the database holds about a run, and about each child's place in one.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{AgentId, Ancestor, Record, Store};
use crate::request::replies::{Reason, Usage};
use crate::request::workflow::Pattern;
use crate::text;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workflow {
    pub pattern: Pattern,
    /// How much of its lineage it started with. The rest is its own children.
    forebears: usize,
    /// The children whose results are its own.
    pub chosen: Vec<AgentId>,
    /// How it came to its result.
    pub remark: Option<String>,
    /// How often its supervisor has died and been replaced.
    pub revivals: u32,
    /// Its usage when it was last resumed, from which its limits count.
    pub spent_before: Usage,
    /// What the parent said on resuming it.
    pub message: Option<String>,
}

impl Workflow {
    pub fn new(pattern: Pattern, forebears: usize) -> Self {
        let (chosen, spent_before) = Default::default();
        Self { pattern, forebears, chosen, remark: None, revivals: 0, spent_before, message: None }
    }

    pub fn renew(&mut self, spent: Usage, message: &str) {
        (self.revivals, self.remark) = (0, None);
        (self.spent_before, self.message) = (spent, Some(text::clip(message, 100_000)));
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Membership {
    pub run: AgentId,
    step: String,
    /// The run stopped at this child, and takes it up again if it is resumed.
    pub is_halted: bool,
    /// It has had its one restart after a crash.
    pub has_crashed: bool,
    /// The parent resumed it after the run had ended, so it is no longer what the run built on.
    #[serde(default)]
    pub has_left: bool,
    /// Its usage when the run last resumed it, from which its share counts.
    #[serde(default)]
    pub spent_before: Usage,
    /// In a search: its score, or why it has none.
    pub score: Option<Result<f64, String>>,
}

impl Membership {
    pub fn new(run: &AgentId, step: &str) -> Self {
        Self {
            run: run.clone(),
            step: step.into(),
            is_halted: false,
            has_crashed: false,
            has_left: false,
            spent_before: Usage::default(),
            score: None,
        }
    }

    /// Notes that the step goes on after it ended as `ended` did.
    pub fn restart(&mut self, ended: &Record) {
        (self.is_halted, self.has_crashed) = (false, ended.has_crashed());
        self.spent_before = ended.usage;
    }
}

impl Record {
    /// Its name in its run.
    pub fn step(&self) -> &str {
        self.membership.as_ref().map_or("", |it| &it.step)
    }

    pub fn has_crashed(&self) -> bool {
        self.failure.as_ref().is_some_and(|it| it.reason == Reason::Crashed)
    }

    /// The children whose results it started from.
    pub fn forebears(&self) -> &[Ancestor] {
        &self.lineage[..self.workflow.as_ref().map_or(self.lineage.len(), |it| it.forebears)]
    }

    /// Adds `children` and their own ancestors to the lineage.
    pub fn descend_from(&mut self, children: &[Record]) {
        for child in children {
            let own =
                Ancestor { id: child.id.clone(), run: child.run, commit: child.result().clone() };
            for ancestor in child.lineage.iter().cloned().chain([own]) {
                if self.lineage.iter().all(|it| it.id != ancestor.id) {
                    self.lineage.push(ancestor);
                }
            }
        }
    }

    /// Makes `children` a run's outcome. As its ancestors, they are merged when it is.
    pub fn choose(&mut self, children: &[Record]) {
        self.lineage = self.forebears().to_vec();
        self.descend_from(children);
        let ids = || children.iter().map(|it| it.id.clone()).collect();
        self.workflow.iter_mut().for_each(|it| it.chosen = ids());
    }
}

impl Store {
    /// A run's children, oldest first.
    pub fn members(&self, run: &AgentId) -> Result<Vec<Record>> {
        self.select_all("record ->> '$.membership.run' = ?", run.as_str())
    }

    /// What `children` have used, and any that they spawned.
    pub fn usage_of(&self, children: &[Record]) -> Result<Usage> {
        let Some(first) = children.first() else { return Ok(Usage::default()) };
        let mut below = self.grandchildren(&first.account)?;
        below.retain(|it| children.iter().any(|child| it.descends_from(&child.id)));
        Ok(children.iter().chain(&below).fold(Usage::default(), |sum, it| sum + it.usage))
    }
}
