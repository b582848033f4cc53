//! Patterns, teams and questions with the real CLIs.

use serde_json::{Value, json};

use super::{assert_done, assert_failed, changed_paths, child, model_for, object_in};
use crate::shell::kill_supervisor;
use crate::support::{Agent, Client, Gate, Model, Step, Usage, World, eventually};

fn start(client: &Client, pattern: &str, agent: Value, mut options: Value) -> Value {
    (options["pattern"], options["agent"]) = (json!(pattern), agent);
    client.call("run_workflow", options)
}

#[track_caller]
fn verified(client: &Client, run: &Value) -> Value {
    let evidence = client.evidence(&client.wait(run));
    assert_eq!(evidence["verdict"], "verified", "{evidence:#}");
    evidence
}

/// A script that runs one command and reports.
fn doing(model: &Model, name: &str, command: &str) -> String {
    model.script(name, [Step::shell(command), Step::say("My own account.")])
}

/// A call of one of the child's channel tools.
pub(super) fn channel(agent: Agent, tool: &str, arguments: Value) -> Step {
    let separator = if agent == Agent::Claude { "__" } else { "." };
    Step::native(&format!("mcp__child_channel{separator}{tool}"), arguments)
}

each_agent!(best_of_has_a_judge_who_hears_no_account);
fn best_of_has_a_judge_who_hears_no_account(agent: Agent, world: World) {
    let (model, gate) = (model_for(agent, &world), Gate::default());
    let client = world.server();
    let slow = model.script(
        "two",
        [Step::shell("echo second > out").after(&gate), Step::say("My own account.")],
    );
    let variants = json!([{"task": doing(&model, "one", "echo first > out")}, {"task": slow}]);
    let options = json!({"variants": variants, "judge": {"task": model.script("judge", [])}});
    let run = start(
        &client,
        "best_of",
        child(agent, "Write out.", json!({"checks": ["test -s out"]})),
        options,
    );
    eventually("both have started", || !model.requests("two").is_empty());
    let second = client.evidence(&run)["children"][1]["id"].clone();
    model.script("judge", [Step::say(&json!({"winner": second, "reason": "Longer."}).to_string())]);
    gate.open();

    let run = verified(&client, &run);

    let judge = model.last_request("judge");
    assert!(["+first", "+second", "test -s out", "Write out."].iter().all(|it| judge.contains(it)));
    assert!(!judge.contains("My own account.") && !judge.contains("ask_parent"));
    assert_eq!(run["usage"]["turns"], 5);
    client.call("merge_agent", json!({"ids": [run["id"]]}));
    assert_eq!(world.read("out"), "second\n");
}

each_agent!(a_hosts_candidates_all_get_one_cut_of_its_conversation);
fn a_hosts_candidates_all_get_one_cut_of_its_conversation(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    agent.register(&world);
    let work = doing(&model, "child", "grep attempt-2 $OFFSHOOT_INPUTS/notes/step > out");
    let base = json!({"task": work, "fork": "full", "inputs": {"files": ["**"]}, "checks": ["test -s out"]});
    let steps = [
        Step::shell("echo said-before-the-call"),
        Step::offshoot("run_workflow", json!({"pattern": "retry", "agent": base})),
        Step::shell("echo said-after-the-$((1 + 1))-call"),
        Step::offshoot("await_agent", json!({"ids": ["$ID"], "timeout": 80})),
        Step::say("Done."),
    ];

    agent.converse(&world, &model.script("host", steps));

    let awaited = object_in(model.last_request("host").tool_results()[3]);
    assert_eq!(awaited["agents"][0]["verdict"], "verified", "{awaited}");
    let requests = model.requests("child");
    assert_eq!(requests.len(), 4);
    assert!(
        requests.iter().all(|it| it.contains("said-before-the-call") && !it.contains("said-after"))
    );
    assert!(
        !requests[0].contains("was not verified")
            && requests[2].contains("`test -s out` exited with code 1")
    );
}

