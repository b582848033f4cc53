//! The workflow examples as they stand, with real children.

use serde_json::json;

use super::model_for;
use super::workflows::channel;
use crate::support::{Agent, Model, Step, World, programs};

const FIX_ADD: &str = "sed -i 's/ - / + /' add.sh";
const FIX_MUL: &str = "sed -i 's/ + / * /' mul.sh";

fn doing(command: &str) -> [Step; 2] {
    [Step::shell(command), Step::say("Done.")]
}

#[track_caller]
fn run(world: &World, example: &str, backends: &str) -> String {
    let directory = programs::offshoot().parent().unwrap().display().to_string();
    let script = format!("{}/examples/workflows/{example}.sh", env!("CARGO_MANIFEST_DIR"));
    let output = world.sh(&format!("PATH='{directory}':$PATH '{script}' {backends}"));
    assert!(output.ends_with("test.sh passes in the parent's tree."), "{example}: {output}");
    output
}

each_agent!(the_examples_that_compare_attempts_run);
fn the_examples_that_compare_attempts_run(agent: Agent, world: World) {
    let (model, both) = (model_for(agent, &world), format!("{FIX_ADD}; {FIX_MUL}"));
    model.cue("as fast as you can", doing(FIX_ADD));
    model.cue("and document them", doing(&both));
    model.cue("with the smallest change", doing(&both));
    let name_one = r#"echo "\"id\": \"$(ls $OFFSHOOT_INPUTS/agents | head -1)\"""#;
    let pick = Step::say(r#"{"winner": "$ID", "reason": "It is as good."}"#);
    model.cue("Prefer the smallest", [Step::shell(name_one), pick]);
    let output = run(&world, "best_of", agent.name());
    assert!(output.contains("It is as good."), "{output}");

    model.cue("Make test.sh pass", doing(&both));
    run(&world, "retry", agent.name());

    let steps = [doing(FIX_ADD), doing(FIX_MUL)];
    model.cue("Fix one function", steps.into_iter().flatten());
    run(&world, "search", agent.name());
}

each_agent!(the_examples_with_a_planner_run);
fn the_examples_with_a_planner_run(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    model.cue("Fix add() and mul()", doing(&format!("{FIX_ADD}; {FIX_MUL}")));
    let step = |id: &str, fix| json!({"id": id, "task": model.script(id, doing(fix)), "write": [format!("{id}.sh")]});
    let plan = json!({"steps": [step("add", FIX_ADD), step("mul", FIX_MUL)]});
    model.cue("Plan one step", [Step::say(&plan.to_string())]);
    run(&world, "plan_execute", agent.name());

    model.cue("Keep the plan short", [Step::say("Both must be right.")]);
    model.cue("Evaluate the change", [Step::say(r#"{"approved": true, "feedback": ""}"#)]);
    run(&world, "plan_build_evaluate", agent.name());
}

#[test]
#[ignore = "needs the npm tools"]
fn the_team_example_runs_with_both_agents() {
    let (world, model) = (World::new(), Model::start());
    [Agent::Claude, Agent::Codex].iter().for_each(|it| it.install(&world, &model));
    let receive = channel(Agent::Claude, "receive_messages", json!({}));
    model.cue("Wait for a message from", [receive].into_iter().chain(doing(FIX_MUL)));
    let send = channel(Agent::Codex, "send_message", json!({"to": "builder", "text": "Multiply."}));
    model.cue("Tell your peer", [send].into_iter().chain(doing(FIX_ADD)));
    assert!(run(&world, "team", "claude codex").contains("Multiply."));
}
