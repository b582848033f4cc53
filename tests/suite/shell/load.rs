//! Many children, a long history and oversized input. With `--nocapture` these print their figures.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{assert_has, scale, supervisors_of};
use crate::support::http::Listener;
use crate::support::{Client, Era, World, eventually, programs};

const MEMORY_CAP_KB: usize = 256 * 1024;

pub(super) fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let started = Instant::now();
    (work(), started.elapsed())
}

/// A server whose processes, and all that they start, can each allocate only so much.
pub(super) fn capped_server(world: &World) -> Client {
    let script = format!("ulimit -d {MEMORY_CAP_KB}; exec \"$0\" serve");
    Client::start(
        world.program("sh").args(["-c", &script]).arg(programs::offshoot()),
        Era::Handshake,
    )
}

pub(super) fn peak_megabytes(pid: impl std::fmt::Display) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    peak.unwrap().parse::<usize>().unwrap() / 1024
}

pub(super) fn database(world: &World) -> rusqlite::Connection {
    rusqlite::Connection::open(world.state.join("offshoot.db")).unwrap()
}

/// `OFFSHOOT_TEST_CHILDREN` sets the count, of which about an eighth run at once.
#[test]
fn many_children_from_four_servers_all_end_right() {
    let (world, count) = (World::new(), scale("CHILDREN", 32));
    let places = (count / 8).next_power_of_two();
    world.settings(&format!("max_running = {places}"));
    // The first ones wait here, so that every place is taken and the rest queue.
    let gate = world.root.join("gate");
    std::fs::create_dir(&gate).unwrap();
    world.settings(&format!("always.read = {}", json!([gate])));
    let servers = [(); 4].map(|()| world.server());
    let on_each_server = |work: &(dyn Fn(&Client, usize) -> Value + Sync)| -> Vec<Value> {
        std::thread::scope(|scope| {
            let shares = servers.iter().enumerate().map(|(first, client)| {
                scope.spawn(move || {
                    (first..count).step_by(4).map(|n| (n, work(client, n))).collect::<Vec<_>>()
                })
            });
            let shares: Vec<_> = shares.collect();
            let mut all: Vec<_> = shares.into_iter().flat_map(|it| it.join().unwrap()).collect();
            all.sort_by_key(|(number, _)| *number);
            all.into_iter().map(|(_, card)| card).collect()
        })
    };
    let (cards, spawning) = timed(|| {
        on_each_server(&|client, n| {
            let wait = format!("until test -e {}/open; do sleep 0.5; done", gate.display());
            let task = format!("{wait}; echo {n} | tee made{n}");
            client.spawn(json!({"task": task, "checks": [format!("grep -x {n} made*")]}))
        })
    });
    let running = || -> u32 {
        let sql =
            "SELECT count(*) FROM agents WHERE record ->> 'status' IN ('running', 'checking')";
        database(&world).query_row(sql, [], |row| row.get(0)).unwrap()
    };
    eventually("every place is taken", || running() as usize == places);
    world.write(gate.join("open"), "");
    let (ended, finishing) = timed(|| {
        on_each_server(&|client, n| {
            assert!(running() as usize <= places);
            client.wait(&cards[n])
        })
    });
    for (n, card) in ended.iter().enumerate() {
        assert_eq!(
            (&card["verdict"], &card["summary"]),
            (&json!("verified"), &json!(n.to_string())),
            "{card}"
        );
        let result = format!("refs/offshoot/{}/result", card["id"].as_str().unwrap());
        assert_eq!(world.git(&["diff", "--name-only", "HEAD", &result]), format!("made{n}"));
    }
    assert_eq!(world.sh("cat ../state/agents/*/supervisor.log"), "");
    println!(
        "{count} children, {places} at once: spawned in {spawning:.1?}, ended {finishing:.1?} later"
    );
}

#[test]
fn input_over_each_limit_is_refused_quickly_under_a_memory_cap() {
    let world = World::new();
    let client = capped_server(&world);
    let remote = Listener::start(|_| unreachable!("a schema is never fetched"));
    let text = |bytes: usize| "x".repeat(bytes);
    let deep = (0..40).fold(json!({}), |inner, _| json!({"not": inner}));
    for (arguments, expected) in [
        (json!({"task": text((2 << 20) + 1)}), "2 MB"),
        (json!({"task": text(15 << 20)}), "2 MB"),
        (
            json!({"task": "true", "fork": "partial", "inputs": {"messages": [{"role": "user", "text": text(3 << 20)}]}}),
            "2 MB",
        ),
        (json!({"task": text(1 << 20), "inputs": {"notes": {"n": text(1 << 20)}}}), "2 MB"),
        (json!({"task": "true", "output_schema": {"title": text(2560 << 10)}}), "256 KB"),
        (json!({"task": "true", "output_schema": deep}), "32 levels"),
        (
            json!({"task": "true", "output_schema": {"$ref": format!("http://127.0.0.1:{}/", remote.port)}}),
            "remote",
        ),
        (json!({"task": "true", "checks": vec!["true"; 10_000]}), "checks"),
        (json!({"task": "true", "write": vec!["a"; 100_000]}), "write"),
    ] {
        let (refusal, time) = timed(|| client.spawn_refusal(arguments));
        assert_has(refusal, expected);
        println!("refused ({expected}) in {time:.0?}");
        assert!(time < Duration::from_secs(20), "{expected}: {time:?}");
    }
    // The transport drops a message of over 16 MB unread, and goes on.
    let flood = json!({"name": "spawn_agent", "arguments": {"task": text(MEMORY_CAP_KB << 9)}});
    assert_eq!(client.request("tools/call", flood)["error"]["code"], -32600);
    world.sh("mkdir .offshoot; ln -s /dev/zero .offshoot/config.toml");
    assert_has(client.spawn_refusal(json!({"task": "true"})), "config.toml: it is over 60 MB");
    world.sh("rm -r .offshoot");
    assert_eq!(
        client.run(json!({"task": format!("echo fits #{}", text((2 << 20) - 20))}))["summary"],
        "fits"
    );
}

