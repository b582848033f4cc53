//! The five patterns.

use serde_json::{Value, json};

use super::{assert_has, each, merge};
use crate::support::programs::{self, finish};
use crate::support::{Client, World};

/// Sets `$step` to a child's name in its run, and `$notes` to the directory of its notes.
pub(super) const PRELUDE: &str = "notes=$OFFSHOOT_INPUTS/notes; step=$(cat $notes/step)";

/// A run's arguments, in which the agent is a fresh shell with the whole tree and has `PRELUDE`.
pub(super) fn run_of(pattern: &str, mut agent: Value, mut options: Value) -> Value {
    agent["task"] = format!("{PRELUDE}; {}", agent["task"].as_str().unwrap_or("true")).into();
    (agent["fork"], agent["backend"]) = (json!("fresh"), json!("shell"));
    agent["inputs"] = agent.get("inputs").cloned().unwrap_or(json!({"files": ["**"]}));
    (options["pattern"], options["agent"]) = (json!(pattern), agent);
    options
}

/// The evidence of a run that has ended.
#[track_caller]
fn play(client: &Client, pattern: &str, agent: Value, options: Value) -> Value {
    client.evidence(&client.wait(&client.call("run_workflow", run_of(pattern, agent, options))))
}

#[track_caller]
pub(super) fn assert_ended(run: &Value, status: &str, verdict: &str) {
    assert_eq!((&run["status"], &run["verdict"]), (&json!(status), &json!(verdict)), "{run:#}");
}

pub(super) fn chosen(run: &Value) -> Vec<&str> {
    let children = run["children"].as_array().unwrap().iter();
    children.filter(|it| it["chosen"] == true).map(|it| it["step"].as_str().unwrap()).collect()
}

fn planner(steps: Value) -> Value {
    json!({"planner": {"task": format!("cat <<'END'\n{}\nEND", json!({"steps": steps}))}})
}

#[test]
fn best_of_ranks_by_checks_and_merges_from_one_snapshot() {
    let world = World::new();
    world.settings("max_running = 1");
    let client = world.server();
    let agent = json!({"task": "cat README.md; echo $step > out", "checks": ["grep -q 2 out"]});
    let arguments = run_of("best_of", agent, json!({"key": "k"}));
    let card = client.call("run_workflow", arguments.clone());
    world.write("README.md", "edited meanwhile\n");

    let run = client.evidence(&client.wait(&card));

    assert_ended(&run, "done", "verified");
    assert_eq!(each(&run["children"], "verdict"), ["refuted", "verified", "refuted"]);
    assert_eq!(
        (chosen(&run), &run["claimed"]["summary"]),
        (vec!["candidate-2"], &json!("# Sample"))
    );
    assert_eq!(client.call("run_workflow", arguments)["id"], run["id"]);
    assert_has(client.part(&run, "diff"), "+candidate-2");
    assert_has(client.part(&run, "checks"), "[exit code 0]");
    assert_eq!(merge(&client, &[&run], json!({}))["merged"], true);
    assert_eq!(
        (world.read("out"), world.read("README.md")),
        ("candidate-2\n".into(), "edited meanwhile\n".into())
    );

    assert_eq!(each(&client.call("list_agents", json!({}))["agents"], "pattern"), ["best_of"]);
    let children = client.call("list_agents", json!({"run": run["id"]}));
    assert_eq!(children["agents"][1]["merged"], true);
    merge(&client, &[&run], json!({"undo": true}));
    assert!(!world.repo.join("out").exists());
    finish(world.command().args(["gc", run["id"].as_str().unwrap()])).success();
    assert_eq!(world.git(&["for-each-ref", "refs/offshoot"]), "");
}

