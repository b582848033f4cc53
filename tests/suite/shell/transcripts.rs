//! Callers' transcripts that are many, large or damaged. With `--nocapture` these print their
//! figures.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::load::{capped_server, peak_megabytes, timed};
use super::rights::{ECHO, call_as, spawn};
use super::{assert_has, scale};
use crate::support::{Agent, Model, World};

/// A conversation in a host's own format.
struct Transcript {
    host: Agent,
    path: PathBuf,
    out: BufWriter<File>,
    rows: usize,
}

impl Transcript {
    /// `group` is its project, or its day.
    fn create(host: Agent, world: &World, group: usize, id: &str) -> Self {
        let path = host.directory(world).join(match host {
            Agent::Claude => format!("projects/p{group}/{id}.jsonl"),
            Agent::Codex => {
                format!("sessions/2027/{:02}/{:02}/rollout-1-{id}.jsonl", group / 28, group % 28)
            }
        });
        world.write(&path, "");
        let mut transcript =
            Self { host, out: BufWriter::new(File::create(&path).unwrap()), path, rows: 0 };
        transcript.line(&json!({"type": "session_meta", "payload": {"id": id}}).to_string());
        transcript
    }

    fn line(&mut self, line: &str) {
        writeln!(self.out, "{line}").unwrap();
    }

