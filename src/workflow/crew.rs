//! A run's children: starting those that are not on record, and sleeping until they end.

use std::time::Duration;

use anyhow::{Context, Result};

use super::allowance::Allowance;
use super::{Order, Recipe};
use crate::agents::{Agents, Call, Sender};
use crate::context::prompt;
use crate::evidence::{Attention, Entry, Recorder, Redactor, Runner};
use crate::os::fifo::{self, Fifo};
use crate::os::{self, files};
use crate::request::arguments::{CancelArgs, MessageArgs};
use crate::request::replies::{Reason, Status};
use crate::request::{Budget, Plan};
use crate::store::{AgentFiles, AgentId, Beacon, Failure, Record, Store, Tenure};
use crate::{supervisor, text};

/// A child's own time runs out just after the run's, in case the run's supervisor has died.
const OVERTIME: Duration = Duration::from_secs(5);

pub struct Crew<'a> {
    pub store: &'a Store,
    /// The run's record, as it was when this supervisor started.
    pub run: Record,
    pub files: AgentFiles,
    pub plan: Plan,
    pub recipe: Recipe,
    /// Why no more children are started.
    pub stop: Option<Failure>,
    /// The children of the last step, which a resumed run takes up again.
    pub latest: Vec<Record>,
    agents: Agents,
    bell: Fifo,
    beacon: Beacon,
}

impl<'a> Crew<'a> {
    pub fn assemble(store: &'a Store, id: &AgentId, tenure: &Tenure) -> Result<Self> {
        let (run, files) = (store.get(id)?, store.home.agent(id));
        Ok(Self {
            plan: files.plan()?,
            recipe: files::load(&files.recipe())?.context("the run's recipe is missing")?,
            stop: None,
            latest: Vec::new(),
            agents: Agents::for_person(store.home.clone(), run.root.clone())?,
            bell: Fifo::hold(&files.bell())?,
            beacon: tenure.beacon(&files),
            store,
            run,
            files,
        })
    }

    /// The child for `order`, once it has ended. `None` if the run stopped before it could start.
    pub fn one(&mut self, order: Order) -> Result<Option<Record>> {
        Ok(self.all(&[order], |_| false)?.pop())
    }

    /// The children for `orders`, once all have ended; the rest are cancelled when one `suffices`.
    /// If the run stops, those that were never started are missing.
    pub fn all(
        &mut self,
        orders: &[Order],
        suffices: impl Fn(&Record) -> bool,
    ) -> Result<Vec<Record>> {
        loop {
            self.bell.drain();
            let (children, beacons) = self.watch(orders)?;
            let is_due = |child: &Option<Record>| child.as_ref().is_none_or(was_interrupted);
            let due: Vec<_> = orders.iter().zip(&children).filter(|it| is_due(it.1)).collect();
            let is_over =
                due.is_empty() && beacons.is_empty() || children.iter().flatten().any(&suffices);
            if !is_over {
                self.stop = self.stop.take().or_else(|| self.interruption());
            }
            if is_over || self.stop.is_some() {
                // A replayed step must leave the children of later ones at work.
                self.halt(|child| orders.iter().any(|it| it.step == child.step()))?;
                let ended: Vec<_> = self.watch(orders)?.0.into_iter().flatten().collect();
                self.note_outage(&ended);
                if !ended.is_empty() {
                    self.latest.clone_from(&ended);
                }
                return Ok(ended);
            }
            if due.is_empty() {
                fifo::wait_for_any(beacons.iter().chain([&self.bell]), self.time_left())?;
            } else {
                self.stop = self.start(&due).err().map(|error| {
                    let setup = |it| Failure::new(Reason::SetupFailed, format!("{it:#}"));
                    error.downcast().unwrap_or_else(setup)
                });
                // Those who wait for the run also watch its children, for their questions.
                self.beacon.flash()?;
            }
        }
    }

    fn watch(&self, orders: &[Order]) -> Result<(Vec<Option<Record>>, Vec<Fifo>)> {
        let (members, mut beacons) = (self.store.members(&self.run.id)?, Vec::new());
        let mut watch = |member: &Record| {
            let (record, beacon) = supervisor::watch(self.store, &member.id)?;
            beacons.extend(beacon);
            anyhow::Ok(record)
        };
        let newest = |order: &Order| members.iter().rfind(|it| it.step() == order.step);
        let children = orders.iter().map(|it| newest(it).map(&mut watch).transpose());
        Ok((children.collect::<Result<_>>()?, beacons))
    }

