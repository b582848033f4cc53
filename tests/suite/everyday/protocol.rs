//! Tasks, resources and prompts.

use serde_json::{Value, json};

use super::assert_holds;
use crate::support::{Client, Era, World, eventually};

/// A request from a client that offers the tasks extension.
fn with_tasks(client: &Client, method: &str, mut params: Value) -> Value {
    let capabilities = json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    params["_meta"] = json!({"io.modelcontextprotocol/clientCapabilities": capabilities});
    client.request(method, params)
}

fn await_as_task(client: &Client, arguments: Value) -> Value {
    with_tasks(client, "tools/call", json!({"name": "await_agent", "arguments": arguments}))["result"].take()
}

#[test]
fn a_long_wait_is_a_task_that_any_server_can_finish() {
    let world = World::new();
    let first = world.server_speaking(Era::Stateless);
    let ids = json!([first.spawn(json!({"task": "sleep 600"}))["id"]]);
    let task = await_as_task(&first, json!({"ids": ids}));
    assert_eq!([&task["resultType"], &task["status"]], ["task", "working"], "{task}");
    first.kill();

    let second = world.server_speaking(Era::Stateless);
    let get =
        || with_tasks(&second, "tasks/get", json!({"taskId": task["taskId"]}))["result"].take();
    assert_eq!(get()["statusMessage"], "0 of 1 ended");
    second.call("cancel_agent", json!({"ids": ids}));
    eventually("the task completes", || get()["status"] == "completed");
    let reply = get()["result"]["structuredContent"].take();
    assert_eq!(
        (&reply["timed_out"], &reply["agents"][0]["status"]),
        (&json!(false), &json!("cancelled"))
    );

    assert_eq!(await_as_task(&second, json!({"ids": ids}))["structuredContent"], reply);
    second.call("message_agent", json!({"id": ids[0], "text": "sleep 600"}));
    assert_eq!(get()["result"]["structuredContent"], reply, "a finished task stays finished");
}

#[test]
fn cancelling_a_task_stops_no_child_and_a_short_wait_is_no_task() {
    let world = World::new();
    let client = world.server_speaking(Era::Stateless);
    let ids = json!([client.spawn(json!({"task": "sleep 600"}))["id"]]);
    let task =
        json!({"taskId": await_as_task(&client, json!({"ids": ids, "timeout": 900}))["taskId"]});

    with_tasks(&client, "tasks/cancel", task.clone());

    assert_eq!(with_tasks(&client, "tasks/get", task)["result"]["status"], "cancelled");
    let glance = await_as_task(&client, json!({"ids": ids, "timeout": 0}));
    assert_eq!(glance["structuredContent"]["agents"][0]["status"], "running");
    assert_eq!(await_as_task(&client, json!({"ids": ["nobody"]}))["isError"], true);
    assert_eq!(
        with_tasks(&client, "tasks/get", json!({"taskId": "../token"}))["error"]["code"],
        -32602
    );
}

#[test]
fn evidence_is_readable_as_resources_page_by_page() {
    let world = World::new();
    let client = world.server();
    let list = |method| client.request(method, json!({}))["result"].to_string();
    assert_holds(&list("resources/list"), &["offshoot://agents"]);
    assert_holds(&list("resources/templates/list"), &["offshoot://agents/{id}/{part}"]);
    assert_holds(&list("prompts/list"), &["review"]);
    assert!(
        !world.state.join("offshoot.db").exists(),
        "what hosts list at start-up must take no work"
    );

    let card = client.run(json!({"task": "seq 20000 > numbers"}));
    let id = card["id"].as_str().unwrap();
    let read = |uri: &str| client.request("resources/read", json!({"uri": uri}));
    let text = |uri: &str| read(uri)["result"]["contents"][0]["text"].as_str().unwrap().to_owned();
    assert_holds(&text("offshoot://agents"), &[id]);
    assert_eq!(text(&format!("offshoot://agents/{id}")), client.evidence(&card).to_string());
    let (mut diff, mut next) = (String::new(), Some(format!("offshoot://agents/{id}/diff")));
    while let Some(uri) = next {
        diff += &text(&uri);
        next = read(&uri)["result"]["contents"][1]["text"].as_str().map(str::to_owned);
    }
    assert_eq!(diff, client.part(&card, "diff"));
    for uri in
        ["offshoot://agents/nobody", "offshoot://agentsx", &format!("offshoot://agents/{id}/plan")]
    {
        assert_eq!(read(uri)["error"]["code"], -32002, "{uri}");
    }
}