/// `OFFSHOOT_TEST_OUTPUT_MB` sets the larger size.
#[test]
#[ignore = "slow without optimisation"]
fn output_of_any_length_takes_bounded_memory_and_disk() {
    let world = World::new();
    let (client, most) = (capped_server(&world), scale("OUTPUT_MB", 70));
    for megabytes in [most / 10, most] {
        let line = "x".repeat(199);
        let task =
            format!("echo first; yes {line} | head -n {}; echo last; sleep 600", megabytes * 5000);
        let (card, time) = timed(|| {
            let card = client.spawn(json!({"task": task}));
            let log = format!("../state/agents/{}/transcript", card["id"].as_str().unwrap());
            let is_over = || world.sh(&format!("tail -qc 9 {log}/* || true")).contains(r"last\n");
            eventually("the last line", is_over);
            card
        });
        let id = card["id"].as_str().unwrap();
        let peak = peak_megabytes(supervisors_of(&card)[0]);
        let kept = world.sh(&format!("cat ../state/agents/{id}/transcript/* | wc -c"));
        println!("{megabytes} MB of output: {time:.1?}, peak memory {peak} MB, {kept} bytes kept");
        assert!(kept.trim().parse::<usize>().unwrap() <= 64 << 20);
        let cancelled = client.call("cancel_agent", json!({"ids": [id]}));
        assert!(cancelled["agents"][0]["summary"].as_str().unwrap().starts_with("first\n"));
    }
}

/// Every stream at once, each of them one endless line. `OFFSHOOT_TEST_OUTPUT_MB` sets the larger size.
#[test]
#[ignore = "slow without optimisation"]
fn floods_from_inputs_and_checks_fit_the_memory_cap_and_the_reply() {
    let world = World::new();
    let (client, most) = (capped_server(&world), scale("OUTPUT_MB", 70));
    for megabytes in [most / 10, most] {
        let flood = format!("head -c {megabytes}000000 /dev/zero | tr '\\0' x; echo; echo last");
        let call = json!({
            "task": "echo x > made; wc -c < $OFFSHOOT_INPUTS/commands/1.txt",
            "inputs": {"commands": [flood]},
            "checks": [flood],
        });
        let (card, time) = timed(|| client.run(call));
        assert_eq!(card["verdict"], "verified", "{card}");
        assert!(card["summary"].as_str().unwrap().parse::<usize>().unwrap() <= 64 << 20);
        assert_has(&client.evidence(&card)["observed"]["checks"][0]["output"], "last");
        println!("{megabytes} MB from a command and from a check: {time:.1?}");
    }
}

#[test]
fn the_longest_name_command_and_account_fit_a_card() {
    let world = World::new();
    let (client, wide) = (capped_server(&world), "\u{1}\"😀".repeat(10_000));
    let name: String = wide.chars().take(100).collect();
    let task = format!("cat <<'END'\n{wide}\nEND");
    let card =
        client.run(json!({"name": name, "task": task, "checks": [format!("false '{wide}'")]}));
    assert_eq!(card["verdict"], "refuted");
    assert!(card.to_string().len() <= 2048, "{card}");
}

#[test]
fn a_long_git_history_reaches_only_the_child_that_inherits_it() {
    for commits in [1000, 10_000] {
        let world = World::new();
        let commit = |n| {
            format!(
                "commit refs/heads/long\ncommitter A <a@example.com> {n} +0000\ndata 0\nM 644 inline file\ndata <<END\n{n}\nEND\n\n"
            )
        };
        world.write("../commits", (1..=commits).map(commit).collect::<String>());
        world.sh("git fast-import --quiet < ../commits; git checkout -q long");
        let client = capped_server(&world);
        for (inherit, seen) in [(json!([]), 1), (json!(["history"]), commits)] {
            let call = json!({"task": "git rev-list --count HEAD", "inputs": {"inherit": inherit}});
            let (card, time) = timed(|| client.run(call));
            let count: u32 = card["summary"].as_str().unwrap().parse().unwrap();
            assert!((seen..=seen + 1).contains(&count), "{card}");
            println!("{commits} commits, inherit {inherit}: {time:.0?}");
        }
    }
}
