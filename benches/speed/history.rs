//! Calls on a store that holds 10,000 children, against one that holds a page of them.

use serde_json::json;

use crate::support::World;
use crate::{median, report, timed};

const ROUNDS: usize = 41;

fn with_records(count: u32) -> World {
    let world = World::new();
    world.server().run(json!({"task": "echo x > made"}));
    let sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
        INSERT INTO agents (id, repository, record)
        SELECT 'b' || i, repository, json_set(record, '$.id', 'b' || i, '$.account', 'c' || (i / 50))
        FROM n, agents WHERE seq = 1";
    let database = rusqlite::Connection::open(world.state.join("offshoot.db")).unwrap();
    database.execute(sql, [count]).unwrap();
    world.sh(&format!(
        "seq -f 'b%g' {count} > ../ids; (cd ../state/agents; xargs mkdir < ../../ids)
        sed \"s|.*|create refs/offshoot/&/result $(git rev-parse HEAD)|\" ../ids | git update-ref --stdin; sync"
    ));
    world
}

pub fn all() {
    // The short history fills one page, so that both replies are as long.
    let [short, long] = [31, 10_000].map(|count| {
        let world = with_records(count);
        let client = world.server();
        let list = median(ROUNDS, |_| timed(|| drop(client.call("list_agents", json!({})))));
        let spawn = median(ROUNDS, |_| {
            let mut card = json!(null);
            let time = timed(|| card = client.spawn(json!({"task": "true"})));
            client.wait(&card);
            time
        });
        [list, spawn]
    });
    for (at, tool) in ["list_agents", "spawn_agent"].into_iter().enumerate() {
        let measure = format!("`{tool}` with 10,000 children on record, against 31");
        report("tiny", &measure, long[at], Some(short[at]));
    }
}
