//! A planner's steps, checked and put in waves.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::request::Globs;
use crate::text;
use crate::workspace::PROTECTED;

pub const PLANNER: &str = "Read the code that the goal touches, then split the goal into the \
    fewest steps that other agents can each do alone. Give each a short `id`, a `task` that is \
    complete by itself, the globs that it may `write`, within the note `scope`, and the ids of the \
    steps that it `depends_on`. Steps that do not depend on each other run at once, so give them \
    separate files. Their work is combined and checked as a whole.";

pub fn schema() -> Value {
    let strings = json!({ "type": "array", "items": { "type": "string" }, "maxItems": 100 });
    let step = json!({
        "type": "object",
        "required": ["id", "task", "write"],
        "additionalProperties": false,
        "properties": {
            "id": { "type": "string", "pattern": "^[A-Za-z0-9_.-]{1,40}$" },
            "task": { "type": "string", "pattern": "\\S", "maxLength": 100_000 },
            "write": strings,
            "depends_on": strings,
        },
    });
    let steps = json!({ "type": "array", "items": step, "minItems": 1, "maxItems": 32 });
    json!({ "type": "object", "required": ["steps"], "properties": { "steps": steps } })
}

#[derive(Deserialize)]
pub struct Proposal {
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Step {
    pub id: String,
    pub task: String,
    pub write: Globs,
    #[serde(default)]
    pub depends_on: Vec<String>,
}

/// Groups steps that can run at once: each comes after those that it depends on, and never beside
/// one that may write the same file. `named` is the caller's `write`, if it gave one. The error
/// says why the plan is refused.
pub fn waves(
    mut steps: Vec<Step>,
    scope: &Globs,
    named: Option<&Globs>,
) -> Result<Vec<Vec<Step>>, String> {
    let mut ids = BTreeSet::new();
    if let Some(step) = steps.iter().find(|it| !ids.insert(it.id.clone())) {
        return Err(format!("two steps are called {}", step.id));
    }
    for step in &steps {
        if let Some(unknown) = step.depends_on.iter().find(|it| !ids.contains(*it)) {
            return Err(format!(
                "step {} depends on {:?}, which is no step",
                step.id,
                text::clip(unknown, 60)
            ));
        }
        if let Some(pattern) = step.write.beyond(scope).or_else(|| unlocked(&step.write, named)) {
            let pattern = text::clip(pattern, 100);
            return Err(format!(
                "step {} would write {pattern:?}, which is wider than the caller's scope",
                step.id
            ));
        }
    }
    let mut waves = Vec::new();
    while !steps.is_empty() {
        let mut wave: Vec<Step> = Vec::new();
        for step in std::mem::take(&mut steps) {
            let is_ready = step.depends_on.iter().all(|it| !ids.contains(it))
                && wave.iter().all(|other| !other.write.overlaps(&step.write));
            if is_ready { &mut wave } else { &mut steps }.push(step);
        }
        if wave.is_empty() {
            let stuck: Vec<_> = steps.iter().map(|it| it.id.as_str()).collect();
            return Err(format!("there is a cycle among the steps {}", stuck.join(", ")));
        }
        ids.retain(|id| wave.iter().all(|step| step.id != *id));
        waves.push(wave);
    }
    Ok(waves)
}

/// A pattern that unlocks a host's configuration where the caller's own `write` does not. It must
/// be one of the caller's, or a plain path that one of those unlocks.
fn unlocked<'a>(write: &'a Globs, named: Option<&Globs>) -> Option<&'a str> {
    let is_granted = |pattern: &String, part: &str| {
        let path = pattern.trim_start_matches("./").trim_end_matches('/');
        let is_plain = !path.contains(['*', '?', '[', '{', '\\']);
        named.is_some_and(|it| {
            it.patterns().contains(pattern) || is_plain && it.names(path.as_bytes(), part)
        })
    };
    let is_protected = |part: &&str| PROTECTED.iter().any(|name| part.eq_ignore_ascii_case(name));
    let mut positive = write.patterns().iter().filter(|it| !it.starts_with('!'));
    positive
        .find(|it| it.split('/').filter(is_protected).any(|part| !is_granted(it, part)))
        .map(String::as_str)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn globs(pattern: &str) -> Globs {
        vec![pattern.to_owned()].try_into().unwrap()
    }

    /// Steps that depend only on lower numbers, in any order.
    fn acyclic() -> impl Strategy<Value = Vec<Step>> {
        let step = (prop::collection::vec(any::<prop::sample::Index>(), 0..3), "src/[a-c](/[ab])?");
        let numbered = |drawn: Vec<(Vec<prop::sample::Index>, String)>| {
            let step =
                |(number, (earlier, write)): (usize, (Vec<prop::sample::Index>, String))| Step {
                    id: number.to_string(),
                    task: String::new(),
                    write: globs(&write),
                    depends_on: earlier
                        .iter()
                        .filter(|_| number > 0)
                        .map(|it| it.index(number).to_string())
                        .collect(),
                };
            drawn.into_iter().enumerate().map(step).collect::<Vec<_>>()
        };
        prop::collection::vec(step, 1..8).prop_map(numbered).prop_shuffle()
    }

    proptest! {
        #![proptest_config(crate::seeded(48))]
        #[test]
        fn each_step_runs_once_after_its_dependencies_and_apart_from_its_rivals(steps in acyclic()) {
            let waves = waves(steps.clone(), &globs("src"), None).unwrap();
            let wave_of = |id: &str| waves.iter().position(|wave| wave.iter().any(|it| it.id == id)).unwrap();
            prop_assert_eq!(waves.concat().len(), steps.len());
            for step in &steps {
                prop_assert!(step.depends_on.iter().all(|it| wave_of(it) < wave_of(&step.id)));
                let holds = |other: &&Step| other.id != step.id && other.write.patterns()[0].starts_with(&step.write.patterns()[0]);
                prop_assert!(steps.iter().filter(holds).all(|it| wave_of(&it.id) != wave_of(&step.id)));
            }
        }

        #[test]
        fn one_fault_anywhere_refuses_the_plan(steps in acyclic(), place: prop::sample::Index) {
            let (place, scope) = (place.index(steps.len()), globs("src"));
            let refusal = |spoil: &dyn Fn(&mut Vec<Step>)| {
                let mut steps = steps.clone();
                spoil(&mut steps);
                waves(steps, &scope, None).unwrap_err()
            };
            let cycle = |steps: &mut Vec<Step>| {
                let Step { id, depends_on, .. } = steps[place].clone();
                let earlier = steps.iter().position(|it| depends_on.contains(&it.id));
                steps[earlier.unwrap_or(place)].depends_on.push(id);
            };
            prop_assert!(refusal(&cycle).contains("cycle"));
            prop_assert!(refusal(&|it| it[place].depends_on.push("x".into())).contains("no step"));
            prop_assert!(refusal(&|it| it.push(it[place].clone())).contains("two steps"));
            prop_assert!(refusal(&|it| it[place].write = globs("**")).contains("wider"));
            prop_assert!(refusal(&|it| it[place].write = globs("src/.claude/")).contains("wider"));
        }
    }
}
