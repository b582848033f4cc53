//! The kinds of children in a run. Each is planned once, while the caller's conversation and
//! rights can be read, and every child of that kind is a copy.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::allowance::Allowance;
use super::{Recipe, best_of, plan_build_evaluate, steps};
use crate::git::Oid;
use crate::refusal::Refusal;
use crate::request::workflow::{Fields, Pattern, WorkflowArgs};
use crate::request::{Globs, Plan, SpawnArgs, schema, validate};
use crate::role::Role;
use crate::store::{AgentFiles, AgentId, Record};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cast {
    #[default]
    Worker,
    Variant(usize),
    Judge,
    Planner,
    Evaluator,
}

/// One child that a pattern wants, as it differs from its cast.
#[derive(Default)]
pub struct Order {
    /// Unique in the run.
    pub step: String,
    pub cast: Cast,
    pub task: Option<String>,
    pub write: Option<Globs>,
    pub output_schema: Option<Value>,
    /// Whether its work is only a part, which the checks are not meant for.
    pub is_partial: bool,
    pub notes: BTreeMap<String, String>,
    /// Children whose evidence it gets.
    pub agents: Vec<AgentId>,
    /// The tree to start from in place of the run's snapshot, and whose work that holds.
    pub start: Option<(Oid, Vec<Record>)>,
    /// The child whose conversation it carries on.
    pub fork_of: Option<Record>,
}

impl Order {
    pub fn new(cast: Cast, step: impl Into<String>) -> Self {
        Self { cast, step: step.into(), ..Self::default() }
    }

    pub fn note(mut self, name: &str, text: impl Into<String>) -> Self {
        self.notes.insert(name.into(), text.into());
        self
    }

    pub fn after(self, child: &Record) -> Self {
        Self { start: Some((child.result().clone(), vec![child.clone()])), ..self }
    }
}

impl Cast {
    /// Where its plan and conversation are kept, laid out as a child's are.
    pub fn files(self, run: &AgentFiles) -> AgentFiles {
        AgentFiles(run.casts().join(self.field()))
    }

    /// The argument that describes it.
    fn field(self) -> String {
        match self {
            Self::Worker => "agent".into(),
            Self::Variant(position) => format!("variants[{position}]"),
            Self::Judge => "judge".into(),
            Self::Planner => "planner".into(),
            Self::Evaluator => "evaluator".into(),
        }
    }

    /// Makes a spawn's refusal one of the run's own arguments.
    pub fn blame(self, error: anyhow::Error) -> anyhow::Error {
        let mut refusal = match error.downcast::<Refusal>() {
            Ok(refusal) => refusal,
            Err(other) => return other,
        };
        refusal.problem = format!("in `{}`, {}", self.field(), refusal.problem);
        refusal.corrections.retain(|_| self == Self::Worker);
        refusal.corrections.iter_mut().for_each(|(field, _)| field.insert_str(0, "agent."));
        refusal.into()
    }
}

/// Works out each cast's spawn arguments from a run's.
pub struct Casting<'a>(pub &'a WorkflowArgs);

/// What a cast that does not do the work itself is told.
struct Duty {
    task: &'static str,
    instructions: &'static str,
    output_schema: Option<Value>,
}

