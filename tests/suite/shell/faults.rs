//! Each kind of process is killed at random moments, and nothing is lost, half merged or left
//! running. `OFFSHOOT_TEST_KILLS` is the count for each mechanism, and `OFFSHOOT_TEST_SEED` picks
//! the victims and delays.

use std::collections::BTreeMap;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{await_output, merge, processes_with, scale, supervisors_of};
use crate::support::{Client, World, eventually, programs};

const FILES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    SpawningServer,
    Supervisor,
    Warden,
    Child,
    MergingServer,
}

struct Trial<'a> {
    world: &'a World,
    client: Client,
    /// A command line that only this world's children have.
    sleeper: String,
    round: usize,
}

each_mechanism!(killing_anything_at_any_moment_loses_nothing);
fn killing_anything_at_any_moment_loses_nothing(world: World) {
    use Victim::*;
    (0..FILES).for_each(|number| world.write(format!("data/{number}"), "start\n"));
    world.commit("Data");
    let mut seed = [0; 32];
    seed[..8].copy_from_slice(&(scale("SEED", 1) as u64).to_le_bytes());
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
    let client = world.server();
    let sleeper = format!("sleep 700.{}", client.pid());
    let mut trial = Trial { world: &world, client, sleeper, round: 0 };

    // Delays are shares of how long each phase last took undisturbed, to suit any machine.
    let (mut spawning, mut running, mut merging) = Default::default();
    let mut kills = BTreeMap::<Victim, usize>::new();
    while kills.values().sum::<usize>() < scale("KILLS", 20) {
        let victims = [SpawningServer, Supervisor, Supervisor, Warden, Child, MergingServer];
        let victim = (!trial.round.is_multiple_of(10))
            .then(|| victims[random.random_range(0..victims.len())]);
        let delay = |phase: Duration, share: f64| phase.mul_f64(share);
        let share = random.random_range(0.0..1.0);
        trial.round += 1;
        eprintln!("round {}: {victim:?} at {share:.2}", trial.round);

        let mut was_killed = matches!(victim, Some(SpawningServer | MergingServer));
        if victim == Some(SpawningServer) {
            trial.interrupt("spawn_agent", trial.arguments(), delay(spawning, share));
        }
        let started = Instant::now();
        let card = trial.client.call("spawn_agent", trial.arguments());
        let (spawned, mut written) = (started.elapsed(), 0);
        if let Some(victim @ (Supervisor | Warden | Child)) = victim {
            sleep(delay(running, share));
            written = trial.written();
            was_killed = strike(victim, &card, &mut random);
        }
        let card = trial.client.wait(&card);
        let ran = started.elapsed() - spawned;
        assert!(card["changed"].as_u64().unwrap() >= written as u64, "of {written}: {card}");
        assert_eq!(processes_with(&trial.sleeper), [], "{card}");
        let may_fail = was_killed && victim != Some(MergingServer);
        assert!(may_fail || card["verdict"] == "verified", "{card}");
        trial.complete(&card);

        if victim == Some(MergingServer) {
            trial.interrupt("merge_agent", json!({"ids": [card["id"]]}), delay(merging, share));
            let is_merged = trial.client.evidence(&card)["merged"] == true;
            assert_eq!(trial.count_in(&world.repo), if is_merged { FILES } else { 0 });
        }
        let started = Instant::now();
        assert_eq!(merge(&trial.client, &[&card], json!({}))["merged"], true);
        if victim.is_none() {
            (spawning, running, merging) = (spawned, ran, started.elapsed());
        }
        assert_eq!(trial.count_in(&world.repo), FILES);
        assert_eq!(world.git(&["ls-files", "--others"]), "");
        victim.filter(|_| was_killed).into_iter().for_each(|it| *kills.entry(it).or_default() += 1);
    }

    eventually("the supervisors leave", || {
        processes_with(world.state.to_str().unwrap()).is_empty()
    });
    programs::finish(world.command().arg("gc")).success();
    assert_eq!(world.state.join("work").read_dir().unwrap().count(), 0);
    world.git(&["fsck", "--no-dangling"]);
    println!("{} rounds, kills: {kills:?}", trial.round);
}

