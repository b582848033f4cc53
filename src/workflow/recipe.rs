//! A run's options, checked.

use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Cast;
use crate::refusal::Refusal;
use crate::request::SpawnArgs;
use crate::request::workflow::{Pattern, RunLimits, WorkflowArgs};
use crate::text;

const USUAL_SECONDS: u32 = 7200;

#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub course: Course,
    pub limits: RunLimits,
    /// The base task, which planners and judges get as a note.
    pub goal: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Course {
    BestOf { casts: Vec<Cast>, stop_at_first: bool, has_judge: bool },
    Retry { attempts: usize },
    PlanExecute,
    PlanBuildEvaluate { rounds: usize },
    Search(Beam),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Beam {
    pub score: String,
    pub width: usize,
    pub depth: usize,
    pub keep: usize,
}

impl Recipe {
    /// `defaults` are the project's checks, which stand for `agent.checks` where that is absent.
    pub fn new(args: &WorkflowArgs, base: &SpawnArgs, defaults: &[String]) -> Result<Self> {
        check_options(args)?;
        let may_write = base.write.as_ref().is_none_or(|it| !it.is_empty());
        let is_verifiable =
            base.checks.as_ref().map_or(may_write && !defaults.is_empty(), |it| !it.is_empty());
        let needs_checks = |what: &str| {
            let problem =
                format!("{what} needs `agent.checks`, since nothing is verified without them");
            Refusal::invalid(problem, "Give some").set("agent.checks", vec!["<command>"])
        };
        let course = match args.pattern {
            Pattern::BestOf => {
                let casts = match (&args.variants, args.n) {
                    (Some(_), Some(_)) => {
                        let problem = "`n` and `variants` both say how many candidates there are";
                        bail!(Refusal::invalid(problem, "Give one").unset("n"))
                    }
                    (Some(variants), None) => (0..variants.len()).map(Cast::Variant).collect(),
                    (None, n) => vec![Cast::Worker; n.unwrap_or(3)],
                };
                let (stop_at_first, has_judge) =
                    (args.stop_at_first == Some(true), args.judge.is_some());
                if !is_verifiable && stop_at_first {
                    bail!(needs_checks("`stop_at_first`"));
                }
                if !is_verifiable && !has_judge {
                    bail!(needs_checks("best_of with no `judge`"));
                }
                Course::BestOf { casts, stop_at_first, has_judge }
            }
            Pattern::Retry if !is_verifiable => bail!(needs_checks("retry")),
            Pattern::Retry => Course::Retry { attempts: args.attempts.unwrap_or(3) },
            Pattern::PlanExecute if base.output_schema.is_some() => {
                let problem =
                    "plan_execute has no one result for `agent.output_schema` to describe";
                bail!(Refusal::invalid(problem, "Leave it out").unset("agent.output_schema"))
            }
            Pattern::PlanExecute => Course::PlanExecute,
            Pattern::PlanBuildEvaluate => {
                Course::PlanBuildEvaluate { rounds: args.rounds.unwrap_or(3) }
            }
            Pattern::Search => Course::Search(Beam::new(args)?),
        };
        Ok(Self { course, limits: args.limits.clone(), goal: base.task.clone() })
    }

    pub fn time(&self) -> Duration {
        Duration::from_secs(self.limits.seconds.unwrap_or(USUAL_SECONDS).into())
    }

    /// The kinds of children that it needs beside the base.
    pub fn other_casts(&self) -> Vec<Cast> {
        match &self.course {
            Course::BestOf { casts, has_judge, .. } => {
                let variants = casts.iter().copied().filter(|cast| *cast != Cast::Worker);
                variants.chain(has_judge.then_some(Cast::Judge)).collect()
            }
            Course::PlanExecute => vec![Cast::Planner],
            Course::PlanBuildEvaluate { .. } => vec![Cast::Planner, Cast::Evaluator],
            Course::Retry { .. } | Course::Search(_) => Vec::new(),
        }
    }

    /// How many children of `cast` are known to run at once.
    pub fn abreast(&self, cast: Cast) -> usize {
        match (&self.course, cast) {
            (Course::BestOf { casts, .. }, Cast::Worker | Cast::Variant(_)) => casts.len(),
            (Course::Search(beam), _) => beam.width,
            _ => 1,
        }
    }

    /// How many children of `cast` it is sure to start.
    pub fn copies(&self, cast: Cast) -> u64 {
        match &self.course {
            Course::BestOf { casts, .. } => casts.iter().filter(|it| **it == cast).count() as u64,
            _ => self.abreast(cast) as u64,
        }
    }

    /// The notes that it gives to children who also get the caller's.
    pub fn own_notes(&self) -> &'static [&'static str] {
        match self.course {
            Course::BestOf { .. } => &[],
            Course::Retry { .. } => &["last-attempt"],
            Course::PlanExecute => &["goal", "scope"],
            Course::PlanBuildEvaluate { .. } => &["goal", "plan", "feedback"],
            Course::Search(_) => &["score"],
        }
    }
}

impl Beam {
    fn new(args: &WorkflowArgs) -> Result<Self> {
        let Some(score) = args.score.clone() else {
            let remedy = "Give a command whose last line is a number";
            bail!(Refusal::invalid("search needs `score`", remedy).set("score", "<command>"));
        };
        let width = args.width.unwrap_or(3);
        let keep = args.keep.unwrap_or(width.div_ceil(2));
        if keep > width {
            bail!(Refusal::invalid("`keep` is more than `width`", "Keep fewer").set("keep", width));
        }
        Ok(Self { score, width, depth: args.depth.unwrap_or(2), keep })
    }
}

/// Refuses an option of another pattern, which would otherwise do nothing in silence.
fn check_options(args: &WorkflowArgs) -> Result<()> {
    const COMMON: [&str; 6] = ["pattern", "agent", "limits", "name", "key", "wait"];
    let own: &[&str] = match args.pattern {
        Pattern::BestOf => &["n", "variants", "stop_at_first", "judge"],
        Pattern::Retry => &["attempts"],
        Pattern::PlanExecute => &["planner"],
        Pattern::PlanBuildEvaluate => &["planner", "evaluator", "rounds"],
        Pattern::Search => &["score", "width", "depth", "keep"],
    };
    let given = serde_json::to_value(args)?;
    let mut names = given.as_object().into_iter().flatten().filter(|it| !it.1.is_null());
    if let Some((stray, _)) = names.find(|it| !COMMON.contains(&&**it.0) && !own.contains(&&**it.0))
    {
        let pattern = text::label(args.pattern);
        let problem =
            format!("`{stray}` is no option of {pattern}, which takes {}", own.join(", "));
        bail!(Refusal::invalid(problem, "Leave it out").unset(stray));
    }
    if args.limits.usd == Some(0.0) {
        bail!(Refusal::invalid("`limits.usd` is 0", "Allow some spend").set("limits.usd", 1));
    }
    Ok(())
}
