//! Peers, questions to the parent, and the notice of overlapping writers.

use serde_json::{Value, json};

use super::{assert_has, await_output, each, kill_supervisor};
use crate::support::programs::finish;
use crate::support::{Client, World, eventually};

/// Spawns a member of `team` whose script has the commands `send`, `receive` and `ask`.
fn peer(client: &Client, team: &str, name: &str, script: &str) -> Value {
    client.spawn(json!({"task": with_commands(script), "team": team, "name": name, "write": []}))
}

fn with_commands(script: &str) -> String {
    let define = |name| format!("{name}() {{ $OFFSHOOT channel {name} \"$@\"; }}\n");
    ["send", "receive", "ask"].map(define).concat() + script
}

fn attention(client: &Client, card: &Value) -> Value {
    let mut reply = client.call("await_agent", json!({"ids": [card["id"]], "timeout": 60}));
    assert_eq!(reply["timed_out"], false, "{reply}");
    reply["agents"][0].take()
}

/// The texts of the messages that a child printed.
fn heard(client: &Client, card: &Value) -> Vec<String> {
    let text = |line: &str| line.parse::<Value>().unwrap()["text"].as_str().unwrap().to_owned();
    client.part(&client.wait(card), "result").lines().map(text).collect()
}

each_mechanism!(peers_talk_and_share_a_directory_that_no_other_team_sees);
fn peers_talk_and_share_a_directory_that_no_other_team_sees(world: World) {
    let client = world.server();
    let reader = peer(&client, "t", "reader", "receive; cat $OFFSHOOT_TEAM/file");
    let script =
        "echo shared > $OFFSHOOT_TEAM/file && send --to reader look && echo $OFFSHOOT_TEAM";
    let writer = client.wait(&peer(&client, "t", "writer", script));

    let reader = client.wait(&reader);
    assert_eq!(reader["team"], "t");
    assert_has(&reader["summary"], r#"\"name\":\"writer\"},\"to\""#);
    assert_has(&reader["summary"], r#"\"text\":\"look\"}\nshared"#);
    assert_has(client.part(&reader, "inputs"), r#"{"kind":"peer","name":"peers/"#);
    assert_has(client.part(&writer, "messages"), "look");

    let (shared, id) = (writer["summary"].as_str().unwrap(), reader["id"].as_str().unwrap());
    let script = format!(
        "exec 2>&1; cat {shared}/file $OFFSHOOT_TEAM/../messages; send --to {id} hi; receive --timeout 0; true"
    );
    let said = client.wait(&peer(&client, "other", "stranger", &script))["summary"].take();
    assert!(
        !said.as_str().unwrap().lines().any(|it| it == "shared" || it.contains("look")),
        "{said}"
    );
    assert_has(&said, "names no peer of yours");
    assert_has(&said, "no message came");
    let loner = client.run(json!({"task": with_commands("send hi")}));
    assert_has(&loner["detail"], "in no team");
    assert_eq!(
        each(&client.call("list_agents", json!({"team": "t"}))["agents"], "name"),
        ["writer", "reader"]
    );
}

#[test]
fn messages_from_many_arrive_once_and_in_one_order() {
    let world = World::new();
    let client = world.server();
    let listen = "touch $TMPDIR/m; until [ $(wc -l < $TMPDIR/m) -ge 60 ]; do receive >> $TMPDIR/m; done; cat $TMPDIR/m";
    let early = peer(&client, "t", "early", listen);
    let senders = ["a", "b", "c"].map(|name| {
        peer(&client, "t", name, &format!("for n in $(seq 20); do send {name}$n; done"))
    });
    senders.iter().for_each(|it| drop(client.wait(it)));

    let texts = heard(&client, &early);
    assert_eq!(texts, heard(&client, &peer(&client, "t", "late", listen)));
    for name in ["a", "b", "c"] {
        let own: Vec<_> = texts.iter().filter(|it| it.starts_with(name)).cloned().collect();
        assert_eq!(own, (1..=20).map(|n| format!("{name}{n}")).collect::<Vec<_>>());
    }
}

#[test]
fn a_killed_peer_gets_what_it_had_not_read_and_nothing_twice() {
    let world = World::new();
    let client = world.server();
    let reader = peer(&client, "t", "reader", "receive; echo got; sleep 600");
    client.wait(&peer(&client, "t", "first", "send --to reader one"));
    eventually("it has read", || client.part(&reader, "transcript").contains(r"got\n"));
    client.wait(&peer(&client, "t", "second", "send --to reader two"));
    kill_supervisor(&reader);
    assert_eq!(client.wait(&reader)["reason"], "crashed");

    let late = client.wait(&peer(&client, "t", "third", "send --to reader three"));
    assert_has(&late["detail"], "a peer that has ended");
    client.call("message_agent", json!({"id": reader["id"], "text": with_commands("receive")}));
    assert_eq!(heard(&client, &reader), ["two"]);

    let listed = client.call("list_agents", json!({}));
    finish(world.command().arg("gc").args(each(&listed["agents"], "id"))).success();
    finish(world.command().arg("gc")).success();
    assert_eq!(world.state.join("teams").read_dir().unwrap().count(), 0);
}

#[test]
fn a_question_ends_the_wait_and_a_message_answers_it() {
    let world = World::new();
    let client = world.server();
    let other = client.spawn(json!({"task": "sleep 600"}));
    let script = "sleep 0.5; ask 'Which one?'; ask --timeout 1 'Sure?' 2>&1; ask $(seq 400 | tr -d '\n') 2>&1; true";
    let child = client.spawn(json!({"task": with_commands(script)}));

    let reply =
        client.call("await_agent", json!({"ids": [other["id"], child["id"]], "timeout": 60}));
    assert_eq!(
        (&reply["timed_out"], &reply["agents"][1]["question"]),
        (&json!(false), &json!("Which one?"))
    );
    let shown = finish(world.command().args(["wait", child["id"].as_str().unwrap()]));
    assert!(shown.code == Some(124) && shown.stdout.starts_with("asking"), "{shown:?}");
    assert_has(&shown.stdout, "Which one?");
    client.call("message_agent", json!({"id": child["id"], "text": "The second."}));

    let ended = client.wait(&child);
    assert!(ended["question"].is_null());
    for said in ["The second.", "did not answer", "over 1000 bytes"] {
        assert_has(&ended["summary"], said);
    }
    assert_has(client.part(&child, "inputs"), r#""kind":"answer""#);

    let asking = client.spawn(json!({"task": with_commands("ask Hello?"), "wait": 60}));
    assert_eq!(asking["question"], "Hello?");
    let cancelled = client.call("cancel_agent", json!({"ids": [asking["id"]]}));
    assert_eq!(each(&cancelled["agents"], "status"), ["cancelled"]);
}

#[test]
fn the_parent_is_told_when_everyone_waits_for_everyone() {
    let world = World::new();
    let client = world.server();
    let b = peer(&client, "t", "b", "sleep 2; receive");
    let a = peer(&client, "t", "a", "receive; send wake");

    let card = attention(&client, &a);
    assert_eq!((&card["status"], &card["stalled"]), (&json!("running"), &json!(true)));
    assert_eq!(client.evidence(&b)["stalled"], true, "told before the last one waited");
    assert_has(finish(world.command().arg("ls")).success(), "[team t] a:");

    client.call("message_agent", json!({"id": a["id"], "text": "true"}));
    assert_eq!(heard(&client, &b), ["wake"]);
}

#[test]
fn a_peer_that_can_never_get_a_place_is_a_stall_too() {
    let world = World::new();
    world.settings("max_running = 1");
    let client = world.server();
    let waiting = peer(&client, "t", "a", "receive");
    let queued = peer(&client, "t", "b", "send hello");
    assert_eq!(attention(&client, &queued)["stalled"], true);
    assert_eq!(attention(&client, &waiting)["stalled"], true);
}

#[test]
fn a_role_that_must_be_fresh_cannot_join() {
    let world = World::new();
    world.write("src/a.rs", "changed\n");
    let inputs = json!({"diff": "HEAD", "notes": {"requirements": "None."}});
    let refusal = world
        .server()
        .spawn_refusal(json!({"task": "true", "role": "reviewer", "inputs": inputs, "team": "t"}));
    assert_has(refusal, "must be fresh, so it cannot join a `team`");
}

#[test]
fn a_writer_is_told_of_running_siblings_that_overlap_it() {
    let world = World::new();
    let client = world.server();
    let writer = |write: &[&str]| client.spawn(json!({"task": "sleep 600", "write": write}));
    client.run(json!({"task": "true"}));
    let (code, docs) = (writer(&["src/"]), writer(&["*.md"]));

    assert!([&code, &docs, &writer(&[])].iter().all(|it| it["overlaps"].is_null()));
    assert_eq!(writer(&["**/*.rs"])["overlaps"], json!([code["id"]]));
    assert_eq!(writer(&["README.md"])["overlaps"], json!([docs["id"]]));
}

#[test]
fn an_answer_that_comes_too_late_is_never_run() {
    let world = World::new();
    let client = world.server();
    let answer = |card: &Value| json!({"id": card["id"], "text": "echo yes > ran"});
    let script = "ask --timeout 1 'May I?'; echo gave up; sleep 600";
    let child = client.spawn(json!({"task": with_commands(script)}));
    await_output(&client, &child, "gave up");

    assert_has(client.refusal("message_agent", answer(&child)), "not waiting for an answer");
    client.call("cancel_agent", json!({"ids": [child["id"]]}));
    assert_has(client.refusal("message_agent", answer(&child)), "not waiting for an answer");
    assert_eq!(client.wait(&child)["changed"], 0);
}