    /// Starts or resumes children, each with an equal share of what is neither spent nor promised.
    fn start(&self, due: &[(&Order, &Option<Record>)]) -> Result<()> {
        let members = self.store.members(&self.run.id)?;
        let spent = self.store.usage_of(&members)?;
        let before = self.run.workflow.as_ref().map(|it| it.spent_before).unwrap_or_default();
        let mut left = Allowance::from(&self.recipe.limits).less(before, spent);
        if let Some(name) = left.exhausted() {
            return Err(Failure::new(
                Reason::Budget,
                format!("the run's `limits.{name}` was reached"),
            )
            .into());
        }
        for child in members.iter().filter(|it| !it.status.has_ended()) {
            left = left.without(self.unspent(child)?);
        }
        let bound = |budget: &mut Budget| {
            left.shared_by(due.len()).bound(&mut budget.turns, &mut budget.tokens, &mut budget.usd);
            budget.time = budget.time.min(self.time_left() + OVERTIME);
        };
        for (order, earlier) in due {
            let (verb, id) = match earlier {
                Some(child) if !child.backend.is_script() => {
                    self.resume(child, order, bound)?;
                    ("resumed", child.id.clone())
                }
                // A script that ran again on its own files would repeat its edits.
                _ => ("started", self.agents.enlist(&self.run, order, earlier.as_ref(), bound)?),
            };
            self.log(format!("{verb} {} ({id})", order.step))?;
        }
        Ok(())
    }

    /// What a child that is at work may still use.
    fn unspent(&self, child: &Record) -> Result<Allowance> {
        let share = Allowance::from(&self.store.home.agent(&child.id).plan()?.budget);
        let before = child.membership.as_ref().map(|it| it.spent_before).unwrap_or_default();
        Ok(share.less(before, self.store.usage_of(std::slice::from_ref(child))?))
    }

    fn resume(&self, child: &Record, order: &Order, bound: impl Fn(&mut Budget)) -> Result<()> {
        let files = self.store.home.agent(&child.id);
        let mut plan = files.plan()?;
        plan.budget = order.cast.files(&self.files).plan()?.budget;
        bound(&mut plan.budget);
        files.save_plan(&plan)?;
        let word = self.run.workflow.as_ref().and_then(|it| it.message.clone());
        let text = word.filter(|_| plan.has_channel()).unwrap_or_else(|| prompt::CARRY_ON.into());
        let message = MessageArgs { id: child.id.to_string(), text, inputs: None, rebase: false };
        self.agents.deliver(&message, Sender::Run).map(drop)
    }

    /// Cancels the children that are `meant` and still at work, and waits until their work is captured.
    pub fn halt(&self, meant: impl Fn(&Record) -> bool) -> Result<()> {
        loop {
            let members = self.store.members(&self.run.id)?;
            let live = members.iter().filter(|it| !it.status.has_ended() && meant(it));
            let ids: Vec<_> = live.map(|it| it.id.to_string()).collect();
            if ids.is_empty() {
                return Ok(());
            }
            self.agents.cancel(&CancelArgs { ids }, &Call::direct())?;
        }
    }

    /// If no child of a step could reach its model, neither would the next.
    fn note_outage(&mut self, ended: &[Record]) {
        let is_outage = |it: &Failure| matches!(it.reason, Reason::Auth | Reason::RateLimited);
        if self.stop.is_none() && ended.iter().all(|it| it.failure.as_ref().is_some_and(is_outage))
        {
            self.stop = ended.first().and_then(|it| it.failure.clone());
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.store.get(&self.run.id).is_ok_and(|it| it.cancel_requested)
    }

    pub fn interruption(&self) -> Option<Failure> {
        if self.is_cancelled() {
            return Some(Failure::new(Reason::Cancelled, "cancelled; its children's work is kept"));
        }
        let detail =
            format!("the run's `limits.seconds` ({}) was reached", self.recipe.time().as_secs());
        self.time_left().is_zero().then(|| Failure::new(Reason::Timeout, detail))
    }

    fn time_left(&self) -> Duration {
        Duration::from_secs(self.run.deadline.saturating_sub(os::now()))
    }

    /// Runs commands in the sandbox of the base agent, for as long as they are wanted.
    pub fn with_runner<T>(
        &self,
        is_wanted: &dyn Fn() -> bool,
        work: impl FnOnce(Runner) -> T,
    ) -> T {
        let interval = self.time_left().max(Duration::from_secs(1));
        let attention = Attention { bell: Some(&self.bell), interval, is_wanted };
        work(Runner { home: &self.store.home, plan: &self.plan, attention })
    }

    /// The result of a child that is done, under its `output_schema`.
    pub fn result<T: serde::de::DeserializeOwned>(&self, child: &Record) -> Result<Option<T>> {
        if child.status != Status::Done {
            return Ok(None);
        }
        files::load(&self.store.home.agent(&child.id).result())
    }

    /// Adds to the run's transcript.
    pub fn log(&self, text: String) -> Result<()> {
        let text = text::clip(&text, 2000) + "\n";
        Recorder::open(&self.files, Redactor::new([])?)?.record(Entry::Text { text })
    }
}

/// Whether a child ended through no fault of its own. A crash counts once.
fn was_interrupted(child: &Record) -> bool {
    let membership = child.membership.as_ref().filter(|_| child.status.has_ended());
    membership.is_some_and(|it| it.is_halted || child.has_crashed() && !it.has_crashed)
}
