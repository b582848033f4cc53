//! What Offshoot costs while it does nothing.

use std::time::Duration;

use serde_json::json;

use crate::corpus::Corpus;
use crate::support::eventually;
use crate::{median, report, row, timed};

/// A field of a process's status, in megabytes.
pub fn memory(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

fn cpu_time(pid: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let figures =
        threads.filter_map(|it| std::fs::read_to_string(it.path().join("schedstat")).ok());
    figures.map(|it| Duration::from_nanos(it.split(' ').next().unwrap().parse().unwrap())).sum()
}

pub fn all() {
    let Corpus { name, world, .. } = &Corpus::open("django");
    let git =
        median(31, |_| timed(|| drop(world.program("git").arg("--version").output().unwrap())));
    let start = median(31, |_| {
        let mut server = None;
        timed(|| drop(server.insert(world.server()).request("tools/list", json!({}))))
    });
    report("any", "server start to `tools/list`, against `git --version`", start, Some(git));
    let client = world.server();
    client.request("tools/list", json!({}));
    row("any", "the server's memory", "MB", memory(client.pid(), "VmRSS"), None);

    let card = client.spawn(json!({"task": "echo up; sleep 600"}));
    eventually("it is up", || client.part(&card, "transcript").contains("\"up"));
    let supervisor = world
        .sh(&format!(
            "grep -las 'supervis[e].{}' /proc/[0-9]*/cmdline | cut -d/ -f3",
            card["id"].as_str().unwrap()
        ))
        .parse()
        .unwrap();
    row(name, "a supervisor's private memory", "MB", memory(supervisor, "RssAnon"), None);
    let used = || cpu_time(supervisor) + cpu_time(client.pid());
    let before = used();
    client.call("await_agent", json!({"ids": [card["id"]], "timeout": 20}));
    report(
        name,
        "CPU of a server and a supervisor over a 20 s wait",
        used().saturating_sub(before),
        None,
    );
}
