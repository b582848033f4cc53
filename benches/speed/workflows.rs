//! A run beside the same work done by single calls: the time, and what enters the parent's context.

use std::cell::Cell;

use serde_json::{Value, json};

use crate::corpus::Corpus;
use crate::support::Client;
use crate::{median, report, row, timed};

const ROUNDS: usize = 5;
const CHILDREN: usize = 4;

/// A parent that counts its calls, and the bytes of their arguments and replies.
struct Parent {
    client: Client,
    calls: Cell<usize>,
    bytes: Cell<usize>,
}

impl Parent {
    fn call(&self, tool: &str, arguments: Value) -> Value {
        let sent = arguments.to_string().len();
        let reply = self.client.call(tool, arguments);
        self.calls.set(self.calls.get() + 1);
        self.bytes.set(self.bytes.get() + sent + reply.to_string().len());
        reply
    }

    /// Spawns children side by side, and gives their cards once all have ended.
    fn spawn_all(&self, spawns: impl Iterator<Item = Value>) -> Vec<Value> {
        let ids: Vec<_> = spawns.map(|it| self.call("spawn_agent", it)["id"].take()).collect();
        let mut awaited = self.call("await_agent", json!({"ids": ids, "timeout": 80}));
        assert_eq!(awaited["timed_out"], false);
        serde_json::from_value(awaited["agents"].take()).unwrap()
    }

    /// Starts one child or run and waits for it, in one call.
    fn finish(&self, tool: &str, mut arguments: Value) -> Value {
        arguments["wait"] = json!(80);
        self.call(tool, arguments)
    }

    fn assert_merges(&self, cards: &[Value]) {
        let ids: Vec<_> = cards.iter().map(|card| &card["id"]).collect();
        assert_eq!(
            self.call("merge_agent", json!({"ids": ids, "dry_run": true}))["would_merge"],
            true
        );
    }
}

/// `mark` makes each round's trees new, so that no remembered check helps either side.
fn agent(script: &str, mark: &str) -> Value {
    json!({
        "task": format!("mark={mark}; {script}; echo Changed one file, and ran the tests."),
        "fork": "fresh", "backend": "shell", "inputs": {"files": ["**"]}, "checks": ["grep -q good made*"],
    })
}

fn candidates(mark: &str) -> impl Iterator<Item = Value> {
    let word = |number| if number == CHILDREN { "good" } else { "bad" };
    (1..=CHILDREN).map(move |n| agent(&format!("echo {} {n} $mark > made", word(n)), mark))
}

fn best_of(parent: &Parent, mark: &str) -> Vec<Value> {
    let variants: Vec<_> = candidates(mark).map(|it| json!({"task": it["task"]})).collect();
    let run = json!({"pattern": "best_of", "agent": agent("true", mark), "variants": variants});
    vec![parent.finish("run_workflow", run)]
}

fn best_of_by_hand(parent: &Parent, mark: &str) -> Vec<Value> {
    let mut cards = parent.spawn_all(candidates(mark));
    cards.retain(|card| card["verdict"] == "verified");
    cards
}

/// Fails until it is the last attempt.
fn attempt(mark: &str) -> Value {
    let step = "$(cat $OFFSHOOT_INPUTS/notes/step)";
    agent(&format!("echo {step} $mark | sed s/attempt-{CHILDREN}/good/ > made"), mark)
}

fn retry(parent: &Parent, mark: &str) -> Vec<Value> {
    let run = json!({"pattern": "retry", "agent": attempt(mark), "attempts": CHILDREN});
    vec![parent.finish("run_workflow", run)]
}

fn retry_by_hand(parent: &Parent, mark: &str) -> Vec<Value> {
    (1..=CHILDREN).fold(Vec::new(), |last, number| {
        let mut spawn = attempt(mark);
        spawn["inputs"]["notes"] = json!({"step": format!("attempt-{number}")});
        spawn["inputs"]["agents"] = last.iter().map(|card| card["id"].clone()).collect();
        vec![parent.finish("spawn_agent", spawn)]
    })
}

/// A script that prints a plan of independent steps.
fn planner(mark: &str) -> String {
    format!(
        r#"echo "{{\"steps\": [$(seq {CHILDREN} | sed 's/.*/{{"id": "&", "task": "echo good {mark} > made&", "write": ["made&"]}}/' | paste -sd,)]}}""#
    )
}

fn plan_execute(parent: &Parent, mark: &str) -> Vec<Value> {
    let run = json!({"pattern": "plan_execute", "agent": agent("true", mark), "planner": {"task": planner(mark)}});
    vec![parent.finish("run_workflow", run)]
}

fn plan_execute_by_hand(parent: &Parent, mark: &str) -> Vec<Value> {
    let spawn = |task: &Value, write: &Value| json!({"task": task, "write": write, "fork": "fresh", "backend": "shell", "inputs": {"files": ["**"]}});
    let planned = parent.finish("spawn_agent", spawn(&json!(planner(mark)), &json!([])));
    let plan: Value = planned["summary"].as_str().unwrap().parse().unwrap();
    let steps = plan["steps"].as_array().unwrap().iter().enumerate();
    parent.spawn_all(steps.map(|(position, step)| {
        let mut spawn = spawn(&step["task"], &step["write"]);
        // One child's checks are enough to have a merge check the combined tree.
        spawn["checks"] = if position == 0 { agent("", mark)["checks"].take() } else { json!([]) };
        spawn
    }))
}