each_mechanism!(when_every_process_dies_at_once_the_next_call_finds_the_work);
fn when_every_process_dies_at_once_the_next_call_finds_the_work(world: World) {
    world.settings("max_running = 1");
    let client = world.server();
    let running = client.spawn(json!({"task": "echo work > made; echo ready; sleep 600"}));
    let queued = client.spawn(json!({"task": "echo late > made"}));
    await_output(&client, &running, "ready");
    client.kill();
    // As at a reboot, none of them gets to see another die.
    let supervisors = [&running, &queued].into_iter().flat_map(supervisors_of);
    let all: Vec<_> = supervisors.flat_map(|it| [vec![it], descendants(&it)].concat()).collect();
    for signal in [Signal::STOP, Signal::KILL] {
        all.iter().for_each(|pid| kill_process(*pid, signal).unwrap_or_default());
    }

    let client = world.server();
    for (card, made) in [(&running, "work"), (&queued, "late")] {
        assert_eq!(client.wait(card)["reason"], "crashed");
        client.call("message_agent", json!({"id": card["id"], "text": "cat made"}));
        assert_eq!(client.wait(card)["summary"], made);
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_bubblewrap_that_dies_while_it_sets_up_hangs_nothing() {
    let world = World::with_sandbox("bubblewrap");
    // Like the real one, this leaves behind a half that waits for good.
    let real = which::which("bwrap").unwrap();
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *' enter '*) sleep 600 & kill -9 $$;; esac\nexec {} \"$@\"",
        real.display()
    );
    world.write("../bin/bwrap", script);
    world.sh("chmod +x ../bin/bwrap");
    world.env("PATH", format!("{}/bin:{}", world.root.display(), programs::system_path()));
    assert_eq!(world.server().run(json!({"task": "true"}))["reason"], "crashed");
}

impl Trial<'_> {
    fn task(&self) -> String {
        let Self { sleeper, round, .. } = self;
        format!(
            "(env -i setsid {sleeper} &); for file in data/*; do echo {round} > $file; sleep 0.004; done"
        )
    }

    fn arguments(&self) -> Value {
        json!({
            "task": self.task(), "key": self.round.to_string(), "fork": "fresh", "backend": "shell",
            "inputs": {"files": ["**"]}, "checks": [format!("(setsid {} &); sleep 0.02", self.sleeper)],
        })
    }

    /// Kills the server during a call, and starts another.
    fn interrupt(&mut self, tool: &str, arguments: Value, delay: Duration) {
        thread::scope(|scope| {
            scope.spawn(|| self.client.attempt(tool, arguments));
            sleep(delay);
            self.client.kill();
        });
        self.client = self.world.server();
    }

    /// How many of the files under `root` are of this round.
    fn count_in(&self, root: &std::path::Path) -> usize {
        let read = |number| std::fs::read_to_string(root.join(format!("data/{number}")));
        (0..FILES).flat_map(read).filter(|text| text.trim() == self.round.to_string()).count()
    }

    /// How many files the child has written so far, seen without Offshoot's help.
    fn written(&self) -> usize {
        let workspaces = self.world.state.join("work").read_dir().unwrap().flatten();
        workspaces.map(|it| self.count_in(&it.path().join("tree"))).max().unwrap_or(0)
    }

    /// Resumes a child that did not get through.
    fn complete(&self, card: &Value) {
        if card["verdict"] != "verified" {
            self.client.call("message_agent", json!({"id": card["id"], "text": self.task()}));
            let resumed = self.client.wait(card);
            assert_eq!(resumed["verdict"], "verified", "{card} then {resumed}");
        }
    }
}

/// Kills one of a child's processes as soon as there is one of that kind. False if there never is.
fn strike(victim: Victim, card: &Value, random: &mut TestRng) -> bool {
    let supervisors = supervisors_of(card);
    let runs = |pid: &Pid, name: &str| {
        std::fs::read(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|it| it.starts_with(name.as_bytes()))
    };
    while let Some(supervisor) = supervisors.iter().find(|it| runs(it, "offshoot\0supervise")) {
        let mut found = vec![*supervisor];
        if victim != Victim::Supervisor {
            found = children(supervisor);
            found.retain(|it| runs(it, "offshoot\0warden"));
        }
        if victim == Victim::Child {
            found = found.iter().flat_map(descendants).collect();
            // A shell, or one of bubblewrap's processes. A lost `sleep` would show nothing.
            found.retain(|it| !runs(it, "sleep"));
        }
        if !found.is_empty() {
            return kill_process(found[random.random_range(0..found.len())], Signal::KILL).is_ok();
        }
        sleep(Duration::from_millis(1));
    }
    false
}

fn descendants(parent: &Pid) -> Vec<Pid> {
    children(parent).iter().flat_map(|child| [vec![*child], descendants(child)].concat()).collect()
}

fn children(parent: &Pid) -> Vec<Pid> {
    let threads = std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.flat_map(|it| std::fs::read_to_string(it.path().join("children"))).collect();
    lists.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}
