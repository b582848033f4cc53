//! Disk space comes back by itself, and work never goes with it.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{assert_has, await_output, each, kill_supervisor, merge, status};
use crate::support::{Client, World, eventually, programs};

fn gc(world: &World, cards: &[&Value]) -> Value {
    let ids = cards.iter().map(|card| card["id"].as_str().unwrap());
    programs::finish(world.command().args(["gc", "--json"]).args(ids)).success().parse().unwrap()
}

fn entries(world: &World, directory: &str) -> Vec<PathBuf> {
    let entries = world.state.join(directory).read_dir().into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// Moves everything in the state directory `hours` into the past.
fn pass_time(world: &World, hours: u32) {
    eventually("the supervisors have tidied up", || world.state.join("swept").exists());
    let database = rusqlite::Connection::open(world.state.join("offshoot.db")).unwrap();
    let sql = "UPDATE agents SET record = json_set(record, '$.last_journal', NULL,
        '$.ended_at', (record ->> 'ended_at') - 3600 * ?)";
    database.execute(sql, [hours]).unwrap();
    world.sh(&format!("find ../state -exec touch -ch -d '{hours} hours ago' {{}} + || true"));
}

fn names(client: &Client) -> Vec<String> {
    let reply = client.call("list_agents", json!({}));
    each(&reply["agents"], "name").into_iter().rev().map(str::to_owned).collect()
}

#[test]
fn old_children_go_by_themselves_unless_they_hold_unmerged_work() {
    let world = World::new();
    let client = world.server();
    let run = |name: &str, task: &str| client.run(json!({"name": name, "task": task}));
    let (idle, merged) = (run("idle", "true"), run("merged", "echo 1 > src/a.rs"));
    let (unmerged, ancestor) = (run("unmerged", "echo 2 > two"), run("ancestor", "echo 3 > three"));
    let heir =
        client.run(json!({"name": "heir", "task": "echo 4 > three", "from": ancestor["id"]}));
    client.run(json!({"name": "strayed", "task": "echo 5 > five", "write": []}));
    merge(&client, &[&merged], json!({}));
    merge(&client, &[&ancestor], json!({}));

    pass_time(&world, 13 * 24);
    assert_eq!(gc(&world, &[])["removed"], json!([]));
    pass_time(&world, 2 * 24);
    run("new", "true");
    let remaining = ["unmerged", "ancestor", "heir", "strayed", "new"];
    eventually("the sweep", || names(&client) == remaining && entries(&world, "merges").len() == 2);
    assert_eq!(entries(&world, "agents").len(), remaining.len());
    let refs = world.git(&["for-each-ref", "refs/offshoot"]);
    assert!([idle, merged].iter().all(|card| !refs.contains(card["id"].as_str().unwrap())));
    world.git(&["gc", "-q", "--prune=now"]);
    assert_eq!(merge(&client, &[&unmerged, &heir], json!({}))["merged"], true);
    assert_eq!(world.sh("cat src/a.rs two three"), "1\n2\n4");
}

#[test]
fn even_with_no_days_to_keep_a_child_stays_until_it_can_be_collected() {
    let world = World::new();
    world.settings("cleanup.keep_days = 0");
    let card = world.server().run(json!({"task": "echo the-answer"}));
    assert_eq!(gc(&world, &[])["removed"], json!([]));
    pass_time(&world, 2);
    assert_eq!(gc(&world, &[])["removed"], json!([card["id"]]));
}

#[test]
fn over_the_disk_budget_collected_children_go_first() {
    let world = World::new();
    world.settings("[cleanup]\ndisk_mb = 6");
    let client = world.server();
    let noise = "head -c 2500000 /dev/zero | tr '\\0' x | fold >&2";
    let run = |name: &str, edit: &str| {
        client.run(json!({"name": name, "task": format!("{noise}; {edit}")}))
    };
    client.evidence(&run("unmerged", "echo x > made"));
    run("unread", "true");
    client.evidence(&run("collected", "true"));
    assert_eq!(gc(&world, &[])["removed"], json!([]), "none is an hour old");
    pass_time(&world, 2);
    gc(&world, &[]);
    assert_eq!(names(&client), ["unmerged", "unread"]);
    world.settings("[cleanup]\ndisk_mb = 0");
    assert_eq!(gc(&world, &[])["unmerged"], 1);
    assert_eq!(names(&client), ["unmerged"]);
}

#[test]
fn an_explicit_removal_takes_unmerged_work_and_refuses_a_running_child() {
    let world = World::new();
    world.sh("git worktree add -q ../other");
    let client = world.server();
    let ended = client.run(json!({"task": "echo x > made", "repo": world.root.join("other")}));
    let running = client.spawn(json!({"name": "running", "task": "sleep 600"}));
    let refused = programs::finish(world.command().args(["gc", running["id"].as_str().unwrap()]));
    assert_has(refused.stderr, "Cancel it first");
    world.sh("git worktree remove ../other");
    assert_eq!(gc(&world, &[&ended])["removed"], json!([ended["id"]]));
    assert_eq!(names(&client), ["running"]);
    assert_eq!(world.git(&["for-each-ref", "refs/offshoot"]).lines().count(), 1);
}

