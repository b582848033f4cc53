//! Bad input: the error names the cause, shows the corrected call and leaves nothing behind.

use serde_json::{Value, json};

use super::assert_has;
use crate::support::World;

/// A valid call with these fields changed. `null` removes one.
fn call(changes: Value) -> Value {
    let mut call =
        json!({"task": "true", "fork": "fresh", "backend": "shell", "inputs": {"files": ["src"]}});
    for (name, value) in changes.as_object().unwrap() {
        call[name] = value.clone();
    }
    call
}

#[test]
fn each_fault_is_named_and_its_corrected_call_works() {
    let world = World::new();
    world.sh("git branch base; echo edit > src/a.rs");
    let inside = world.repo.join("src/a.rs");
    let cases = [
        (json!({"fork": null}), "`fork` is required"),
        (json!({"inputs": null}), "`inputs` is required"),
        (json!({"inputs": {}}), "`inputs.files` is required"),
        (json!({"fork": "none"}), "`fork` must be one of"),
        (json!({"fork": null, "fork_turns": "none"}), "`fork_turns` is not a field: use `fork`"),
        (json!({"task": null, "prompt": "true"}), "use `task`"),
        (json!({"chekcs": ["true"]}), "use `checks`"),
        (json!({"zzz": 1}), "`zzz` is not a field"),
        (json!({"inputs": null, "files": ["src"]}), "it belongs in `inputs`"),
        (json!({"inputs": {"files": "src"}}), "`inputs.files` must be a list"),
        (json!({"inputs": "{\"files\": []}"}), "`inputs` must be an object"),
        (json!({"inputs": {"files": [], "notes": {"a": 1}}}), "`inputs.notes.a` must be a string"),
        (json!({"inputs": {"files": [], "notes": {"../a": "x"}}}), "`inputs.notes`"),
        (json!({"limits": {"seconds": "60"}}), "`limits.seconds` must be a whole number"),
        (json!({"limits": {"seconds": 0}}), "of 1 or more"),
        (json!({"limits": {"usd": 1}}), "cannot measure `limits.usd`"),
        (json!({"inputs": {"files": ["a.rs"]}}), "\"a.rs\" matches no file"),
        (json!({"inputs": {"files": ["scr/"]}}), "matches no file"),
        (json!({"inputs": {"files": ["../src"]}}), "leaves the repository"),
        (json!({"inputs": {"files": [inside]}}), "leaves the repository"),
        (json!({"write": ["/src"]}), "in `write`"),
        (json!({"inputs": {"files": [], "diff": "bsae"}}), "`inputs.diff` is \"bsae\""),
        (json!({"checks": [" "]}), "`checks` holds an empty command"),
        (json!({"backend": "bash"}), "`backend` is \"bash\""),
        (json!({"backend": "claude"}), "backend_missing: `backend` is claude"),
        (json!({"inputs": {"files": [], "env": ["HOME"]}}), "`allow.env`"),
        (json!({"inputs": {"files": [], "network": ["example.test"]}}), "`allow.network`"),
    ];
    let client = world.server();
    let objects = || world.sh("find .git -type f | sort");
    let before = objects();
    let refusals = cases.map(|(changes, cause)| {
        let refusal = client.refusal("spawn_agent", call(changes));
        assert_has(&refusal, cause);
        refusal
    });
    assert_eq!(objects(), before);
    assert_eq!(
        world.sh(
            "cd ../state; find . -path './agents/*' -o -path './work/*' -o -path './scratch/*'"
        ),
        ""
    );
    assert_eq!(client.call("list_agents", json!({}))["agents"], json!([]));
    for refusal in refusals {
        let corrected =
            refusal.split_once("Corrected call: ").unwrap_or_else(|| panic!("{refusal}")).1;
        let card = client.call("spawn_agent", corrected.parse().unwrap());
        assert_eq!(client.wait(&card)["status"], "done", "{refusal}");
    }
}

#[test]
fn what_cannot_be_corrected_is_still_named() {
    let world = World::new();
    let client = world.server();
    let deep = (0..40).fold(json!({}), |inner, _| json!({"not": inner}));
    for (changes, cause) in [
        (json!({"task": "x".repeat(3 << 20)}), "too_large: `task`"),
        (json!({"task": " "}), "`task` is empty"),
        (json!({"inputs": {"files": [], "diff": "HEAD"}}), "`inputs.diff` is empty"),
        (json!({"inputs": {"files": [], "diff": "--output=x"}}), "not a revision"),
        (json!({"inputs": {"files": ["src/{a"]}}), "not a valid glob"),
        (json!({"output_schema": {"type": "thing"}}), "`output_schema` cannot be used"),
        (json!({"output_schema": {"$ref": "http://localhost:1/schema"}}), "no remote references"),
        (json!({"output_schema": deep}), "32 levels"),
        (json!({"from": "a000"}), "unknown_agent: `from`"),
        (json!({"repo": world.home}), "not_a_repository:"),
    ] {
        assert_has(client.refusal("spawn_agent", call(changes)), cause);
    }
    assert_has(
        world.server_in(&world.home).refusal("spawn_agent", call(json!({}))),
        "not_a_repository:",
    );
    assert_eq!(world.git(&["for-each-ref", "refs/offshoot"]), "");
}

#[test]
fn an_unknown_id_is_corrected_to_the_child_that_was_meant() {
    let world = World::new();
    let client = world.server();
    let id = client.run(json!({"task": "true", "name": "scout"}))["id"].to_string();
    assert_has(
        client.refusal("await_agent", json!({"ids": ["scout"]})),
        &format!("{{\"ids\":[{id}]}}"),
    );
    assert_has(client.refusal("collect_evidence", json!({"id": "../.."})), "unknown_agent: `id`");
    assert_has(client.refusal("cancel_agent", json!({"ids": []})), "`ids` must be a list of 1");
}

#[test]
fn another_repository_needs_the_users_leave() {
    let world = World::new();
    world.sh("git clone -q . ../clone; mkdir .offshoot; echo 'allow.repos = [\"/\"]' > .offshoot/config.toml");
    let (client, elsewhere) =
        (world.server(), json!({"task": "true", "repo": world.root.join("clone")}));
    assert_has(client.refusal("spawn_agent", call(elsewhere.clone())), "`allow.repos`");
    world.sh("rm -r .offshoot");
    world.settings(&format!("allow.repos = [{:?}]", world.root));
    assert_eq!(client.run(elsewhere)["status"], "done");
}

#[test]
fn settings_load_as_editors_save_them_and_a_broken_file_is_named() {
    let world = World::new();
    let (client, file) = (world.server(), world.state.join("config.toml"));
    let text = "\u{feff}# mine\r\n[allow]\r\nforks = [\"full\"]\r\n";
    for bytes in
        [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        world.write(&file, bytes);
        assert_has(client.refusal("spawn_agent", call(json!({}))), "`allow.forks`");
    }
    world.write(&file, "\nsandbx = \"off\"\n");
    let refusal = client.refusal("spawn_agent", call(json!({})));
    ["invalid_settings:", "config.toml", "line 2", "sandbx"]
        .iter()
        .for_each(|it| assert_has(&refusal, it));
}

#[test]
fn a_repository_cannot_turn_the_sandbox_off() {
    let world = World::with_sandbox("landlock");
    world.write(".offshoot/config.toml", "sandbox = \"off\"\n");
    let client = world.server();
    assert_eq!(
        client.evidence(&client.run(json!({"task": "true"})))["context"]["sandbox"],
        "landlock"
    );
}
