//! What is recorded of a child's run: one transcript format, every command, and usage.

use serde_json::{Value, json};

use super::{assert_done, changed_paths, child, model_for};
use crate::support::{Agent, Step, Usage, World};

each_agent!(the_transcript_has_one_format);
fn the_transcript_has_one_format(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let task = model.script("child", [Step::shell("expr 1234 + 4321"), Step::say("Added up.")]);
    let server = world.server();

    let transcript = server.part(&server.run(child(agent, &task, json!({}))), "transcript");

    let rows = transcript.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rows: Vec<_> = rows.filter(|row| row["type"] != "notice").collect();
    let expected = [
        ("prompt", task.as_str()),
        ("tool_call", "expr 1234 + 4321"),
        ("tool_result", "5555"),
        ("text", "Added up."),
    ];
    assert_eq!(rows.len(), expected.len(), "{transcript}");
    for (row, (kind, text)) in rows.iter().zip(expected) {
        assert!(row["type"] == kind && row.to_string().contains(text), "{kind}: {transcript}");
    }
}

each_agent!(every_command_is_recorded);
fn every_command_is_recorded(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    // Codex emits no command event for a quick failure that reads like a sandbox denial.
    let commands = ["echo plain", "echo permission denied; exit 1", "echo last; exit 7"];
    let task =
        model.script("child", commands.map(Step::shell).into_iter().chain([Step::say("Ran.")]));
    let server = world.server();

    let recorded = server.part(&server.run(child(agent, &task, json!({}))), "commands");

    for command in commands {
        assert_eq!(recorded.matches(command).count(), 1, "{command}: {recorded}");
    }
}

each_agent!(usage_is_counted_once);
fn usage_is_counted_once(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let step = |step: Step, input, cached, output| step.using(Usage { input, cached, output });
    // Claude Code repeats a reply's usage for each of its blocks, and this edit has two.
    let edit = Step::replace("src/a.rs", "pub fn a() {}", "pub fn z() {}");
    let task =
        model.script("child", [step(edit, 1000, 0, 30), step(Step::say("One."), 200, 900, 5)]);
    let counts = |card: &Value| {
        ["input_tokens", "cached_input_tokens", "output_tokens", "turns"]
            .map(|name| card["usage"][name].as_u64().unwrap_or_else(|| panic!("{name}: {card:#}")))
    };
    let server = world.server();

    let first = server.run(child(agent, &task, json!({})));
    assert_eq!(counts(&first), [1200, 900, 35, 2]);

    // Both CLIs report totals that include the turns before a resume.
    let text = model.script("more", [step(Step::say("Two."), 40, 1100, 2)]);
    let second =
        server.wait(&server.call("message_agent", json!({"id": first["id"], "text": text})));
    assert_eq!(counts(&second), [1240, 2000, 37, 3]);

    let [before, after] = [first, second].map(|card| card["usage"]["usd"].as_f64());
    match agent {
        Agent::Claude => {
            let (before, after) = (before.unwrap(), after.unwrap());
            assert!(before < after && after < 1.5 * before, "{before} then {after}");
        }
        Agent::Codex => assert_eq!((before, after), (None, None)),
    }
}

#[test]
#[ignore = "needs the npm tools"]
fn a_codex_model_that_calls_tools_directly_is_recorded_too() {
    let world = World::new();
    let model = model_for(Agent::Codex, &world);
    let denied = "echo permission denied; exit 1";
    let steps = [Step::create("new.txt", "new\n"), Step::shell(denied), Step::say("Direct.")];
    let task = model.script("child", steps);
    let server = world.server();

    let card = server.run(child(Agent::Codex, &task, json!({"model": "gpt-5.5"})));

    assert_done(&card);
    assert!(model.last_request("child").body["tools"].is_array());
    assert_eq!(changed_paths(&server.evidence(&card)), ["new.txt"]);
    let recorded = server.part(&card, "commands");
    assert_eq!(recorded.matches(denied).count(), 1, "{recorded}");
}
