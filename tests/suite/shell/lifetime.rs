//! Children outlive servers, and nothing outlives a child.

use serde_json::json;

use super::{assert_has, await_output, each, kill_supervisor, processes_with, status};
use crate::support::{World, eventually, programs};

#[test]
fn a_child_outlives_its_server_and_another_awaits_it() {
    let world = World::new();
    let first = world.server();
    let card = first.spawn(json!({"task": "sleep 0.5; echo survived"}));
    first.kill();
    assert_eq!(world.server().wait(&card)["summary"], "survived");
}

each_mechanism!(no_process_remains_however_a_child_ends);
fn no_process_remains_however_a_child_ends(world: World) {
    let client = world.server();
    let sleeper = format!("sleep 600.{}", client.pid());
    for (ending, reason) in [
        ("exit", json!(null)),
        ("cancel", json!("cancelled")),
        ("kill", json!("crashed")),
        ("time", json!("timeout")),
    ] {
        let rest = if ending == "exit" { "true" } else { "trap '' TERM; sleep 600" };
        let task =
            format!("echo work > made; (env -i setsid {sleeper} &); sleep 0.1; echo ready; {rest}");
        let card = client.spawn(
            json!({"task": task, "limits": {"seconds": if ending == "time" { 2 } else { 600 }}}),
        );
        await_output(&client, &card, "ready");
        match ending {
            "cancel" => drop(client.call("cancel_agent", json!({"ids": [card["id"]]}))),
            "kill" => kill_supervisor(&card),
            _ => {}
        }
        let card = client.wait(&card);
        assert_eq!((&card["reason"], &card["changed"]), (&reason, &json!(1)), "{card}");
        assert_eq!(processes_with(&sleeper), [], "{ending}");
    }
}

#[test]
fn a_repeated_key_gives_the_same_child_even_from_two_servers_at_once() {
    let world = World::new();
    let (servers, call) = (
        [world.server(), world.server()],
        json!({"task": "sleep 600", "key": "once", "wait": 0.1}),
    );
    let cards = std::thread::scope(|scope| {
        servers
            .each_ref()
            .map(|client| scope.spawn(|| client.spawn(call.clone())))
            .map(|it| it.join().unwrap())
    });
    world.write("README.md", "the tree moved on\n");
    assert_eq!([&cards[1]["id"], &servers[0].spawn(call)["id"]], [&cards[0]["id"]; 2]);
    assert_eq!(world.git(&["for-each-ref", "refs/offshoot"]).lines().count(), 1);
    let other = json!({"task": "true", "key": "once", "fork": "fresh", "backend": "shell", "inputs": {"files": []}});
    assert_has(servers[0].refusal("spawn_agent", other), "key_conflict:");
}

#[test]
fn a_wait_ends_with_the_first_child_or_on_time() {
    let world = World::new();
    let client = world.server();
    let ids =
        ["sleep 600", "sleep 0.2"].map(|task| client.spawn(json!({"task": task}))["id"].clone());
    let any = client.call("await_agent", json!({"ids": ids, "until": "any"}));
    assert_eq!(
        (&any["timed_out"], each(&any["agents"], "status")),
        (&json!(false), vec!["running", "done"])
    );
    assert_eq!(client.call("await_agent", json!({"ids": ids, "timeout": 0.2}))["timed_out"], true);
}

#[test]
fn the_queue_is_fair_across_servers_and_survives_a_dead_supervisor() {
    let world = World::new();
    world.settings("max_running = 1");
    let servers = [world.server(), world.server()];
    let cards: Vec<_> =
        (0..4).map(|n| servers[n % 2].spawn(json!({"task": "echo ready; sleep 600"}))).collect();
    let client = &servers[0];
    await_output(client, &cards[0], "ready");
    assert_eq!(status(client, &cards[1]), "queued");
    client.call("cancel_agent", json!({"ids": [cards[1]["id"]]}));
    kill_supervisor(&cards[0]);
    await_output(client, &cards[2], "ready");
    assert_eq!(
        cards.iter().map(|card| status(client, card)).collect::<Vec<_>>(),
        ["failed", "cancelled", "running", "queued"]
    );
}

#[test]
fn a_child_whose_servers_are_all_gone_is_stopped_and_can_be_resumed() {
    let world = World::new();
    world.settings("abandon_seconds = 1");
    let (first, second) = (world.server(), world.server());
    let [alone, awaited] =
        [(); 2].map(|()| first.spawn(json!({"task": "echo work > made; echo ready; sleep 600"})));
    await_output(&first, &alone, "ready");
    status(&second, &awaited);
    first.kill();
    eventually("it is abandoned", || second.evidence(&alone)["reason"] == "abandoned");
    assert_eq!(status(&second, &awaited), "running");
    second.call("message_agent", json!({"id": alone["id"], "text": "cat made"}));
    assert_eq!(second.wait(&alone)["summary"], "work");
}

#[test]
fn a_spawn_that_outlasts_the_clients_patience_is_sent_again_and_runs_once() {
    let world = World::new();
    let client = world.server();
    let call =
        |wait: f64| json!({"task": "echo ran >> log; sleep 2; cat log", "key": "k", "wait": wait});
    let first = client.spawn(call(0.2));
    assert_eq!(first["verdict"], json!(null), "{first}");
    client.kill();
    let client = world.server();
    let second = client.spawn(call(60.0));
    assert_eq!((&second["id"], &second["summary"]), (&first["id"], &json!("ran")));
    assert_eq!(each(&client.call("list_agents", json!({}))["agents"], "status"), ["done"]);
}

#[test]
fn a_message_to_a_cancelled_child_resumes_it_and_one_to_nobody_is_refused() {
    let world = World::new();
    let client = world.server();
    let card = client.spawn(json!({"task": "echo first > log; echo ready; sleep 600"}));
    await_output(&client, &card, "ready");
    client.call("cancel_agent", json!({"ids": [card["id"]]}));
    client.call("message_agent", json!({"id": card["id"], "text": "echo second >> log; cat log"}));
    assert_eq!(client.wait(&card)["summary"], "first\nsecond");
    let lost = json!({"id": "a000000000000", "text": "true"});
    assert_has(client.refusal("message_agent", lost), "unknown_agent:");
}

each_mechanism!(a_child_that_starts_offshoot_itself_spawns_nothing);
fn a_child_that_starts_offshoot_itself_spawns_nothing(world: World) {
    let run =
        format!("{} run --backend shell --no-files true 2>&1", programs::offshoot().display());
    let unmarked = format!("env -u OFFSHOOT_WORKSPACE OFFSHOOT_HOME={}", world.state.display());
    let client = world.server();
    let card = client.run(json!({"task": format!("{run}; {unmarked} {run} >/dev/null; true")}));
    assert_has(&card["summary"], "a child cannot use Offshoot");
    assert_eq!(each(&client.call("list_agents", json!({}))["agents"], "id"), [&card["id"]]);
}

#[test]
fn notes_that_a_power_loss_emptied_stop_no_later_child() {
    let world = World::new();
    let (client, call) = (world.server(), json!({"task": "echo x > made", "checks": ["false"]}));
    client.run(call.clone());
    world.sh("cd ../state; mkdir -p outages; truncate -s 0 outages/shell checks/*");
    assert_eq!(client.run(call)["verdict"], "refuted");
}