impl Casting<'_> {
    pub fn base(&self) -> Result<SpawnArgs> {
        let misplaced = ["name", "key", "wait"].into_iter().find(|it| has(&self.0.agent, it));
        if let Some(field) = misplaced {
            let problem = format!("`{field}` is about the run");
            let mut refusal = Refusal::invalid(problem, "Put it beside `pattern`");
            refusal =
                refusal.unset(&format!("agent.{field}")).set(field, self.0.agent[field].clone());
            bail!(refusal);
        }
        if has(&self.0.agent, "team") {
            let problem = "`agent.team` would let a run's children sway each other";
            bail!(Refusal::invalid(problem, "Leave it out").unset("agent.team"));
        }
        parse(self.0.agent.clone()).map_err(|error| Cast::Worker.blame(error))
    }

    pub fn arguments(&self, cast: Cast, recipe: &Recipe) -> Result<SpawnArgs> {
        let (base, none) = (&self.0.agent, Fields::new());
        let (fields, given) = match cast {
            Cast::Worker => (base.clone(), None),
            Cast::Variant(position) => {
                (base.clone(), self.0.variants.iter().flatten().nth(position))
            }
            Cast::Planner => (self.planner(), self.0.planner.as_ref()),
            Cast::Judge => (self.outsider(json!([])), self.0.judge.as_ref()),
            Cast::Evaluator => {
                (self.outsider(base["inputs"]["files"].clone()), self.0.evaluator.as_ref())
            }
        };
        let (given, duty) = (given.unwrap_or(&none), self.duty(cast));
        let allowed: &[&str] = match duty {
            Some(_) => &["task", "backend", "model", "limits"],
            // Candidates that were checked differently could not be ranked.
            None => &["task", "backend", "model", "limits", "fork", "inputs", "write", "role"],
        };
        if let Some(stray) = given.keys().find(|it| !allowed.contains(&it.as_str())) {
            let problem =
                format!("`{stray}` cannot be set (the fields are {})", allowed.join(", "));
            bail!(Refusal::invalid(problem, "Leave it out"));
        }
        let mut fields = overlay(fields, given);
        let is_script = fields.get("backend").is_some_and(|it| it == "shell");
        if let Some(Value::Object(limits)) =
            fields.get_mut("limits").filter(|_| is_script && cast != Cast::Worker)
        {
            // A script spends nothing, so the limits on spend that it inherits are met.
            limits.retain(|name, _| !matches!(name.as_str(), "turns" | "tokens" | "usd"));
        }
        if let Some(duty) = duty.filter(|_| !has(given, "task")) {
            if is_script {
                let problem = "`task` is needed, since the shell backend runs it as a script";
                bail!(Refusal::invalid(problem, "Give one, or name an agent as its `backend`"));
            }
            fields.insert("task".into(), duty.task.into());
        }
        let mut args = parse(fields)?;
        if let Some(name) =
            recipe.own_notes().iter().find(|it| args.inputs.notes.contains_key(**it))
        {
            let problem = format!("`inputs.notes` has {name:?}, which this pattern writes itself");
            bail!(Refusal::invalid(problem, "Give yours another name"));
        }
        if !is_script {
            // So a limit that cannot be measured, or a fork that cannot be afforded, is refused now.
            let share = Allowance::from(&recipe.limits).shared_by(recipe.abreast(cast));
            let limits = &mut args.limits;
            share.bound(&mut limits.turns, &mut limits.tokens, &mut limits.usd);
        }
        Ok(args)
    }

    /// Gives a planner, judge or evaluator its role.
    pub fn appoint(&self, cast: Cast, plan: &mut Plan) {
        let Some(Duty { instructions, output_schema, .. }) = self.duty(cast) else { return };
        plan.output_schema = output_schema;
        plan.role = Some(Role {
            name: cast.field(),
            instructions: instructions.into(),
            tools: Some(["Read", "Glob", "Grep", "Bash"].map(Into::into).into()),
            reviews: cast != Cast::Planner,
            ..Role::default()
        });
    }

    fn duty(&self, cast: Cast) -> Option<Duty> {
        let (task, instructions, output_schema) = match cast {
            Cast::Worker | Cast::Variant(_) => return None,
            Cast::Judge => ("Choose the best candidate.", best_of::JUDGE, None),
            Cast::Planner if self.0.pattern == Pattern::PlanExecute => {
                ("Split the goal into steps.", steps::PLANNER, Some(steps::schema()))
            }
            Cast::Planner => ("Plan the goal.", plan_build_evaluate::PLANNER, None),
            Cast::Evaluator => (
                "Evaluate the change.",
                plan_build_evaluate::EVALUATOR,
                Some(plan_build_evaluate::schema()),
            ),
        };
        Some(Duty { task, instructions, output_schema })
    }

    /// A planner knows what the workers will know, and changes nothing.
    fn planner(&self) -> Fields {
        self.read_only(&["backend", "model", "limits", "fork", "inputs", "from"])
    }

    /// A judge or an evaluator has no conversation, and none of the workers' other inputs.
    fn outsider(&self, files: Value) -> Fields {
        let mut fields = self.read_only(&["backend", "model", "limits"]);
        fields.extend([
            ("fork".into(), "fresh".into()),
            ("inputs".into(), json!({ "files": files })),
        ]);
        fields
    }

    fn read_only(&self, kept: &[&str]) -> Fields {
        let mut fields = self.0.agent.clone();
        fields.retain(|name, _| kept.contains(&name.as_str()));
        fields.insert("write".into(), json!([]));
        fields
    }
}

fn has(fields: &Fields, name: &str) -> bool {
    fields.get(name).is_some_and(|it| !it.is_null())
}

/// `inputs` and `limits` are overridden field by field. A model's name goes with its backend.
fn overlay(mut fields: Fields, given: &Fields) -> Fields {
    if has(given, "backend") && given.get("backend") != fields.get("backend") {
        fields.shift_remove("model");
    }
    for (name, value) in given {
        match (fields.get_mut(name), value) {
            (Some(Value::Object(old)), Value::Object(new)) => old.extend(new.clone()),
            _ => drop(fields.insert(name.clone(), value.clone())),
        }
    }
    fields
}

fn parse(fields: Fields) -> Result<SpawnArgs> {
    Ok(serde_json::from_value(validate::check(&schema::input::<SpawnArgs>(), fields)?)?)
}