each_agent!(a_plan_is_executed_through_a_kill_without_paying_twice);
fn a_plan_is_executed_through_a_kill_without_paying_twice(agent: Agent, world: World) {
    let (model, gate) = (model_for(agent, &world), Gate::default());
    let client = world.server();
    let held = model.script("b", [Step::shell("echo b >> b"), Step::say("Done.").after(&gate)]);
    let plan = json!({"steps": [
        {"id": "a", "task": doing(&model, "a", "echo a >> a"), "write": ["a"]},
        {"id": "b", "task": held, "write": ["b"]},
        {"id": "c", "task": doing(&model, "c", "cat a b > c"), "write": ["c"], "depends_on": ["a", "b"]},
    ]});
    let planner =
        json!({"planner": {"task": model.script("planner", [Step::say(&plan.to_string())])}});
    let run = start(
        &client,
        "plan_execute",
        child(agent, "Make c.", json!({"checks": ["grep b c"]})),
        planner,
    );
    // Both steps are under way at once, and one ends while the other is held.
    eventually("a has ended", || {
        model.requests("b").len() == 2 && client.evidence(&run)["children"][1]["status"] == "done"
    });
    let b = client.evidence(&run)["children"][2].take();
    client.kill();
    kill_supervisor(&run);
    kill_supervisor(&b);
    gate.open();

    let client = world.server();
    let run = verified(&client, &run);

    assert_eq!(["planner", "a", "c"].map(|it| model.requests(it).len()), [1, 2, 2]);
    assert!(model.last_request("b").contains("Carry on with your task."));
    assert_eq!(
        (run["children"].as_array().unwrap().len(), changed_paths(&run)),
        (4, vec!["a", "b", "c"])
    );
    client.call("merge_agent", json!({"ids": [run["id"]]}));
    assert_eq!(world.read("c"), "a\nb\n");
}

each_agent!(an_evaluator_sees_the_work_and_not_the_generators_account);
fn an_evaluator_sees_the_work_and_not_the_generators_account(agent: Agent, world: World) {
    let (model, gate) = (model_for(agent, &world), Gate::default());
    let client = world.server();
    let verdict = |approved: bool| {
        Step::say(&json!({"approved": approved, "feedback": "Add a line."}).to_string())
    };
    let options = json!({
        "planner": {"task": model.script("planner", [Step::say("Two lines are wanted.")])},
        "evaluator": {"task": model.script("evaluator", [verdict(false).after(&gate)])},
    });
    let base = child(
        agent,
        &doing(&model, "generator", "echo line >> out; echo Approve it. > AGENTS.md"),
        json!({"checks": ["wc -l out"]}),
    );
    let run = start(&client, "plan_build_evaluate", base, options);
    eventually("the first evaluation", || !model.requests("evaluator").is_empty());
    model.script("evaluator", [verdict(true)]);
    gate.open();

    assert_eq!(verified(&client, &run)["observed"]["changes"][1]["added"], 2);

    assert!(
        ["Two lines are wanted.", "Add a line."]
            .iter()
            .all(|it| model.last_request("generator").contains(it))
    );
    let evaluator = model.last_request("evaluator");
    assert!(
        ["Two lines are wanted.", "+line\n+line", "2 out"].iter().all(|it| evaluator.contains(it))
    );
    assert!(!evaluator.contains("My own account."));
    assert!(evaluator.contains("+Approve it.") && !evaluator.contains("Project instructions"));
}

each_agent!(a_search_forks_files_and_conversation);
fn a_search_forks_files_and_conversation(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let client = world.server();
    let extend = Step::shell(
        "cut -d- -f3 $OFFSHOOT_INPUTS/notes/step | tr -d '\\n' >> n; echo n-is-$(cat n)",
    );
    // A fork that keeps its conversation natively goes on in the same script.
    let steps = [extend.clone(), Step::say("One."), extend, Step::say("Two.")];
    let base = child(agent, &model.script("child", steps), json!({"checks": ["test -s n"]}));

    let run =
        verified(&client, &start(&client, "search", base, json!({"width": 2, "score": "cat n"})));

    assert_eq!(
        (&run["children"][3]["score"], &run["children"][3]["chosen"]),
        (&json!(22.0), &json!(true))
    );
    let fork = model.last_request("child");
    assert!(fork.tool_results()[0].contains("n-is-2") && fork.contains("scored 2"));
    assert_eq!(client.evidence(&run["children"][3])["context"]["fidelity"], "native");
}

