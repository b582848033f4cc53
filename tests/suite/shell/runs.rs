//! A run's life: crashes, limits, cancelling and resuming.

use serde_json::{Value, json};

use super::workflows::{assert_ended, chosen, run_of};
use super::{assert_has, await_output, each, kill_supervisor, merge, supervisors_of};
use crate::support::programs::finish;
use crate::support::{Client, World, eventually};

/// The newest child of a run for `step`, once there is one.
fn child(client: &Client, run: &Value, step: &str) -> Value {
    let mut found = Value::Null;
    eventually(step, || {
        found = client.call("list_agents", json!({"run": run["id"], "name": step}))["agents"][0]
            .clone();
        !found.is_null()
    });
    found
}

/// A retry whose first attempt fails, and whose second writes the parent's answer.
fn held_at_the_second_attempt(client: &Client) -> Value {
    let task = "echo no > out; [ $step = attempt-1 ] || $OFFSHOOT channel ask 'May I?' > out";
    let agent = json!({"task": task, "checks": ["grep yes out"]});
    let run = client.call("run_workflow", run_of("retry", agent, json!({"wait": 60})));
    assert_eq!(run["question"], "May I?", "{run}");
    run
}

fn answer(client: &Client, run: &Value) -> Value {
    let awaited = client.call("await_agent", json!({"ids": [run["id"]]}));
    assert_eq!(awaited["agents"][0]["question"], "May I?", "{awaited}");
    client.call("message_agent", json!({"id": run["id"], "text": "yes"}));
    client.evidence(&client.wait(run))
}

fn kill(card: &Value) {
    kill_supervisor(card);
    eventually("its supervisor is gone", || supervisors_of(card).is_empty());
}

#[test]
fn a_run_outlives_its_server_and_its_own_supervisor() {
    let world = World::new();
    world.settings("abandon_seconds = 1");
    let first = world.server();
    let run = held_at_the_second_attempt(&first);
    first.kill();
    kill(&run);
    std::thread::sleep(std::time::Duration::from_secs(3));

    let run = answer(&world.server(), &run);

    assert_ended(&run, "done", "verified");
    assert_eq!(each(&run["children"], "step"), ["attempt-1", "attempt-2"]);
}

#[test]
fn after_everything_is_killed_only_the_unfinished_child_starts_again() {
    let world = World::new();
    let client = world.server();
    let run = held_at_the_second_attempt(&client);
    let second = child(&client, &run, "attempt-2");
    kill(&run);
    kill(&second);

    let run = answer(&client, &run);

    assert_ended(&run, "done", "verified");
    assert_eq!(each(&run["children"], "step"), ["attempt-1", "attempt-2", "attempt-2"]);
    assert_eq!(each(&run["children"], "status"), ["done", "failed", "done"]);
}

#[test]
fn a_run_that_is_killed_at_any_moment_does_each_step_once() {
    let world = World::new();
    let client = world.server();
    for pause in [0, 15, 40, 90, 200] {
        let agent = json!({"task": "printf ${step##*-} >> n", "checks": ["true"]});
        let run = client
            .call("run_workflow", run_of("search", agent, json!({"width": 2, "score": "cat n"})));
        for _ in 0..3 {
            std::thread::sleep(std::time::Duration::from_millis(pause));
            kill_supervisor(&run);
            client.call("await_agent", json!({"ids": [run["id"]], "timeout": 0}));
        }
        let run = client.evidence(&client.wait(&run));
        assert_ended(&run, "done", "verified");
        assert_has(client.part(&run, "diff"), "+22");
        let done = each(&run["children"], "status").into_iter().filter(|it| *it == "done");
        assert_eq!(done.count(), 4, "{run:#}");
    }
}

