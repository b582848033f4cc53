//! The command line, with `shell` children.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{assert_holds, exits, json_of, offshoot, on_a_terminal};
use crate::support::{World, eventually};

#[test]
fn a_change_goes_from_run_to_merge_and_back() {
    let world = World::new();
    let run = "run -b shell -a -n fix -w src -c 'grep -q fixed src/a.rs' 'echo fixed > src/a.rs; echo All done'";
    let shown = exits(0, &world, run);
    assert_holds(
        &shown,
        &["verified  fix (a", "│ All done", "M src/a.rs  +1 -1", "✓ grep -q fixed"],
    );
    assert!(!shown.contains('\x1b'), "colour in a pipe: {shown:?}");

    let id = json_of(&world, "show fix")["id"].as_str().unwrap().to_owned();
    assert_holds(&exits(0, &world, "ls"), &[&id, "verified", "1 file", "fix: echo fixed"]);
    assert_holds(&exits(0, &world, &format!("diff {}", &id[..4])), &["-pub fn a() {}\n+fixed\n"]);
    assert_holds(&exits(0, &world, "logs"), &["All done"]);
    assert_holds(&exits(0, &world, "show --part inputs"), &[r#""write":["src"]"#]);
    assert_eq!(
        json_of(&world, "ls")["agents"][0]["collected"],
        false,
        "looking on is not collecting"
    );

    assert_holds(&exits(0, &world, "merge last --dry-run"), &["Would merge", "src/a.rs"]);
    assert_eq!(world.read("src/a.rs"), "pub fn a() {}\n");
    assert_holds(&exits(0, &world, "merge fix"), &["Merged", "src/a.rs"]);
    assert_eq!(world.read("src/a.rs"), "fixed\n");
    assert_holds(&exits(0, &world, "merge fix --undo"), &["Undone"]);
    assert_eq!(world.read("src/a.rs"), "pub fn a() {}\n");
}

#[test]
fn the_exit_status_tells_the_outcome() {
    let world = World::new();
    assert_holds(&exits(0, &world, "run -b shell --no-files true"), &["unchecked"]);
    let refuted = exits(1, &world, "run -b shell -a -c 'echo wrong; grep -q y new' 'echo x > new'");
    assert_holds(&refuted, &["refuted", "│ wrong"]);
    assert_holds(&exits(2, &world, "merge last"), &["--force"]);
    assert_holds(&exits(0, &world, "message last 'echo y > new'"), &["verified"]);
    world.write("new", "mine\n");
    assert_holds(&exits(1, &world, "merge last"), &["Nothing was changed", "conflict new"]);
    let strayed = exits(1, &world, "run -b shell -a -w src -c true 'touch src/in out'");
    assert_holds(&strayed, &["unchecked", "! out", "offshoot message"]);
    assert_holds(&exits(3, &world, "run -b shell -a 'exit 7'"), &["failed", "code 7"]);

    exits(0, &world, "run -b shell -a -d -n slow 'sleep 600'");
    assert_holds(&exits(124, &world, "wait slow --timeout 0"), &["slow"]);
    assert_holds(&exits(0, &world, "cancel slow"), &["cancelled"]);
    exits(3, &world, "wait slow");
}

#[test]
fn errors_speak_of_flags_and_commands() {
    let world = World::new();
    assert_holds(&exits(2, &world, "run -b shell true"), &["--files", "--all-files", "--no-files"]);
    let unmatched = exits(2, &world, "run -b shell -f a.rs true");
    assert_holds(&unmatched, &["in `--files`", "try: --files '**/a.rs'"]);
    assert_holds(&exits(2, &world, "run -b shell -a --seconds 0 true"), &["`--seconds`"]);
    assert_holds(&exits(2, &world, "show"), &["no children yet"]);
    assert_eq!(json_of(&world, "show nobody")["error"]["code"], "unknown_agent");
    exits(0, &world, "run -b shell -a -n parser true");
    exits(0, &world, "run -b shell -a true");
    assert_holds(&exits(2, &world, "show zzzzzz"), &["Run `offshoot ls`"]);
    world.settings("allow.env = ['UNSET']");
    assert_holds(
        &exits(2, &world, "run -b shell -a --env UNSET true"),
        &["is not set. Export it."],
    );
    assert_holds(&exits(2, &world, "show a"), &["Give more of the id"]);
    assert_holds(&exits(2, &world, "show parsre"), &["Try \"parser\""]);
    assert_holds(&exits(2, &world, "-C ../home ls"), &["not in a git working tree"]);
}

#[test]
fn inputs_reach_the_child() {
    let world = World::new();
    world.write("spec.txt", "from a file");
    world.write("schema.json", r#"{"type": "array"}"#);
    exits(0, &world, "run -b shell -a -n first 'echo 1 > one'");
    let run = "run -b shell -a -f '!README.md' --read-only --from first --note a=x=y --note-file b=spec.txt \
        --command 'echo ran' 'cat one $OFFSHOOT_INPUTS/notes/* $OFFSHOOT_INPUTS/commands/*; test ! -e README.md'";
    assert_holds(&exits(0, &world, run), &["│ 1\n", "x=yfrom a file", "ran"]);
    world.write(".gitignore", ".env");
    world.write(".env", "KEY=asked-for");
    assert_holds(&exits(0, &world, "run -b shell -a --ignored .env 'cat .env'"), &["│ KEY="]);
    let typed = json_of(&world, "run -b shell --no-files --schema schema.json 'echo [1]'");
    assert_eq!(typed["claimed"]["result"], json!([1]));
}

#[test]
fn a_detached_run_is_never_abandoned() {
    let world = World::new();
    world.settings("abandon_seconds = 0");
    exits(0, &world, "run -b shell -a -d -n kept 'sleep 600'");
    // A server's child, started later, shows when the time for abandoning has passed.
    world.server().spawn(json!({"task": "sleep 600", "name": "left"}));
    eventually("the server's child is abandoned", || {
        json_of(&world, "show left")["reason"] == "abandoned"
    });
    assert_eq!(json_of(&world, "show kept")["status"], "running");
}

#[test]
fn logs_follow_a_child_and_ctrl_c_cancels_its_run() {
    let world = World::new();
    let script = "echo half > work; echo begun; sleep 600";
    let mut run = world.command();
    run.args(["run", "-b", "shell", "-a", script]).stdout(Stdio::null()).stderr(Stdio::null());
    let mut run = run.spawn().unwrap();
    eventually("the child exists", || offshoot(&world, "show").code == Some(0));
    let mut logs = world.command().args(["logs", "-f"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(logs.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "begun"));

    kill_process(Pid::from_child(&run), Signal::INT).unwrap();

    assert_eq!(run.wait().unwrap().code(), Some(130));
    assert_eq!(logs.wait().unwrap().code(), Some(0));
    assert_holds(&exits(0, &world, "show"), &["cancelled", "A work"]);
}

#[test]
fn a_terminal_gets_colour_and_none_of_a_childs_escapes() {
    let world = World::new();
    let script = r#"evil=$(printf "\033]0;title\007\302\233\r."); echo $evil; echo $evil >&2; echo $evil > "f$evil"; sleep 1"#;
    let run = format!("run -b shell -a -c 'cat f*; false' '{script}'");
    for line in
        [&run, "show", "show --json", "show -p checks", "logs", "diff", "merge last --force"]
    {
        let shown = on_a_terminal(&world, line, "");
        assert!(shown.contains("]0;title"), "{line}: {shown:?}");
        assert!(
            !shown.contains("\x1b]") && !shown.contains(['\x07', '\u{9b}']),
            "{line}: {shown:?}"
        );
    }
    assert_holds(&on_a_terminal(&world, "ls", ""), &["\x1b[31mrefuted"]);
    let progress = on_a_terminal(&world, "run -b shell -a 'echo under way; sleep 2'", "");
    assert!(progress.split("Claimed").next().unwrap().contains("under way"), "{progress:?}");
}

#[test]
fn a_piped_diff_applies_byte_for_byte() {
    let world = World::new();
    exits(0, &world, r#"run -b shell -a 'printf "caf\351\r\n" > latin.txt'"#);
    world.sh(&format!("{:?} diff | git apply", world.command().get_program()));
    assert_eq!(std::fs::read(world.repo.join("latin.txt")).unwrap(), b"caf\xe9\r\n");
}

#[test]
fn completions_offer_public_commands_only() {
    let world = World::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = exits(0, &world, &format!("completions {shell}"));
        assert!(script.contains("all-files") && !script.contains("supervise"), "{shell}");
    }
}