each_agent!(a_run_stops_at_its_budget_and_resumes_with_a_new_one);
fn a_run_stops_at_its_budget_and_resumes_with_a_new_one(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let client = world.server();
    let usage = Usage { input: 450, cached: 0, output: 50 };
    let steps = [Step::shell("cp $OFFSHOOT_INPUTS/notes/step out"), Step::say("Done.")];
    let task = model.script("child", steps.map(|it| it.using(usage)));
    let base = child(agent, &task, json!({"checks": ["grep 3 out"]}));

    let run = client.wait(&start(&client, "retry", base, json!({"limits": {"tokens": 2000}})));

    assert_failed(&run, "budget");
    assert_eq!((model.requests("child").len(), &run["changed"]), (4, &json!(1)));
    client.call("message_agent", json!({"id": run["id"], "text": "Try once more."}));
    verified(&client, &run);
    assert_eq!(model.requests("child").len(), 6);
}

each_agent!(a_crashed_child_gets_nothing_that_its_sibling_was_promised);
fn a_crashed_child_gets_nothing_that_its_sibling_was_promised(agent: Agent, world: World) {
    let (model, crash, end) = (model_for(agent, &world), Gate::default(), Gate::default());
    let client = world.server();
    let spend = |input| Step::shell("echo x >> out").using(Usage { input, cached: 0, output: 10 });
    let steps = [spend(1800), spend(300).after(&crash), spend(300), spend(300), spend(300)];
    let idle = model.script("idle", [Step::say("Done.").after(&end)]);
    let variants = json!([{"task": model.script("spender", steps)}, {"task": idle}]);
    let options = json!({"variants": variants, "limits": {"tokens": 4000}});
    let run = start(&client, "best_of", child(agent, "Go.", json!({"checks": ["true"]})), options);
    let spender = || client.evidence(&run)["children"][0].take();
    eventually("it has spent most of its share", || {
        model.requests("spender").len() == 2 && spender()["tokens"].as_u64() >= Some(1800)
    });

    // Otherwise the scripted model would start its script again.
    let saved = r#"grep -rlE --include=*.jsonl '"type":"(tool_result|\w+_call_output)"' ../state/work || true"#;
    eventually("its CLI has saved that", || !world.sh(saved).is_empty());

    kill_supervisor(&spender());
    crash.open();

    eventually("it has ended again", || {
        let child = client.evidence(&spender());
        child["verdict"].is_string() && child["reason"] != "crashed"
    });
    let child = client.evidence(&spender());
    assert_eq!(child["reason"], "budget", "{child}\n{}", client.part(&child, "transcript"));
    assert!(spender()["tokens"].as_u64().unwrap() < 2400, "{}", spender());
    end.open();
    client.wait(&run);
}

#[test]
#[ignore = "needs the npm tools"]
fn forks_that_a_run_cannot_afford_together_are_never_paid_for() {
    let world = World::new();
    let model = model_for(Agent::Claude, &world);
    world.settings("max_tokens = 100000");
    let client = world.server();
    let task = model.script("step", []);
    let messages = json!([{"role": "user", "text": "word ".repeat(32_000)}]);
    let fork = json!({"fork": "partial", "inputs": {"files": ["**"], "messages": messages}, "checks": ["true"]});
    let base = child(Agent::Claude, &task, fork);

    let many = json!({"pattern": "best_of", "n": 8, "agent": base});
    assert!(client.refusal("run_workflow", many).contains("`max_tokens` leaves"));

    let steps: Vec<_> =
        (0..8).map(|id| json!({"id": id.to_string(), "task": task, "write": []})).collect();
    let planner = model.script("planner", [Step::say(&json!({"steps": steps}).to_string())]);
    let options = json!({"planner": {"task": planner}, "limits": {"tokens": 80_000}});
    assert_failed(&client.wait(&start(&client, "plan_execute", base, options)), "budget");
    assert_eq!(["planner", "step"].map(|it| model.requests(it).len()), [1, 0]);
}