    /// `content` is Claude Code's and `item` Codex's, as JSON.
    fn add(&mut self, role: &str, content: &str, item: &str) {
        let (own, parent) = (self.rows, json!(self.rows.checked_sub(1).map(|it| it.to_string())));
        self.rows += 1;
        self.line(&match self.host {
            Agent::Claude => format!(
                r#"{{"parentUuid":{parent},"uuid":"{own}","type":"{role}","message":{{"model":"m","content":{content}}}}}"#
            ),
            Agent::Codex => format!(r#"{{"type":"response_item","payload":{item}}}"#),
        });
    }

    /// `text` is the inside of a JSON string.
    fn say(&mut self, role: &str, text: &str) {
        let content = format!(r#"[{{"type":"text","text":"{text}"}}]"#);
        self.add(
            role,
            &content,
            &format!(r#"{{"type":"message","role":"{role}","content":{content}}}"#),
        );
    }

    fn chatter(&mut self, megabytes: usize) {
        let text = "some earlier words. ".repeat(200);
        ["user", "assistant"]
            .repeat(megabytes * 125)
            .into_iter()
            .for_each(|it| self.say(it, &text));
    }

    fn call(&mut self, id: &str) {
        let content = json!([{"type": "tool_use", "id": id}]).to_string();
        self.add(
            "assistant",
            &content,
            &json!({"type": "function_call", "call_id": id}).to_string(),
        );
        self.out.flush().unwrap();
    }
}

fn meta(host: Agent, call: &str) -> Value {
    match host {
        Agent::Claude => json!({"claudecode/toolUseId": call}),
        Agent::Codex => json!({"threadId": "caller", "callId": call}),
    }
}

fn last_turn(wait: u32) -> Value {
    spawn(
        json!({"fork": "partial", "backend": "echo", "inputs": {"files": [], "turns": 1}, "wait": wait}),
    )
}

fn world_with_echo() -> World {
    let world = World::new();
    world.settings(ECHO);
    world
}

fn backdate(path: &Path, seconds: u64) {
    File::open(path)
        .unwrap()
        .set_modified(SystemTime::now() - Duration::from_secs(seconds))
        .unwrap();
}

#[test]
fn half_an_emoji_does_not_lose_the_conversation() {
    let world = world_with_echo();
    let mut transcript = Transcript::create(Agent::Claude, &world, 0, "caller");
    transcript.say("user", r"whole \ud83d\ude00, escaped \\ud83d, cut \ud83d");
    transcript.call("call");
    let client = world.server();
    let card = call_as(&client, &meta(Agent::Claude, "call"), "spawn_agent", last_turn(60));
    assert_has(client.part(&card, "result"), "whole 😀, escaped \\ud83d, cut \u{fffd}");
}

#[test]
fn what_the_parent_says_after_the_call_is_not_forked() {
    for host in [Agent::Claude, Agent::Codex] {
        let world = world_with_echo();
        let mut transcript = Transcript::create(host, &world, 0, "caller");
        transcript.say("user", "the-question");
        transcript.call("call");
        transcript.say("user", "said-later");
        transcript.call("later");
        let (client, before) = (world.server(), world.read(&transcript.path));
        let whole = spawn(json!({"fork": "full", "backend": "echo"}));
        let prompt =
            client.part(&call_as(&client, &meta(host, "call"), "spawn_agent", whole), "result");
        assert!(prompt.contains("the-question") && !prompt.contains("said-later"), "{prompt}");
        assert_eq!(world.read(&transcript.path), before);
    }
}

#[test]
fn a_long_compaction_is_read_in_time_and_its_sealed_summary_is_marked() {
    let world = world_with_echo();
    let mut transcript = Transcript::create(Agent::Codex, &world, 0, "caller");
    transcript.say("user", "compacted-away");
    let prompt = |n| json!({"type": "message", "role": "user", "content": format!("kept-{n}")});
    let sealed = json!({"type": "compaction", "encrypted_content": "x".repeat(1 << 20)});
    let history: Vec<_> = (0..5000).map(prompt).chain([sealed]).collect();
    transcript.line(
        &json!({"type": "compacted", "payload": {"replacement_history": history}}).to_string(),
    );
    transcript.call("call");
    let (client, whole) = (world.server(), spawn(json!({"fork": "full", "backend": "echo"})));
    let card = call_as(&client, &meta(Agent::Codex, "call"), "spawn_agent", whole);
    let prompt = client.part(&card, "result");
    ["kept-0", "kept-4999", "only Codex can read"].iter().for_each(|it| assert_has(&prompt, it));
    assert!(!prompt.contains("compacted-away"));
}

#[test]
fn a_call_that_waited_long_for_the_users_leave_is_found() {
    let world = world_with_echo();
    let mut transcript = Transcript::create(Agent::Claude, &world, 0, "caller");
    transcript.say("user", "the-question");
    transcript.call("call");
    backdate(&transcript.path, 3600);
    let client = world.server();
    let card = call_as(&client, &meta(Agent::Claude, "call"), "spawn_agent", last_turn(60));
    assert_has(client.part(&card, "result"), "the-question");
}

#[test]
fn forks_that_together_exceed_the_cap_are_refused_before_launch() {
    let world = world_with_echo();
    world.settings("max_tokens = 1_000_000\nmax_running = 1");
    let mut transcript = Transcript::create(Agent::Codex, &world, 0, "caller");
    transcript.line(r#"{"payload":{"usage":{"input_tokens":700000}}}"#);
    transcript.call("call");
    let servers = [(); 4].map(|()| world.server());
    servers[0].spawn(json!({"task": "sleep 600"}));
    let (host, fork) =
        (meta(Agent::Codex, "call"), spawn(json!({"fork": "full", "backend": "echo", "wait": 0})));
    let replies = std::thread::scope(|scope| {
        let calls = servers
            .each_ref()
            .map(|it| scope.spawn(|| call_as(it, &host, "spawn_agent", fork.clone())));
        calls.map(|it| it.join().unwrap())
    });
    let refusals: Vec<_> = replies.iter().filter_map(Value::as_str).collect();
    assert_eq!(refusals.len(), 3, "{replies:?}");
    refusals.iter().for_each(|it| assert_has(it, "about 700000 tokens, over the 300000"));
    assert_eq!(world.git(&["for-each-ref", "refs/offshoot"]).lines().count(), 2);
}

#[test]
fn the_caller_is_found_among_five_thousand_transcripts() {
    for host in [Agent::Claude, Agent::Codex] {
        let world = world_with_echo();
        for number in 1..5000 {
            let mut other =
                Transcript::create(host, &world, 1 + number % 100, &format!("t{number}"));
            other.call("another");
            backdate(&other.path, 60 + number as u64);
        }
        let (client, mut own) = (world.server(), Transcript::create(host, &world, 0, "caller"));
        own.say("user", "the right one");
        let card = std::thread::scope(|scope| {
            if host == Agent::Claude {
                // Claude Code writes the call's row a moment after it has made the call.
                scope.spawn(|| {
                    std::thread::sleep(Duration::from_millis(50));
                    own.call("the-call");
                });
            } else {
                own.call("the-call");
            }
            call_as(&client, &meta(host, "the-call"), "spawn_agent", last_turn(0))
        });
        assert_has(client.part(&client.wait(&card), "result"), "the right one");
    }
}

/// `OFFSHOOT_TEST_TRANSCRIPT_MB` sets the larger size.
#[test]
#[ignore = "needs the npm tools"]
fn a_transcript_of_any_length_is_streamed() {
    let most = scale("TRANSCRIPT_MB", 200);
    for (host, megabytes) in
        [Agent::Claude, Agent::Codex].into_iter().flat_map(|it| [(it, most / 10), (it, most)])
    {
        let world = world_with_echo();
        let mut transcript = Transcript::create(host, &world, 0, "caller");
        transcript.chatter(megabytes);
        transcript.say("user", "the-question");
        transcript.call("call");
        let model = Model::start();
        host.install(&world, &model);
        let (client, host_meta) = (capped_server(&world), meta(host, "call"));
        let (card, slicing) = timed(|| call_as(&client, &host_meta, "spawn_agent", last_turn(0)));
        let prompt = client.part(&client.wait(&card), "result");
        assert!(prompt.contains("the-question") && !prompt.contains("earlier words"), "{card}");
        let whole = spawn(json!({"fork": "full", "backend": "echo"}));
        let (refusal, refusing) = timed(|| call_as(&client, &host_meta, "spawn_agent", whole));
        assert_has(refusal, "what any model can read");
        // The native fork stays queued, since the CLI's own memory is not the subject.
        world.settings("max_running = 1");
        client.spawn(json!({"task": "sleep 600"}));
        let native = spawn(json!({"fork": "full", "backend": host.name(), "wait": 0}));
        let (card, forking) = timed(|| call_as(&client, &host_meta, "spawn_agent", native));
        assert_eq!(client.evidence(&card)["context"]["fidelity"], "native");
        let peak = peak_megabytes(client.pid());
        println!(
            "{host:?}, {megabytes} MB of transcript: last turn forked in {slicing:.1?}, the whole refused in {refusing:.1?} and forked natively in {forking:.1?}, peak memory {peak} MB"
        );
        assert!(peak < 60 + megabytes / 8);
    }
}
