//! Further turns in a child's conversation: repairs, steering and resuming.

use serde_json::{Value, json};

use super::{assert_done, assert_failed, changed_paths, child, model_for};
use crate::support::{Agent, Entry, Gate, Request, Step, World, codex_settings, eventually};

/// Fails unless `answer.txt` holds 42, with output that is not in the command itself.
const CHECK: &str = r#"echo "the answer is $(cat answer.txt)"; grep -qx 42 answer.txt"#;

/// What the child was told after its latest reply.
fn latest_prompt(request: &Request) -> String {
    let latest = request.entries.rsplit(|entry| *entry == Entry::Reply).next().unwrap();
    let texts = latest.iter().filter_map(|entry| match entry {
        Entry::User(text) => Some(text.as_str()),
        Entry::Reply | Entry::ToolResult(_) => None,
    });
    texts.collect()
}

fn schema() -> Value {
    // Claude Code refuses this dialect, and OpenAI's strict mode an optional property.
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {"bugs_found": {"type": "integer", "minimum": 0}, "note": {"type": "string"}},
        "required": ["bugs_found"],
    })
}

each_agent_and_mechanism!(a_failed_check_goes_back_to_the_same_conversation);
fn a_failed_check_goes_back_to_the_same_conversation(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let task = model.script(
        "child",
        [
            Step::create("answer.txt", "41\n"),
            Step::say("All checks pass."),
            Step::replace("answer.txt", "41", "42"),
            Step::say("Now they do."),
        ],
    );

    let more = json!({"checks": [CHECK], "limits": {"repairs": 2}});
    let card = world.server().run(child(agent, &task, more));

    assert_done(&card);
    assert_eq!((&card["verdict"], &card["summary"]), (&json!("verified"), &json!("Now they do.")));
    let requests = model.requests("child");
    assert_eq!(requests.len(), 4);
    assert!(requests[2].contains("All checks pass."));
    let prompt = latest_prompt(&requests[2]);
    assert!(prompt.contains("the answer is 41"), "{prompt}");
}

each_agent!(repairs_run_out);
fn repairs_run_out(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let steps = [Step::create("answer.txt", "41\n"), Step::say("Passes."), Step::say("It does.")];
    let task = model.script("child", steps);

    let more = json!({"checks": [CHECK], "limits": {"repairs": 1}});
    let card = world.server().run(child(agent, &task, more));

    assert_eq!(card["verdict"], "refuted", "{card:#}");
    assert_eq!(model.requests("child").len(), 3);
}