#[test]
fn what_crashes_leave_is_swept_and_what_is_in_use_is_not() {
    let world = World::new();
    let (client, dead) = (world.server(), world.server());
    dead.run(json!({"task": "true"}));
    dead.kill();
    // Each has a workspace for its check, of which its record knows nothing.
    let [crashed, alive] = [(); 2].map(|()| {
        let card =
            client.spawn(json!({"task": "echo x > made", "checks": ["touch begun; sleep 600"]}));
        eventually("its checks", || status(&client, &card) == "checking");
        card
    });
    let begun =
        || entries(&world, "work").iter().filter(|it| it.join("tree/begun").exists()).count();
    eventually("both checks", || begun() == 2 && entries(&world, "work").len() == 2);
    kill_supervisor(&crashed);
    world.sh("cd ../state; mkdir -p scratch/old agents/a000000000000 merges/1-dead checks; echo > checks/old");
    pass_time(&world, 25);
    assert_eq!(client.wait(&crashed)["reason"], "crashed");

    assert_eq!(gc(&world, &[])["problems"], json!([]));
    let counts =
        ["work", "scratch", "agents", "merges", "checks"].map(|it| entries(&world, it).len());
    assert_eq!(counts, [1, 0, 3, 0, 0]);
    assert_eq!(entries(&world, "servers").len(), 2, "the live server's, and that of `gc`");
    assert_eq!(status(&client, &alive), "checking");
    assert_has(client.part(&crashed, "diff"), "+x");
}

#[test]
fn a_workspace_whose_capture_failed_is_never_swept() {
    let world = World::new();
    world.sh("echo 'made filter=gate' > .gitattributes; git config filter.gate.required true
        git config filter.gate.smudge cat; git config filter.gate.clean false");
    let client = world.server();
    let card = client.run(json!({"task": "echo work > made"}));
    assert_eq!(card["reason"], "capture_failed");
    pass_time(&world, 1000);
    gc(&world, &[]);
    world.sh("git config filter.gate.clean cat");
    client.call("message_agent", json!({"id": card["id"], "text": "cat made"}));
    assert_eq!(client.wait(&card)["summary"], "work");
}

each_mechanism!(the_space_of_many_builds_comes_back_and_a_deleted_worktree_is_reported);
fn the_space_of_many_builds_comes_back_and_a_deleted_worktree_is_reported(world: World) {
    world.write(".gitignore", "target/\n");
    let client = world.server();
    let doomed = client.spawn(json!({"task": "echo x > made; echo ready; sleep 600"}));
    await_output(&client, &doomed, "ready");
    std::fs::remove_dir_all(&entries(&world, "work")[0]).unwrap();
    let card = client.call("cancel_agent", json!({"ids": [doomed["id"]]}))["agents"][0].take();
    assert_eq!((&card["reason"], &card["changed"]), (&json!("capture_failed"), &json!(0)));
    assert_has(&card, "was deleted");

    let build =
        |n| format!("mkdir target; head -c 2000000 /dev/zero > target/out; echo {n} > made{n}");
    let cards: Vec<_> = (0..30).map(|n| client.spawn(json!({"task": build(n)}))).collect();
    cards.iter().for_each(|card| drop(client.wait(card)));
    eventually("the worktrees go", || entries(&world, "work").is_empty());
    let reply = merge(&client, &cards.iter().collect::<Vec<_>>(), json!({}));
    assert_eq!(reply["files"].as_array().unwrap().len(), 30, "{reply}");
}

#[test]
#[ignore = "needs unshare and user namespaces"]
fn a_full_disk_gives_the_true_state_and_loses_nothing() {
    let world = World::with_sandbox("landlock");
    let mut command = world.program("unshare");
    let script = r#"mount -t tmpfs -o size=16m small "$OFFSHOOT_HOME" && exec "$0" serve"#;
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(programs::offshoot());
    let client = Client::start(&mut command, crate::support::Era::Handshake);
    let task = "head -c 3000000 /dev/urandom > work; cat /dev/zero > $TMPDIR/filler; echo full";
    let card = client.run(json!({"task": task}));
    assert_eq!(card["reason"], "capture_failed", "{card}");
    assert_has(&card, "No space left");
    assert_eq!(client.call("list_agents", json!({}))["agents"][0]["status"], "failed");

    world.sh(&format!("rm /proc/{}/root{}/work/*/tmp/filler", client.pid(), world.state.display()));
    client.call("message_agent", json!({"id": card["id"], "text": "wc -c < work"}));
    let card = client.wait(&card);
    assert_eq!((&card["summary"], &card["changed"]), (&json!("3000000"), &json!(1)), "{card}");
}

#[test]
fn a_merged_run_stays_for_its_losers_work_until_that_is_removed_by_name() {
    let world = World::new();
    let client = world.server();
    let agent = json!({"task": "echo $step > out", "checks": ["grep 2 out"]});
    let arguments = super::workflows::run_of("best_of", agent, json!({"n": 2}));
    let run = client.wait(&client.call("run_workflow", arguments));
    merge(&client, &[&run], json!({}));
    pass_time(&world, 24 * 30);

    let swept = gc(&world, &[]);
    assert_eq!((&swept["removed"], &swept["unmerged"]), (&json!([]), &json!(1)));
    let loser = client.evidence(&run)["children"][0].take();
    assert_has(client.part(&loser, "diff"), "+candidate-1");

    gc(&world, &[&loser]);
    assert_eq!(gc(&world, &[])["removed"].as_array().unwrap().len(), 2);
}

#[test]
fn a_run_gives_back_the_worktree_of_its_own_commands() {
    let world = World::new();
    let client = world.server();
    // Litter makes the worktree slow to clean, so that the run is over first.
    let options = json!({"width": 1, "depth": 1, "score": "seq 3000 | xargs touch; echo 1"});
    let arguments = super::workflows::run_of("search", json!({}), options);
    assert_eq!(client.wait(&client.call("run_workflow", arguments))["status"], "done");
    eventually("it is back", || entries(&world, "work").is_empty());
}