const PLANNER: &str = "echo Make one good file.";
/// Approves the last round, and no other.
fn evaluator() -> String {
    format!(
        r#"[ $(wc -l < made) = {CHILDREN} ] && ok=true || ok=false; echo "{{\"approved\": $ok, \"feedback\": \"More.\"}}""#
    )
}

/// Adds a line to what the last one left.
fn builder(mark: &str) -> Value {
    agent("echo good $mark $(cat $OFFSHOOT_INPUTS/notes/step) >> made", mark)
}

fn plan_build_evaluate(parent: &Parent, mark: &str) -> Vec<Value> {
    let run = json!({
        "pattern": "plan_build_evaluate", "agent": builder(mark), "rounds": CHILDREN,
        "planner": {"task": PLANNER}, "evaluator": {"task": evaluator()},
    });
    vec![parent.finish("run_workflow", run)]
}

fn plan_build_evaluate_by_hand(parent: &Parent, mark: &str) -> Vec<Value> {
    let read_only = |task: &str| json!({"task": task, "write": [], "fork": "fresh", "backend": "shell", "inputs": {"files": ["**"]}});
    let plan = parent.finish("spawn_agent", read_only(PLANNER))["summary"].take();
    let (mut built, mut feedback) = (Value::Null, json!("None yet."));
    for round in 1..=CHILDREN {
        let mut spawn = builder(mark);
        spawn["inputs"]["notes"] =
            json!({"step": format!("generator-{round}"), "plan": plan, "feedback": feedback});
        spawn["from"] = built["id"].take();
        built = parent.finish("spawn_agent", spawn);
        let mut spawn = read_only(&evaluator());
        spawn["from"] = built["id"].clone();
        spawn["inputs"]["agents"] = json!([built["id"]]);
        spawn["inputs"]["notes"] = json!({"plan": plan});
        feedback = parent.finish("spawn_agent", spawn)["summary"].take();
    }
    vec![built]
}

const DEPTH: usize = 2;
/// The second branch of each level scores best.
const SCORE: &str = "grep -c -- -2$ made || true";

fn search(parent: &Parent, mark: &str) -> Vec<Value> {
    let run = json!({"pattern": "search", "agent": builder(mark), "score": SCORE, "width": CHILDREN / DEPTH, "depth": DEPTH});
    vec![parent.finish("run_workflow", run)]
}

fn search_by_hand(parent: &Parent, mark: &str) -> Vec<Value> {
    // The score is a second check, whose output is in the evidence.
    let score = |card: &Value| {
        let evidence = parent.call("collect_evidence", json!({"id": card["id"]}));
        let output = evidence["observed"]["checks"][1]["output"].as_str().unwrap();
        output.trim().parse::<u32>().unwrap()
    };
    vec![(1..=DEPTH).fold(Value::Null, |best, level| {
        let branches = parent.spawn_all((1..=CHILDREN / DEPTH).map(|branch| {
            let mut spawn = builder(mark);
            spawn["checks"] = json!([spawn["checks"][0], SCORE]);
            spawn["inputs"]["notes"] = json!({"step": format!("level-{level}-{branch}")});
            spawn["from"] = best["id"].clone();
            spawn
        }));
        branches.into_iter().max_by_key(score).unwrap()
    })]
}

pub fn all(corpus: &Corpus) {
    type Way = fn(&Parent, &str) -> Vec<Value>;
    let patterns: [(&str, Way, Way); 5] = [
        ("best_of", best_of, best_of_by_hand),
        ("retry", retry, retry_by_hand),
        ("plan_execute", plan_execute, plan_execute_by_hand),
        ("plan_build_evaluate", plan_build_evaluate, plan_build_evaluate_by_hand),
        ("search", search, search_by_hand),
    ];
    for (pattern, as_a_run, by_hand) in patterns {
        let [ours, theirs] = [("r", as_a_run), ("h", by_hand)].map(|(side, way)| {
            let parent =
                Parent { client: corpus.world.server(), calls: Cell::new(0), bytes: Cell::new(0) };
            let time = median(ROUNDS, |round| {
                corpus.settle();
                timed(|| {
                    parent.assert_merges(&way(&parent, &format!("{side}{}{round}", pattern.len())))
                })
            });
            corpus.settle();
            (time, [parent.bytes, parent.calls].map(|total| (total.get() / ROUNDS) as f64))
        });
        let measure =
            format!("{pattern} with {CHILDREN} workers to a checked merge, against single calls");
        report(&corpus.name, &measure, ours.0, Some(theirs.0));
        row(&corpus.name, "its arguments and replies", "bytes", ours.1[0], Some(theirs.1[0]));
        row(&corpus.name, "its turns for the parent", "calls", ours.1[1], Some(theirs.1[1]));
    }
}
