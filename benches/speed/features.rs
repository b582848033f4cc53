//! Everything after the spawn, which the hosts' own subagents leave to the model.

use std::io::Write;

use serde_json::{Value, json};

use crate::corpus::Corpus;
use crate::spawning::start_up;
use crate::support::World;
use crate::{median, report, timed};

pub fn all(corpus: &Corpus) {
    let (client, file) = (corpus.world.server(), &corpus.samples[1]);
    let measure = |name: &str, work: &dyn Fn(usize) -> std::time::Duration| {
        let time = median(5, |round| {
            corpus.settle();
            work(round)
        });
        report(&corpus.name, name, time, None);
    };
    let edit = |round: usize, checks: &[&str]| {
        client.run(json!({"task": format!("echo {round} >> {file}"), "checks": checks}))
    };
    measure("spawn with a whitelist of one file", &|_| {
        start_up(&client, 1, json!({"inputs": {"files": [file]}}))
    });
    measure("spawn, one edit and capture", &|round| timed(|| drop(edit(round, &[]))));
    measure("the same with a check", &|round| {
        timed(|| assert_eq!(edit(round, &["true"])["verdict"], "verified"))
    });
    measure("merge of one file", &|round| {
        let card = edit(round, &[]);
        corpus.settle();
        timed(|| {
            assert_eq!(client.call("merge_agent", json!({"ids": [card["id"]]}))["merged"], true)
        })
    });
    let large =
        client.run(json!({"task": "mkdir made; for n in $(seq 1000); do seq 500 > made/$n; done"}));
    measure("overview of 1,000 changed files", &|_| timed(|| drop(client.evidence(&large))));
    measure("their diff, all 2.5 MB of pages", &|_| timed(|| drop(client.part(&large, "diff"))));
    measure("the manifest, all pages", &|_| timed(|| drop(client.part(&large, "inputs"))));
}

/// A fork from a Claude Code transcript, among many others, into a backend that reads it.
pub fn forks() {
    let world = World::new();
    world.settings("[backends.reader]\ncommand = ['wc', '-c']");
    let project = world.home.join(".claude/projects/p");
    (0..5000).for_each(|n| world.write(project.join(format!("{n}.jsonl")), "{}\n"));
    for megabytes in [2, 20, 200] {
        let mut file =
            std::io::BufWriter::new(std::fs::File::create(project.join("live.jsonl")).unwrap());
        let mut row = |n: usize, kind: &str, content: Value| {
            let parent = n.checked_sub(1).map(|it| it.to_string());
            writeln!(file, "{}", json!({"parentUuid": parent, "type": kind, "uuid": n.to_string(), "message": {"model": "m", "content": content}})).unwrap();
        };
        let rows = megabytes * 500;
        (0..rows).for_each(|n| row(n, ["user", "assistant"][n % 2], json!("word ".repeat(380))));
        row(rows, "assistant", json!([{"type": "tool_use", "id": "the-call"}]));
        drop(file);
        let arguments = json!({"task": "Go.", "fork": "partial", "backend": "reader", "inputs": {"files": [], "turns": 50}});
        let call = json!({"name": "spawn_agent", "arguments": arguments, "_meta": {"claudecode/toolUseId": "the-call"}});
        let client = world.server();
        let time = median(5, |_| {
            timed(|| {
                assert!(
                    client.request("tools/call", call.clone())["result"]["structuredContent"]
                        .is_object()
                )
            })
        });
        report("tiny", &format!("fork of a {megabytes} MB transcript among 5,000"), time, None);
        crate::row(
            "tiny",
            "the server's peak memory for it",
            "MB",
            crate::footprint::memory(client.pid(), "VmHWM"),
            None,
        );
    }
}