#[test]
fn a_judge_sees_the_diffs_and_checks_of_those_that_tie_and_nothing_else() {
    let world = World::new();
    let client = world.server();
    let judge = r#"cd $OFFSHOOT_INPUTS; grep -rl 'my own accoun[t]' . >&2 && exit 1
        test -z "$(ls $OLDPWD)$OFFSHOOT_CHANNEL" -a $(ls agents | wc -l) = 2 || exit 2
        echo "{\"winner\": \"$(grep -l three agents/*/diff.patch | cut -d/ -f2)\", \"reason\": \"why not\"}""#;
    let says = |word: &str| json!({"task": format!("echo {word} > out; echo my own account")});
    let variants = [says("bad"), says("two"), says("three")];
    let agent = json!({"checks": ["grep -q t out"]});

    let run = play(
        &client,
        "best_of",
        agent.clone(),
        json!({"variants": variants, "judge": {"task": judge}}),
    );
    assert_eq!(chosen(&run), ["candidate-3"], "{run:#}");
    assert_has(&run["detail"], "why not");

    // It cannot pick one that the checks ruled out.
    let stray = json!({"task": r#"echo '{"winner": "candidate-1", "reason": ""}'"#});
    let run = play(&client, "best_of", agent, json!({"variants": variants, "judge": stray}));
    assert_ended(&run, "done", "verified");
    assert_eq!(chosen(&run), ["candidate-2"]);
    assert_has(&run["detail"], "the judge gave no answer");
}

#[test]
fn best_of_can_stop_at_the_first_verified_candidate() {
    let world = World::new();
    let agent =
        json!({"task": "[ $step = candidate-2 ] || sleep 600; echo x > out", "checks": ["true"]});
    let run = play(&world.server(), "best_of", agent, json!({"stop_at_first": true}));
    assert_ended(&run, "done", "verified");
    assert_eq!(each(&run["children"], "status"), ["cancelled", "done", "cancelled"]);
}

#[test]
fn a_run_is_no_more_verified_than_its_child() {
    let world = World::new();
    let client = world.server();
    for (task, verdict, cause) in [
        ("echo bad > src/a.rs", "refuted", "exited with code 1"),
        ("true", "unchecked", "nothing changed"),
        ("echo x > src/a.rs; echo x > README.md", "unchecked", "left out"),
    ] {
        let agent = json!({"task": task, "write": ["src"], "checks": ["! grep bad src/a.rs"]});
        let run = play(&client, "retry", agent, json!({"attempts": 2}));
        assert_ended(&run, "done", verdict);
        assert_has(&run["cause"], cause);
        assert_eq!(each(&run["children"], "step"), ["attempt-1", "attempt-2"]);
        assert_has(client.refusal("merge_agent", json!({"ids": [run["id"]]})), "not verified");
    }
}

#[test]
fn a_variant_that_may_write_and_changes_nothing_leaves_the_run_unchecked() {
    let world = World::new();
    let agent = json!({"inputs": {"files": []}, "checks": ["true"]});
    let variants = json!({"variants": [{"inputs": {"files": ["src"]}}]});
    assert_ended(&play(&world.server(), "best_of", agent, variants), "done", "unchecked");
}

#[test]
fn a_step_unlocks_only_the_host_settings_that_the_caller_did() {
    let world = World::new();
    let client = world.server();
    let run = |write: &str| {
        let task = "mkdir -p .claude/agents; echo x > .claude/agents/a.md";
        let steps = json!([{"id": "a", "task": task, "write": [write]}]);
        play(&client, "plan_execute", json!({"write": ["**", ".claude/agents/"]}), planner(steps))
    };
    for wider in
        [".claude/settings.json", ".claude/", ".claude/{agents,hooks}", "src/.claude/agents"]
    {
        assert_has(&run(wider)["detail"], "wider than the caller's scope");
    }
    for within in [".claude/agents/", ".claude/agents/a.md"] {
        assert_eq!(run(within)["changed"], 1);
    }
}

#[test]
fn the_agents_limits_bind_its_planner() {
    let world = World::new();
    let (agent, planner) = (json!({"limits": {"seconds": 1}}), json!({"task": "sleep 600"}));
    let run = play(&world.server(), "plan_execute", agent, json!({"planner": planner}));
    assert_eq!(run["reason"], "timeout");
}

#[test]
fn each_retry_starts_clean_with_the_evidence_of_the_last_failure() {
    let world = World::new();
    let task =
        "ls out; cat $notes/last-attempt $OFFSHOOT_INPUTS/agents/*/checks.json; echo $step >> out";
    let agent =
        json!({"task": task, "checks": ["echo saw $(cat out); test $(cat out) = attempt-3"]});
    let run = play(&world.server(), "retry", agent, json!({"attempts": 5}));
    assert_ended(&run, "done", "verified");
    assert_eq!(each(&run["children"], "verdict"), ["refuted", "refuted", "verified"]);
    let seen = run["claimed"]["summary"].as_str().unwrap();
    assert!(seen.starts_with("The last attempt") && seen.contains("saw attempt-2"), "{seen}");
}

#[test]
fn steps_follow_their_dependencies_and_are_checked_as_a_whole() {
    let world = World::new();
    let client = world.server();
    let steps = json!([
        {"id": "both", "task": "cat new/a new/b > src/a.rs", "write": ["src/a.rs"], "depends_on": ["a", "b"]},
        {"id": "a", "task": "mkdir new; echo a > new/a", "write": ["new/a"]},
        {"id": "b", "task": "ls new >&2 && exit 1; mkdir new; echo b > new/b", "write": ["new/b"]},
    ]);
    let agent = |check: &str| json!({"inputs": {"files": ["src"]}, "write": ["src", "new"], "checks": [check]});

    let refuted = play(
        &client,
        "plan_execute",
        agent("test ! -e new/a -o ! -e new/b"),
        planner(steps.clone()),
    );
    assert_ended(&refuted, "done", "refuted");

    let run = play(&client, "plan_execute", agent("grep -q b src/a.rs"), planner(steps));
    assert_ended(&run, "done", "verified");
    assert_eq!(chosen(&run), ["step-a", "step-b", "step-both"]);
    assert_eq!(
        world.git(&["rev-parse", &format!("{}^", run["commit"].as_str().unwrap())]),
        run["snapshot"]
    );
    assert_eq!(merge(&client, &[&run], json!({}))["files"], json!(["new/a", "new/b", "src/a.rs"]));
    assert_eq!(world.read("src/a.rs"), "a\nb\n");
    assert_eq!(client.call("list_agents", json!({"run": run["id"]}))["agents"][0]["merged"], true);
}

#[test]
fn a_bad_plan_is_refused_with_the_cause_and_no_step_runs() {
    let world = World::new();
    let client = world.server();
    let step = |id: &str, write: &str, after: &[&str]| json!({"id": id, "task": "true", "write": [write], "depends_on": after});
    for (steps, cause) in [
        (
            json!([step("a", "src/a", &["b"]), step("b", "src/b", &["a"])]),
            "a cycle among the steps a, b",
        ),
        (json!([step("a", "**", &[])]), "wider than the caller's scope"),
        (json!([step("a", "../x", &[])]), "leaves the repository"),
        (json!([step("a", "src", &["z"])]), "which is no step"),
        (json!([]), "output_schema"),
    ] {
        let run = play(&client, "plan_execute", json!({"write": ["src"]}), planner(steps));
        assert_eq!((&run["status"], &run["reason"]), (&json!("failed"), &json!("invalid_result")));
        assert_has(&run["detail"], cause);
        assert_eq!(each(&run["children"], "step"), ["planner"]);
    }
}

#[test]
fn a_step_is_held_to_the_callers_scope_and_a_failed_one_ends_the_run() {
    let world = World::new();
    let client = world.server();
    let agent = json!({"write": ["src", "!src/b.rs"], "checks": ["true"]});
    let greedy =
        json!({"id": "greedy", "task": "echo x | tee src/a.rs src/b.rs", "write": ["src"]});
    let run = play(&client, "plan_execute", agent.clone(), planner(json!([greedy])));
    assert_ended(&run, "done", "unchecked");
    assert_eq!(each(&run["observed"]["changes"], "path"), ["src/a.rs"]);
    assert_eq!(each(&run["observed"]["violations"], "path"), ["src/b.rs"]);

    let steps = json!([
        {"id": "good", "task": "echo x > src/a.rs", "write": ["src/a.rs"]},
        {"id": "bad", "task": "exit 3", "write": ["src/c.rs"]},
        {"id": "never", "task": "true", "write": [], "depends_on": ["bad"]},
    ]);
    let run = play(&client, "plan_execute", agent, planner(steps));
    assert_ended(&run, "failed", "unchecked");
    assert_has(&run["detail"], "step-bad");
    assert_eq!((chosen(&run), run["children"].as_array().unwrap().len()), (vec!["step-good"], 3));
}

#[test]
fn an_evaluator_gets_the_plan_diff_and_checks_and_bounds_the_rounds() {
    let world = World::new();
    let client = world.server();
    let generator =
        "cat $notes/plan >> out; grep -h more $notes/feedback >> out; echo trust m$(echo e)";
    let evaluator = r#"cd $OFFSHOOT_INPUTS; grep -rl 'trust m[e]' . >&2 && exit 1
        grep -q 'the plan' notes/plan && grep -q '+the plan' diff.patch && grep -q 'lines: [0-9]' notes/checks || exit 2
        grep -q +more diff.patch && ok=true || ok=false; echo "{\"approved\": $ok, \"feedback\": \"more\"}""#;
    let play = |check: &str, rounds: u32| {
        let agent =
            json!({"task": generator, "checks": [format!("echo lines: $(wc -l < out); {check}")]});
        let options = json!({"rounds": rounds, "planner": {"task": "echo the plan"}, "evaluator": {"task": evaluator}});
        play(&client, "plan_build_evaluate", agent, options)
    };

    let run = play("true", 3);
    assert_ended(&run, "done", "verified");
    let steps = ["planner", "generator-1", "evaluator-1", "generator-2", "evaluator-2"];
    assert_eq!(each(&run["children"], "step"), steps);

    // Passing checks do not overrule the evaluator, nor its approval the checks.
    let (rejected, refuted) = (play("true", 1), play("false", 2));
    assert_ended(&rejected, "failed", "unchecked");
    assert_eq!((&rejected["reason"], &rejected["changed"]), (&json!("rejected"), &json!(1)));
    assert_ended(&refuted, "failed", "refuted");
    let resume = json!({"id": rejected["id"], "text": "Go on."});
    assert_has(client.refusal("message_agent", resume), "has no step left");

    merge(&client, &[&run], json!({}));
    assert_eq!(world.read("out"), "the plan\nthe plan\nmore\n");
}

#[test]
fn a_search_forks_the_best_and_prefers_what_passes_its_checks() {
    let world = World::new();
    let client = world.server();
    let agent = json!({"task": "printf ${step##*-} >> n", "checks": ["! grep 33 n"]});
    let options = json!({"width": 3, "depth": 2, "keep": 1, "score": "echo noise; cat n"});
    let run = play(&client, "search", agent.clone(), options);
    let scores: Vec<_> = run["children"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["score"].as_f64().unwrap())
        .collect();
    assert_eq!(scores, [1.0, 2.0, 3.0, 31.0, 32.0, 33.0]);
    assert_ended(&run, "done", "verified");

    let unscored = play(&client, "search", agent, json!({"score": "echo high"}));
    assert_ended(&unscored, "failed", "unchecked");
    assert_has(&unscored["detail"], "not a number");

    merge(&client, &[&run], json!({}));
    assert_eq!(world.read("n"), "32");
}

#[test]
fn bad_options_are_refused_with_the_cause_and_leave_nothing() {
    let world = World::new();
    let client = world.server();
    let checked = || json!({"checks": ["true"]});
    for (pattern, agent, options, cause) in [
        ("bestof", checked(), json!({}), r#""pattern":"best_of""#),
        ("best_of", checked(), json!({"n": 17}), "`n` must be a whole number of 1 to 16"),
        ("best_of", checked(), json!({"n": 2, "variants": [{}]}), "`n` and `variants`"),
        ("best_of", json!({}), json!({}), "needs `agent.checks`"),
        (
            "best_of",
            checked(),
            json!({"variants": [{}, {"backend": "nope"}]}),
            "in `variants[1]`, `backend`",
        ),
        ("best_of", checked(), json!({"variants": [{"checks": []}]}), "`checks` cannot be set"),
        (
            "best_of",
            checked(),
            json!({"judge": {"fork": "full"}}),
            "in `judge`, `fork` cannot be set",
        ),
        ("best_of", checked(), json!({"judge": {}}), "in `judge`, `task` is needed"),
        ("retry", checked(), json!({"width": 2}), "`width` is no option of retry"),
        ("retry", json!({"checks": ["true"], "team": "t"}), json!({}), "`agent.team`"),
        ("retry", json!({"checks": ["true"], "wait": 1}), json!({}), "beside `pattern`"),
        (
            "retry",
            json!({"checks": ["true"], "inputs": {"files": ["scr"]}}),
            json!({}),
            r#""inputs":{"files":["src"]}"#,
        ),
        (
            "plan_build_evaluate",
            json!({"inputs": {"files": [], "notes": {"plan": "Mine."}}}),
            json!({}),
            "which this pattern writes itself",
        ),
        ("plan_execute", json!({"output_schema": {}}), json!({}), "no one result"),
        ("search", json!({}), json!({}), "search needs `score`"),
        ("search", json!({}), json!({"score": " "}), "`score` holds an empty command"),
        ("search", json!({}), json!({"score": "true", "keep": 4}), "`keep` is more than `width`"),
    ] {
        assert_has(client.refusal("run_workflow", run_of(pattern, agent, options)), cause);
    }
    let bare = client.refusal("run_workflow", json!({"pattern": "retry", "agent": {"task": "x"}}));
    assert_has(&bare, "in `agent`, `fork` is required");
    assert_has(&bare, r#""agent":{"task":"x","fork":"fresh","inputs":"#);
    assert_eq!(world.state.join("agents").read_dir().map_or(0, Iterator::count), 0);
}

#[test]
fn the_largest_comparison_fits_one_reply() {
    let world = World::new();
    let client = world.server();
    let agent = json!({"task": "seq 100000; seq 3000 >&2; [ $step = level-1-1 ]"});
    let run = play(&client, "search", agent, json!({"width": 8, "depth": 8, "score": "echo 1"}));
    assert_eq!(each(&run["children"], "status").len(), 64, "{}", run["cut"]);
}

#[test]
fn a_files_faults_are_named_by_its_fields_and_a_byte_order_mark_is_none() {
    let world = World::new();
    let arguments = run_of("retry", json!({"checks": ["true"]}), json!({"limits": {"seconds": 0}}));
    world.write("../run.json", format!("\u{feff}{arguments}"));
    for source in ["../run.json", "- < ../run.json"] {
        let command =
            format!("'{}' workflow {source} 2>&1 || true", programs::offshoot().display());
        let said = world.sh(&command);
        assert!(said.contains("`limits.seconds` must be") && !said.contains("--"), "{said}");
    }
}

#[test]
fn every_example_runs() {
    let world = World::new();
    let directory = programs::offshoot().parent().unwrap().display().to_string();
    for name in ["best_of", "retry", "plan_execute", "plan_build_evaluate", "search", "team"] {
        let script = format!("{}/examples/workflows/{name}.sh", env!("CARGO_MANIFEST_DIR"));
        let output = world.sh(&format!("PATH='{directory}':$PATH '{script}'"));
        assert!(output.ends_with("test.sh passes in the parent's tree."), "{name}: {output}");
    }
}
