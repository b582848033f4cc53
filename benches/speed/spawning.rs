//! From `spawn_agent` to a child's first instruction, against `git worktree add`.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::corpus::Corpus;
use crate::support::Client;
use crate::{median, report, row, timed};

const CLOCK: &str = "date +%s%N";

/// How long after `since` the last of these children ran its first instruction.
fn last_start(client: &Client, cards: &[Value], since: Duration) -> Duration {
    let started = cards.iter().map(|card| {
        let card = client.wait(card);
        Duration::from_nanos(
            card["summary"].as_str().unwrap_or_else(|| panic!("{card}")).parse().unwrap(),
        )
    });
    started.max().unwrap() - since
}

pub fn start_up(client: &Client, count: usize, mut spawn: Value) -> Duration {
    // Siblings stay a while, so that they really do run at once.
    spawn["task"] = json!(if count > 1 { format!("{CLOCK}; sleep 2") } else { CLOCK.into() });
    let since = UNIX_EPOCH.elapsed().unwrap();
    last_start(client, &client.spawn_together(vec![spawn; count]), since)
}

/// The time and the megabytes that `count` worktrees take, added side by side.
fn add_worktrees(corpus: &Corpus, count: usize) -> (Duration, f64) {
    let add = format!(
        "for n in $(seq {count}); do git worktree add -q --detach ../trees/$n & done; wait"
    );
    let time = timed(|| {
        assert!(corpus.world.program("sh").args(["-c", &add]).status().unwrap().success())
    });
    let size = if count > 1 { megabytes(corpus, "../trees") } else { 0.0 };
    corpus.world.sh("git worktree prune; mv ../trees ../doomed; git worktree prune");
    corpus.world.program("rm").args(["-rf", "../doomed"]).status().unwrap();
    corpus.settle();
    (time, size)
}

fn megabytes(corpus: &Corpus, path: &str) -> f64 {
    let output = corpus.world.program("du").args(["-sk", path]).output().unwrap().stdout;
    String::from_utf8(output).unwrap().split('\t').next().unwrap().parse::<f64>().unwrap() / 1024.0
}

pub fn one(corpus: &Corpus) {
    let client = corpus.world.server();
    // The two alternate, since a filesystem is slower for a while after many deletions.
    let mut baselines = Vec::new();
    let first = median(corpus.rounds, |round| {
        corpus.empty_pool();
        baselines.push(add_worktrees(corpus, 1).0);
        corpus.edit(round);
        start_up(&client, 1, json!({}))
    });
    let baseline = Some(median(baselines.len(), |round| baselines[round]));
    report(&corpus.name, "first spawn, to the first instruction", first, baseline);
    for (sandbox, measure) in [("auto", "later spawn"), ("landlock", "later spawn, under Landlock")]
    {
        corpus.world.settings(&format!("sandbox = {sandbox:?}"));
        let later = median(9, |round| {
            corpus.settle();
            corpus.edit(round);
            start_up(&client, 1, json!({}))
        });
        report(&corpus.name, measure, later, baseline);
    }
    corpus.world.settings("sandbox = \"auto\"");
}

pub fn many(corpus: &Corpus) {
    corpus.world.settings("max_running = 16");
    let client = corpus.world.server();
    corpus.empty_pool();
    let (baseline, their_size) = add_worktrees(corpus, 16);
    let before = megabytes(corpus, "../state");
    let readers = || start_up(&client, 16, json!({"write": []}));
    report(
        &corpus.name,
        "16 read-only children, the first in the repository",
        readers(),
        Some(baseline),
    );
    let holders: Vec<_> = (0..16)
        .map(|_| client.spawn(json!({"task": "git status -s; echo up; sleep 600", "write": []})))
        .collect();
    holders.iter().for_each(|card| {
        crate::support::eventually("it is up", || client.part(card, "transcript").contains("\"up"))
    });
    row(
        &corpus.name,
        "16 read-only children, disk",
        "MB",
        megabytes(corpus, "../state") - before,
        Some(their_size),
    );
    client.call(
        "cancel_agent",
        json!({"ids": holders.iter().map(|it| &it["id"]).collect::<Vec<_>>()}),
    );
    let later = median(3, |round| {
        corpus.settle();
        corpus.edit(round);
        readers()
    });
    report(&corpus.name, "16 read-only children, later", later, Some(baseline));
    if corpus.rounds > 3 {
        let writers = median(3, |_| {
            corpus.settle();
            start_up(&client, 16, json!({}))
        });
        report(&corpus.name, "16 writing children, later", writers, Some(baseline));
    }
}
