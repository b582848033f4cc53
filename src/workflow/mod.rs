//! Patterns made of ordinary children.
//!
//! A run is on record like a child, and its supervisor plays the pattern. Each of its children has
//! a step's name, and a step that is on record is never started again. So a run resumes by playing
//! its pattern from the top.

mod allowance;
mod best_of;
mod cast;
mod crew;
mod outcome;
mod plan_build_evaluate;
mod plan_execute;
mod recipe;
mod retry;
mod search;
mod steps;

use anyhow::Result;

pub use cast::{Cast, Casting, Order};
pub use recipe::Recipe;

use self::crew::Crew;
use self::outcome::Outcome;
use self::recipe::Course;
use crate::request::replies::Reason;
use crate::store::{AgentId, Failure, Store, Tenure};

/// The supervisor of a run. If this fails, whoever next asks after the run starts another.
pub fn conduct(store: &Store, id: &AgentId, tenure: &Tenure) -> Result<()> {
    let mut crew = Crew::assemble(store, id, tenure)?;
    let outcome = match crew.recipe.course.clone() {
        Course::BestOf { casts, stop_at_first, has_judge } => {
            best_of::play(&mut crew, &casts, stop_at_first, has_judge)
        }
        Course::Retry { attempts } => retry::play(&mut crew, attempts),
        Course::PlanExecute => plan_execute::play(&mut crew),
        Course::PlanBuildEvaluate { rounds } => plan_build_evaluate::play(&mut crew, rounds),
        Course::Search(beam) => search::play(&mut crew, &beam),
    };
    let outcome = outcome.unwrap_or_else(|error| {
        Outcome::default().failing(Failure::new(Reason::SetupFailed, format!("{error:#}")))
    });
    outcome.conclude(&mut crew)
}