#[test]
fn a_cancelled_run_keeps_its_best_and_can_be_resumed() {
    let world = World::new();
    let client = world.server();
    let task = "echo $step > out; echo begun; [ $step = candidate-1 -o -e $notes/from-the-parent ] || sleep 600";
    let agent = json!({"task": task, "checks": ["grep 2 out"]});
    let run = client.call("run_workflow", run_of("best_of", agent, json!({"n": 2})));
    client.wait(&child(&client, &run, "candidate-1"));
    await_output(&client, &child(&client, &run, "candidate-2"), "begun");
    let resume = json!({"id": run["id"], "text": "Go on."});
    assert_has(client.refusal("message_agent", resume.clone()), "has asked nothing");

    let cancelled = client.call("cancel_agent", json!({"ids": [run["id"]]}))["agents"][0].take();
    assert_eq!((&cancelled["status"], &cancelled["changed"]), (&json!("cancelled"), &json!(1)));
    assert_eq!(each(&client.evidence(&run)["children"], "status"), ["done", "cancelled"]);

    client.call("message_agent", resume.clone());
    let run = client.evidence(&client.wait(&run));
    assert_ended(&run, "done", "verified");
    assert_eq!(each(&run["children"], "step"), ["candidate-1", "candidate-2", "candidate-2"]);
    assert_has(client.refusal("message_agent", resume), "is done");
}

#[test]
fn at_its_time_limit_a_run_ends_with_its_best_result_so_far() {
    let world = World::new();
    let client = world.server();
    let start = |check: &str| {
        let agent = json!({"task": "echo $step > out; [ $step = candidate-2 ] || sleep 600", "checks": [check]});
        client.call(
            "run_workflow",
            run_of("best_of", agent, json!({"n": 2, "limits": {"seconds": 8}})),
        )
    };
    let [good, bad] = ["true", "false"].map(start).map(|run| client.evidence(&client.wait(&run)));

    assert_ended(&good, "done", "verified");
    assert_has(&good["detail"], "`limits.seconds` (8) was reached");
    assert_ended(&bad, "failed", "refuted");
    assert_eq!((&bad["reason"], chosen(&bad)), (&json!("timeout"), vec!["candidate-2"]));
    assert_eq!(merge(&client, &[&good], json!({}))["merged"], true);
}

#[test]
fn a_runs_children_count_against_the_parents_caps() {
    let world = World::new();
    world.settings("max_children = 2");
    let client = world.server();
    let agent = json!({"task": "echo x > out", "checks": ["false"]});
    let run = client
        .evidence(&client.wait(&client.call("run_workflow", run_of("retry", agent, json!({})))));
    assert_ended(&run, "failed", "refuted");
    assert_has(&run["detail"], "`max_children`");
    assert_eq!(each(&run["children"], "step"), ["attempt-1", "attempt-2"]);
}

#[test]
fn a_run_never_goes_on_from_a_child_that_has_changed_or_gone() {
    let world = World::new();
    let client = world.server();
    let run = held_at_the_second_attempt(&client);
    let first = child(&client, &run, "attempt-1");
    let mend = json!({"id": first["id"], "text": "echo yes > out"});
    assert_has(client.refusal("message_agent", mend.clone()), "is using its work");

    client.call("cancel_agent", json!({"ids": [run["id"]]}));
    let removal = finish(world.command().args(["gc", first["id"].as_str().unwrap()]));
    assert_has(&removal.stderr, "which is not done");
    assert_ended(&client.wait(&client.call("message_agent", mend)), "done", "verified");

    let resume = json!({"id": run["id"], "text": "Go on."});
    assert_has(client.refusal("message_agent", resume), "was resumed without it");
}

#[test]
fn a_resumed_run_scores_under_the_settings_as_they_are_now() {
    let world = World::new();
    world.settings("allow.env = ['BONUS']");
    world.env("BONUS", "100");
    let client = world.server();
    let task = "echo x > out; echo begun; [ -e $notes/from-the-parent ] || sleep 600";
    let agent = json!({"task": task, "inputs": {"files": ["**"], "env": ["BONUS"]}});
    let options = json!({"width": 1, "depth": 1, "score": "echo ${#BONUS}"});
    let run = client.call("run_workflow", run_of("search", agent, options));
    await_output(&client, &child(&client, &run, "level-1-1"), "begun");
    client.call("cancel_agent", json!({"ids": [run["id"]]}));

    world.settings("allow.env = []");
    client.call("message_agent", json!({"id": run["id"], "text": "Go on."}));

    assert_eq!(client.evidence(&client.wait(&run))["children"][1]["score"], 0.0);
}
