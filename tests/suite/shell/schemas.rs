//! The tool list and `schemas/`.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Era, World};

fn tools(world: &World, era: Era) -> Vec<Value> {
    let reply = world.server_speaking(era).request("tools/list", json!({}));
    reply["result"]["tools"].as_array().unwrap().clone()
}

#[test]
fn the_schemas_directory_is_current() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("schemas");
    let mut generated = BTreeMap::new();
    for tool in tools(&World::new(), Era::Handshake) {
        for side in ["input", "output"] {
            let name = format!("{}.{side}.json", tool["name"].as_str().unwrap());
            generated.insert(name, format!("{:#}\n", tool[format!("{side}Schema")]));
        }
    }
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        generated
            .iter()
            .for_each(|(name, text)| std::fs::write(directory.join(name), text).unwrap());
    }
    let stored = directory.read_dir().unwrap().flatten().map(|file| {
        (file.file_name().into_string().unwrap(), std::fs::read_to_string(file.path()).unwrap())
    });
    assert!(
        stored.collect::<BTreeMap<_, _>>() == generated,
        "run `UPDATE_SCHEMAS=1 cargo test schemas`"
    );
}

#[test]
fn the_tool_list_is_small_and_the_same_in_both_eras() {
    let world = World::new();
    let listed = tools(&world, Era::Stateless);
    assert_eq!(listed, tools(&world, Era::Handshake));
    let size = |value: &Value| value.to_string().len();
    assert!(listed.iter().all(|tool| size(&tool["inputSchema"]) < 4000));
    let total: usize = listed
        .iter()
        .flat_map(|it| ["name", "description", "inputSchema"].map(|key| size(&it[key])))
        .sum();
    assert!(total < 12_000, "{total}");
    assert_eq!(listed[0]["inputSchema"]["required"], json!(["task", "fork", "inputs"]));
}

#[test]
fn replies_follow_their_output_schemas() {
    let world = World::new();
    let (listed, client) = (tools(&world, Era::Handshake), world.server());
    let call = |name: &str, arguments| {
        let reply = client.call(name, arguments);
        let schema = &listed.iter().find(|tool| tool["name"] == name).unwrap()["outputSchema"];
        jsonschema::validate(schema, &reply).unwrap_or_else(|error| panic!("{name}: {error}"));
        reply
    };
    let spawn = json!({
        "task": "echo x > src/a.rs; echo x > stray; echo [1]", "fork": "fresh", "backend": "shell", "wait": 60,
        "inputs": {"files": ["src"]}, "checks": ["false"], "output_schema": {"type": "array"},
    });
    let id = call("spawn_agent", spawn)["id"].clone();
    call("collect_evidence", json!({"id": id}));
    call("collect_evidence", json!({"id": id, "part": "diff"}));
    call("merge_agent", json!({"ids": [id], "force": true}));
    call("message_agent", json!({"id": id, "text": "sleep 60"}));
    call("await_agent", json!({"ids": [id], "timeout": 0}));
    call("cancel_agent", json!({"ids": [id]}));
    let agent = json!({"task": "echo x > out", "fork": "fresh", "backend": "shell", "inputs": {"files": ["**"]}});
    let run =
        json!({"pattern": "search", "agent": agent, "depth": 1, "score": "echo 1", "wait": 60});
    call("collect_evidence", json!({"id": call("run_workflow", run)["id"]}));
    call("list_agents", json!({}));
}
