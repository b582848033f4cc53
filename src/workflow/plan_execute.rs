//! A planner's steps, run in waves. Each wave starts from the combined work of those before it.

use anyhow::Result;
use serde_json::{Value, json};

use super::crew::Crew;
use super::outcome::{Outcome, failure_of};
use super::steps::{self, Proposal, Step};
use super::{Cast, Order};
use crate::git::Oid;
use crate::request::Plan;
use crate::request::replies::Reason;
use crate::store::{Failure, Record};

pub fn play(crew: &mut Crew) -> Result<Outcome> {
    let scope = json!(crew.plan.writable().patterns()).to_string();
    let order = Order::new(Cast::Planner, "planner").note("goal", &crew.recipe.goal);
    let Some(planner) = crew.one(order.note("scope", scope))? else {
        return Ok(Outcome::default());
    };
    let Some(proposal) = crew.result(&planner)? else {
        return Ok(Outcome::default().failing(failure_of(&planner)));
    };
    let waves = match admit(proposal, &crew.plan) {
        Ok(waves) => waves,
        Err(cause) => {
            let detail = format!("the plan of {} is refused: {cause}", planner.id);
            return Ok(Outcome::default().failing(Failure::new(Reason::InvalidResult, detail)));
        }
    };
    let (mut tree, mut done) = (crew.run.snapshot.clone(), Vec::new());
    for wave in waves {
        let orders: Vec<_> = wave.into_iter().map(|it| order_for(it, crew, &tree, &done)).collect();
        let children = crew.all(&orders, |_| false)?;
        let mut failure = crew.stop.clone().or_else(|| children.iter().find_map(failure_of));
        for child in children.into_iter().filter(|it| it.failure.is_none()) {
            match add(crew, &tree, &child)? {
                Ok(combined) => {
                    tree = combined;
                    done.push(child);
                }
                Err(conflict) => failure = failure.or(Some(conflict)),
            }
        }
        if failure.is_some() {
            return Ok(Outcome::combining(tree, done).failing(failure));
        }
    }
    Ok(Outcome::combining(tree, done))
}

fn admit(proposal: Value, plan: &Plan) -> Result<Vec<Vec<Step>>, String> {
    let Proposal { steps } = serde_json::from_value(proposal).map_err(|it| it.to_string())?;
    for step in steps.iter().filter(|_| plan.backend.is_script()) {
        if let Some(rule) = plan.rights.rule_against(&step.task) {
            return Err(format!(
                "step {} runs a command that the caller's rule Bash({rule}) denies",
                step.id
            ));
        }
    }
    steps::waves(steps, plan.writable(), plan.write.as_ref())
}

fn order_for(step: Step, crew: &Crew, tree: &Oid, done: &[Record]) -> Order {
    let name = |id: &str| format!("step-{id}");
    let is_needed = |it: &&Record| step.depends_on.iter().any(|id| it.step() == name(id));
    let order = Order {
        agents: done.iter().filter(is_needed).map(|it| it.id.clone()).collect(),
        start: Some((tree.clone(), done.to_vec())),
        task: Some(step.task),
        write: Some(step.write),
        is_partial: true,
        ..Order::new(Cast::Worker, name(&step.id))
    };
    order.note(
        "goal",
        format!(
            "Your task is one step towards this goal. Others do the rest.\n\n{}",
            crew.recipe.goal
        ),
    )
}

/// `tree` with a step's changes, or the conflict between them.
fn add(crew: &Crew, tree: &Oid, child: &Record) -> Result<Result<Oid, Failure>> {
    if *tree == child.snapshot {
        return Ok(Ok(child.result().clone()));
    }
    let merged = crew.plan.repository.merge(&child.snapshot, tree, child.result())?;
    Ok(merged.conflicts.keys().next().map_or(Ok(merged.commit), |path| {
        let detail =
            format!("{} ({}) conflicts with another step in {path}", child.step(), child.id);
        Err(Failure::new(Reason::Conflict, detail))
    }))
}
