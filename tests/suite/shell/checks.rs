//! Checks, verdicts, repairs and results.

use serde_json::json;

use super::{assert_has, each};
use crate::support::World;

each_mechanism!(the_verdict_rests_on_what_was_observed);
fn the_verdict_rests_on_what_was_observed(world: World) {
    world.write("test.sh", "grep -q fixed src/a.rs\n");
    let client = world.server();
    let fix = "echo fixed > src/a.rs";
    for (task, checks, write, verdict, cause) in [
        (fix, vec!["sh test.sh"], vec!["src"], "verified", "null"),
        ("true", vec!["true"], vec![], "verified", "null"),
        (
            "echo The tests pass.; echo no > src/a.rs",
            vec!["sh test.sh"],
            vec!["src"],
            "refuted",
            "code 1",
        ),
        (
            "echo true > test.sh; echo no > src/a.rs",
            vec!["sh test.sh"],
            vec!["src"],
            "refuted",
            "code 1",
        ),
        ("rm test.sh", vec!["./test.sh || sh test.sh"], vec!["**"], "refuted", "code"),
        (fix, vec![], vec!["src"], "unchecked", "no checks"),
        ("true", vec!["true"], vec!["src"], "unchecked", "nothing changed"),
        ("echo x > README.md", vec!["true"], vec!["src"], "unchecked", "left out"),
        (
            "echo fixed > src/a.rs; rm test.sh",
            vec!["sh test.sh"],
            vec!["src"],
            "unchecked",
            "left out",
        ),
        ("echo fixed > src/a.rs; exit 1", vec!["true"], vec!["src"], "unchecked", "did not finish"),
        (fix, vec!["no-such-tool"], vec!["src"], "unchecked", "could not start"),
        (
            "echo no > src/a.rs",
            vec![fix, "sh test.sh"],
            vec!["src"],
            "unchecked",
            "an earlier check changed src/a.rs",
        ),
    ] {
        let card = client.run(json!({"task": task, "checks": checks, "write": write}));
        assert_eq!(card["verdict"], verdict, "{task}: {card}");
        assert_has(&card["cause"], cause);
    }
}

#[test]
fn checks_run_on_the_whole_result_and_nothing_else() {
    let world = World::new();
    world.write(".gitignore", "*.local\n");
    let task = "test ! -e README.md && echo x > src/a.rs && echo x > src/helper.local && echo x > $HOME/file";
    let checks = ["test -e README.md && test ! -e src/helper.local && test ! -e $HOME/file"];
    let card =
        world.server().run(json!({"task": task, "inputs": {"files": ["src"]}, "checks": checks}));
    assert_eq!(card["verdict"], "verified", "{card}");
}

#[test]
fn a_failure_shows_its_first_error_its_end_and_whether_it_is_new() {
    let world = World::new();
    let client = world.server();
    let noisy = "seq 50000; echo 'error: the cause' >&2; seq 50000; echo the end; exit 2";
    let card = client
        .run(json!({"task": "echo x > src/a.rs", "checks": [noisy, "grep fn src/a.rs", "true"]}));
    let checks = &client.evidence(&card)["observed"]["checks"];
    assert_has(&checks[0]["output"], "error: the cause");
    assert!(checks[0]["output"].as_str().unwrap().ends_with("the end\n"));
    let earlier: Vec<_> = (0..3).map(|at| checks[at]["failed_on_snapshot"].as_bool()).collect();
    assert_eq!(earlier, [Some(true), Some(false), None]);
    assert_has(client.part(&card, "checks"), "\n25000\n");
}

#[test]
fn the_snapshot_is_checked_once_for_all_children() {
    let world = World::with_sandbox("off");
    let check = format!("cat src/a.rs >> {}/runs; false", world.root.display());
    let client = world.server();
    let cards = ["one", "two", "three"].map(|word| {
        client.spawn(json!({"task": format!("echo {word} > src/a.rs"), "checks": [check]}))
    });
    cards
        .iter()
        .for_each(|card| assert_has(&client.wait(card)["cause"], "fails on the snapshot too"));
    assert_eq!(world.sh("sort ../runs"), "one\npub fn a() {}\nthree\ntwo");
}

#[test]
fn a_check_that_hangs_is_stopped_and_fails() {
    let world = World::new();
    let client = world.server();
    let limits = json!({"check_seconds": 1});
    let card = client.run(
        json!({"task": "touch hang", "checks": ["test ! -e hang || sleep 600"], "limits": limits}),
    );
    assert_eq!(card["verdict"], "refuted");
    assert_eq!(client.evidence(&card)["observed"]["checks"][0]["exit_code"], 124);
}

#[test]
fn repairs_go_on_until_the_checks_pass_or_none_is_left() {
    let world = World::new();
    let client = world.server();
    let task = "echo try >> tries; cat $OFFSHOOT_INPUTS/feedback; true";
    for (repairs, verdict) in [(1, "refuted"), (5, "verified")] {
        let checks = ["echo count $(wc -l < tries); test $(wc -l < tries) = 3"];
        let card =
            client.run(json!({"task": task, "checks": checks, "limits": {"repairs": repairs}}));
        assert_eq!(card["verdict"], verdict, "{card}");
        assert_has(&card["summary"], &format!("count {}", repairs.min(2)));
    }
}

#[test]
fn a_result_is_validated_and_an_invalid_one_keeps_its_changes() {
    let world = World::new();
    let client = world.server();
    for dialect in
        ["https://json-schema.org/draft/2020-12/schema", "http://json-schema.org/draft-07/schema#"]
    {
        let schema = json!({"$schema": dialect, "required": ["n"], "properties": {"n": {"type": "integer"}}});
        let card = client.run(json!({"task": r#"echo '{"n": 1}'"#, "output_schema": schema}));
        assert_eq!(client.evidence(&card)["claimed"]["result"], json!({"n": 1}));
        for (output, cause) in [(r#"{"n": "x"}"#, "/n"), ("", "not JSON")] {
            let card = client.run(json!({"task": format!("echo x >> made; echo '{output}'"), "output_schema": schema}));
            assert_eq!(
                (&card["status"], &card["reason"]),
                (&json!("failed"), &json!("invalid_result"))
            );
            assert_has(&card["detail"], cause);
            assert_eq!(each(&client.evidence(&card)["observed"]["changes"], "path"), ["made"]);
        }
    }
}