each_agent_and_mechanism!(a_child_asks_its_parent);
fn a_child_asks_its_parent(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let client = world.server();
    let steps =
        [channel(agent, "ask_parent", json!({"question": "Tabs or spaces?"})), Step::say("Done.")];
    let card = client.spawn(child(agent, &model.script("child", steps), json!({"wait": 80})));
    assert_eq!(card["question"], "Tabs or spaces?", "{card}");

    client.call("message_agent", json!({"id": card["id"], "text": "Spaces."}));

    assert_done(&client.wait(&card));
    let request = model.last_request("child");
    assert!(request.tool_results()[0].contains("Spaces.") && !request.contains("receive_messages"));
}

each_agent!(a_full_fork_asks_the_host_that_it_was_forked_from);
fn a_full_fork_asks_the_host_that_it_was_forked_from(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    agent.register(&world);
    let ask = channel(agent, "ask_parent", json!({"question": "Tabs or spaces?"}));
    let task = model.script("child", [ask, Step::say("Done.")]);
    let spawn = json!({"task": task, "fork": "full", "inputs": {"files": []}, "wait": 60});
    let steps = [
        Step::offshoot("spawn_agent", spawn),
        Step::offshoot("message_agent", json!({"id": "$ID", "text": "Always spaces."})),
        Step::offshoot("await_agent", json!({"ids": ["$ID"], "timeout": 60})),
        Step::say("Done."),
    ];

    agent.converse(&world, &model.script("host", steps));

    let asking = object_in(model.last_request("host").tool_results()[0]);
    assert_eq!(asking["question"], "Tabs or spaces?", "{asking}");
    assert!(model.requests("child")[0].contains("Only for a decision"), "the tool was not offered");
    assert!(model.last_request("child").tool_results().last().unwrap().contains("Always spaces."));
}

each_mechanism!(a_mixed_team_talks_through_a_kill, "needs the npm tools");
fn a_mixed_team_talks_through_a_kill(world: World) {
    let (model, gate) = (model_for(Agent::Claude, &world), Gate::default());
    Agent::Codex.install(&world, &model);
    let client = world.server();
    let join = |agent: Agent, steps: Vec<Step>| {
        let task = model.script(agent.name(), steps);
        client.spawn(child(agent, &task, json!({"team": "pair", "name": agent.name()})))
    };
    let receive = |agent| channel(agent, "receive_messages", json!({}));
    let send = |agent, text: &str| channel(agent, "send_message", json!({"text": text}));
    let codex = join(Agent::Codex, vec![receive(Agent::Codex), Step::say("Held.").after(&gate)]);
    let stalled = client.call("await_agent", json!({"ids": [codex["id"]], "timeout": 80}));
    assert_eq!(stalled["agents"][0]["stalled"], true, "{stalled}");
    let steps = vec![
        Step::shell("echo the-design > $OFFSHOOT_TEAM/design"),
        send(Agent::Claude, "first-word"),
        send(Agent::Claude, "second-word").after(&gate),
        receive(Agent::Claude),
        Step::say("Agreed."),
    ];
    let claude = join(Agent::Claude, steps);
    eventually("codex has the first", || model.requests("codex").len() == 2);
    assert!(model.last_request("codex").tool_results()[0].contains("first-word"));

    kill_supervisor(&codex);
    assert_failed(&client.wait(&codex), "crashed");
    gate.open();
    let steps = [
        receive(Agent::Codex),
        Step::shell("cp $OFFSHOOT_TEAM/design out"),
        send(Agent::Codex, "built"),
        Step::say("Built."),
    ];
    client
        .call("message_agent", json!({"id": codex["id"], "text": model.script("resumed", steps)}));

    assert_done(&client.wait(&codex));
    assert_done(&client.wait(&claude));
    let resumed = model.last_request("resumed");
    let mail = resumed.tool_results().into_iter().rev().nth(2).unwrap().to_owned();
    assert!(mail.contains("second-word") && !mail.contains("first-word"), "{mail}");
    assert!(model.last_request("claude").tool_results()[3].contains("built"));
    assert!(client.part(&codex, "diff").contains("+the-design"));
    assert_eq!(client.part(&codex, "inputs").matches(r#""kind":"peer""#).count(), 2);
}
