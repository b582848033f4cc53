//! A review in one line, from the command line and as a prompt.

use serde_json::{Value, json};

use super::{assert_holds, exits};
use crate::support::{Agent, Model, Step, World};

fn branch_with_work(world: &World) {
    world.git(&["switch", "-qc", "feature"]);
    world.write("src/a.rs", "pub fn committed() {}\n");
    world.commit("The author's excuse");
    world.write("src/new.rs", "pub fn untracked() {}\n");
}

fn findings(locations: &[&str]) -> String {
    let finding = |it| json!({"issue": "It is unused.", "location": it, "reason": "Nothing calls it.", "severity": "high"});
    json!({"findings": locations.iter().map(finding).collect::<Value>()}).to_string()
}

#[test]
fn the_exit_status_says_whether_there_are_findings() {
    let world = World::new();
    let reviewer = |answer: String| {
        let script = format!("grep -q 'fn untracked' && echo '{answer}'");
        world.settings(&format!("backends.canned.command = {}", json!(["sh", "-c", script])));
    };
    reviewer(findings(&[]));
    assert_holds(&exits(2, &world, "review -b canned"), &["`--diff` is empty"]);
    branch_with_work(&world);
    assert_holds(&exits(0, &world, "review -b canned"), &["No findings"]);

    // Longer than an overview's room for a result.
    reviewer(findings(&[["src/a.rs:1"; 150].as_slice(), &["src/gone.rs:9"]].concat()));
    let shown = exits(1, &world, "review -b canned");
    assert_holds(
        &shown,
        &["high  src/a.rs:1\n  │ It is unused.", "src/gone.rs:9  (no such place)", "151 findings"],
    );
    reviewer("Looks fine.".into());
    assert_holds(&exits(3, &world, "review -b canned"), &["invalid_result"]);
}

each_agent!(a_branch_is_reviewed_by);
fn a_branch_is_reviewed_by(agent: Agent, world: World) {
    let model = Model::start();
    agent.install(&world, &model);
    branch_with_work(&world);
    let requirements = model.script("review", [Step::say(&findings(&["src/new.rs:1"]))]);

    let shown = exits(1, &world, &format!("review -b {} '{requirements}'", agent.name()));

    assert_holds(&shown, &["high  src/new.rs:1", "1 finding from", "tokens"]);
    let request = model.last_request("review");
    assert!(request.contains("+pub fn committed") && request.contains("+pub fn untracked"));
    assert!(!request.contains("excuse"));
}

#[test]
fn the_review_prompt_holds_a_call_that_works() {
    let world = World::new();
    branch_with_work(&world);
    world.settings(&format!("backends.canned.command = {}", json!(["echo", findings(&[])])));
    let client = world.server();
    let call_for = |arguments: Value| {
        let prompt =
            client.request("prompts/get", json!({"name": "review", "arguments": arguments}));
        let text = prompt["result"]["messages"][0]["content"]["text"].as_str().unwrap();
        text.split("\n\n").nth(1).unwrap().parse::<Value>().unwrap()
    };
    assert_eq!(call_for(json!({"base": "HEAD~"}))["inputs"]["diff"], "HEAD~");
    let mut call = call_for(json!({"base": ""}));
    assert_eq!(call["inputs"]["diff"], "main");
    call["backend"] = "canned".into();
    assert_eq!(client.evidence(&client.run(call))["claimed"]["result"], json!({"findings": []}));
    assert_eq!(client.request("prompts/get", json!({"name": "other"}))["error"]["code"], -32602);
}