each_agent!(a_result_that_fits_the_schema_is_returned);
fn a_result_that_fits_the_schema_is_returned(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let task = model.script("child", [Step::say(r#"{"bugs_found": 3}"#)]);
    let server = world.server();

    let card = server.run(child(agent, &task, json!({"output_schema": schema()})));

    assert_done(&card);
    assert_eq!(server.evidence(&card)["claimed"]["result"], json!({"bugs_found": 3}));
    assert_eq!(model.requests("child").len(), 1);
    assert!(model.last_request("child").contains("bugs_found"));
}

each_agent!(an_invalid_result_gets_a_repair_turn);
fn an_invalid_result_gets_a_repair_turn(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let answers = [r#"{"bugs_found": -7}"#, r#"{"bugs_found": 7}"#];
    let task = model.script("child", answers.map(Step::say));
    let server = world.server();

    let card = server.run(child(agent, &task, json!({"output_schema": schema()})));

    assert_done(&card);
    assert_eq!(server.evidence(&card)["claimed"]["result"], json!({"bugs_found": 7}));
    let prompt = latest_prompt(&model.last_request("child"));
    assert!(prompt.contains("bugs_found") && prompt.contains("-7"), "{prompt}");
}

each_agent!(a_second_invalid_result_fails_and_keeps_the_changes);
fn a_second_invalid_result_fails_and_keeps_the_changes(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let steps = [Step::create("fix.txt", "fixed\n"), Step::say("Three."), Step::say("{}")];
    let task = model.script("child", steps);
    let server = world.server();

    let card = server.run(child(agent, &task, json!({"output_schema": schema()})));

    assert_failed(&card, "invalid_result");
    assert_eq!(model.requests("child").len(), 3);
    assert_eq!(changed_paths(&server.evidence(&card)), ["fix.txt"]);
}

each_agent_and_mechanism!(a_message_steers_a_running_child);
fn a_message_steers_a_running_child(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    world.write("inside.txt", "A file that was only mentioned.\n");
    let gate = Gate::default();
    // The command gives the message time to travel from the server to the CLI.
    let task = model.script("child", [Step::shell("sleep 1").after(&gate), Step::say("Steered.")]);
    let card = world.server().spawn(child(agent, &task, json!({})));
    eventually("the child asks its model", || !model.requests("child").is_empty());

    let server = world.server();
    let text = "Leave @inside.txt alone.";
    let steered = server.call("message_agent", json!({"id": card["id"], "text": text}));
    gate.open();

    assert_eq!(steered["status"], "running");
    let card = server.wait(&card);
    assert_done(&card);
    assert_eq!(card["summary"], "Steered.");
    let requests = model.requests("child");
    assert_eq!(requests.len(), 2, "the message belongs in the turn that was running");
    assert_eq!(requests[1].body.to_string().matches(text).count(), 1);
    assert!(!requests[1].contains("only mentioned"));
    assert!(server.part(&card, "transcript").contains(text));
}

each_agent!(a_task_of_a_megabyte_arrives_whole);
fn a_task_of_a_megabyte_arrives_whole(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    // With its usual window, Codex compacts a conversation of this size before it answers.
    codex_settings(&world, "model_context_window = 1_000_000");
    let lines: String =
        (0..44_000).map(|line| format!("line {line:05} of the task\u{e9}\n")).collect();
    let task = lines + &model.script("child", [Step::say("Read it.")]);
    assert!(task.len() > 1 << 20);

    assert_done(&world.server().run(child(agent, &task, json!({}))));

    assert!(model.last_request("child").contains(&task));
}

each_agent!(a_message_during_the_last_reply_is_not_lost);
fn a_message_during_the_last_reply_is_not_lost(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let gate = Gate::default();
    let task = model.script("child", [Step::say("Finished.").after(&gate)]);
    let server = world.server();
    let card = server.spawn(child(agent, &task, json!({})));
    eventually("the child asks its model", || !model.requests("child").is_empty());

    let text = model.script("late", [Step::create("late.txt", "late\n"), Step::say("That too.")]);
    server.call("message_agent", json!({"id": card["id"], "text": text}));
    gate.open();

    let card = server.wait(&card);
    assert_done(&card);
    assert_eq!(card["summary"], "That too.");
    assert_eq!(changed_paths(&server.evidence(&card)), ["late.txt"]);
    assert_eq!(model.last_request("late").body.to_string().matches(&text).count(), 1);
}

each_agent_and_mechanism!(an_ended_child_resumes_from_a_new_server);
fn an_ended_child_resumes_from_a_new_server(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let steps = [Step::create("answer.txt", "42\n"), Step::say("The password is plum.")];
    let task = model.script("child", steps);
    let server = world.server();
    let card = server.run(child(agent, &task, json!({"checks": [CHECK]})));
    assert_eq!(card["verdict"], "verified", "{card:#}");
    server.kill();

    let gate = Gate::default();
    let change = Step::shell("mv answer.txt old.txt && echo 43 > answer.txt").after(&gate);
    let text = model.script("again", [change, Step::say("Changed.")]);
    let server = world.server();
    let resumed = server.call("message_agent", json!({"id": card["id"], "text": text}));
    gate.open();

    assert_eq!((&resumed["id"], &resumed["verdict"]), (&card["id"], &Value::Null));
    let card = server.wait(&resumed);
    assert_done(&card);
    assert_eq!((&card["verdict"], &card["summary"]), (&json!("refuted"), &json!("Changed.")));
    assert_eq!(changed_paths(&server.evidence(&card)), ["answer.txt", "old.txt"]);
    let request = model.last_request("again");
    assert!(request.contains(&task) && request.contains("The password is plum."));
    assert_eq!(request.tool_results().len(), 2, "the earlier tool call is still a tool call");
}

#[test]
#[ignore = "needs the npm tools"]
fn a_child_that_died_before_claude_code_saved_its_task_resumes_with_it() {
    let (world, gate) = (World::new(), Gate::default());
    let (model, client) = (model_for(Agent::Claude, &world), world.server());
    let task = model.script("child", [Step::say("Done.").after(&gate)]);
    let card = client.spawn(child(Agent::Claude, &task, json!({})));
    let saved = "../state/work/*/home/.claude/projects/*/*.jsonl";
    eventually("it has begun to save", || !world.sh(&format!("cat {saved} || true")).is_empty());
    eventually("it has asked", || model.requests("child").len() == 1);
    crate::shell::kill_supervisor(&card);
    // Its warden holds this lock until the CLI has gone.
    world.sh(&format!("flock ../state/work/*/occupancy sed -i '/\"parentUuid\"/d' {saved}"));
    assert_failed(&client.wait(&card), "crashed");

    gate.open();
    client.call("message_agent", json!({"id": card["id"], "text": "Go on."}));
    let card = client.wait(&card);
    assert_eq!(card["summary"], "Done.", "{card}");
}
