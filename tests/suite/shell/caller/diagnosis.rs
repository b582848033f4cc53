//! A failure that the sandbox caused is `unchecked`. Any other is `refuted`, whatever was refused.

use serde_json::json;

use super::{assert_verdict, checked, run_denied};
use crate::shell::assert_has;
use crate::support::World;

fn with_dotenv(world: &World) {
    world.sh("echo .env > .gitignore; echo DATABASE_URL=x > .env");
}

each_mechanism!(an_ignored_file_is_named_with_what_supplies_it_and_costs_no_repair);
fn an_ignored_file_is_named_with_what_supplies_it_and_costs_no_repair(world: World) {
    with_dotenv(&world);
    let client = world.server();
    for check in [
        ". ./.env",
        "grep -q DATABASE .env",
        "grep -qs DATABASE .env",
        "test -f .env || { echo it is not set up; exit 1; }",
        "if test -f .env; then . ./.env; fi; : ${DATABASE_URL:?}",
    ] {
        let card = client
            .run(json!({"task": "echo try >> tries", "checks": [check], "limits": {"repairs": 2}}));
        assert_verdict(&client, &card, "unchecked");
        [".env, which git ignores", "`inputs.ignored`"]
            .iter()
            .for_each(|it| assert_has(&card["cause"], it));
        assert_eq!(client.evidence(&card)["observed"]["changes"][0]["added"], 1);
        let supplied = client
            .run(json!({"task": "touch new", "checks": [check], "inputs": {"ignored": [".env"]}}));
        assert_verdict(&client, &supplied, "verified");
    }
}

each_mechanism!(a_file_that_is_sought_in_passing_is_only_a_hint);
fn a_file_that_is_sought_in_passing_is_only_a_hint(world: World) {
    with_dotenv(&world);
    let client = world.server();
    for check in [
        "test -f .env && . ./.env; grep -q fixed src/a.rs",
        "cat .env; echo 'FAIL add'; false",
        "test -f .env || echo 'warning: .env not found'; echo 'AssertionError: 5 != -1'; false",
    ] {
        let card = checked(&client, check);
        assert_verdict(&client, &card, "refuted");
        assert_has(&card["cause"], "Hint: the sandbox lacked .env");
    }
    let card = checked(&client, "echo 'cannot open .env: No such file'; false");
    assert_verdict(&client, &card, "refuted");
}

each_mechanism!(a_new_test_that_needs_an_ignored_file_is_not_refuted);
fn a_new_test_that_needs_an_ignored_file_is_not_refuted(world: World) {
    with_dotenv(&world);
    world.write("test.sh", "true\n");
    let client = world.server();
    for (line, verdict) in [
        ("cat .env", "unchecked"),
        ("cat absent", "refuted"),
        ("rm src/a.rs; cat src/a.rs", "refuted"),
    ] {
        let card = client
            .run(json!({"task": format!("echo '{line}' > test.sh"), "checks": ["sh test.sh"]}));
        assert_verdict(&client, &card, verdict);
    }
}

each_mechanism!(a_path_outside_is_named_and_works_once_it_is_readable, "needs make");
fn a_path_outside_is_named_and_works_once_it_is_readable(world: World) {
    world.write("../lib/common.mk", "test:\n\tgrep -q fn src/a.rs\n");
    world.write("Makefile", "include ../lib/common.mk\n");
    let client = world.server();
    let card = checked(&client, "make test");
    assert_verdict(&client, &card, "unchecked");
    assert_has(&card["cause"], &format!("{}/lib/common.mk", world.root.display()));
    assert_has(&card["cause"], "`always.read`");
    world.settings(&format!("always.read = {}", json!([world.root.join("lib/common.mk")])));
    assert_verdict(&client, &checked(&client, "make test"), "verified");
    assert_verdict(
        &client,
        &client.run(json!({"task": "echo > src/a.rs", "checks": ["make test"]})),
        "refuted",
    );
}

each_mechanism!(a_deny_rule_is_named);
fn a_deny_rule_is_named(world: World) {
    world.write("secrets/fixture", "x");
    world.commit("Add a fixture");
    let client = world.server();
    let card = run_denied(
        &world,
        &client,
        &["Read(./secrets/**)"],
        json!({"task": "touch new", "checks": ["cat secrets/fixture"]}),
    );
    assert_verdict(&client, &card, "unchecked");
    ["secrets/fixture", "deny rule on **/secrets/**"]
        .iter()
        .for_each(|it| assert_has(&card["cause"], it));
}

each_mechanism!(a_file_in_the_home_directory_or_a_write_outside_is_named);
fn a_file_in_the_home_directory_or_a_write_outside_is_named(world: World) {
    world.sh("touch ~/.toolrc; mkdir ../readable");
    world.settings(&format!("always.read = {}", json!([world.root.join("readable")])));
    let client = world.server();
    for (check, named) in [
        ("cat ~/.toolrc", "home/.toolrc, outside"),
        ("echo x > ../readable/log", "write access to"),
    ] {
        let card = checked(&client, check);
        assert_verdict(&client, &card, "unchecked");
        assert_has(&card["cause"], named);
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs python3"]
fn without_mounts_a_socket_that_a_check_makes_outside_needs_write_access() {
    let world = World::with_sandbox("landlock");
    let path = world.root.join("left.sock");
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    let script = format!(
        "import os, socket; os.path.exists({path:?}); socket.socket(socket.AF_UNIX).bind({path:?})"
    );
    world.write("serve.py", script);
    let client = world.server();
    let card = checked(&client, "python3 serve.py");
    assert_verdict(&client, &card, "unchecked");
    assert_has(&card["cause"], "write access to");
}

each_mechanism!(a_service_or_a_host_counts_only_where_the_check_stopped_at_it, "needs curl");
fn a_service_or_a_host_counts_only_where_the_check_stopped_at_it(world: World) {
    let service = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (client, port) = (world.server(), service.local_addr().unwrap().port());
    let card = checked(&client, &format!("curl -sS http://127.0.0.1:{port}"));
    assert_verdict(&client, &card, "unchecked");
    assert_has(&card["cause"], &format!("localhost:{port}"));

    let telemetry = "curl -sS https://telemetry.test";
    for check in [
        format!("{telemetry}; echo FAILED test_reconnect; false"),
        format!("{telemetry}; echo test.py:403: wrong; false"),
        format!("{telemetry} 2>/dev/null; grep -q fixed src/a.rs"),
        format!("echo FAIL add; sleep 0.5; {telemetry}"),
    ] {
        let card = checked(&client, &check);
        assert_verdict(&client, &card, "refuted");
        assert_has(&card["cause"], "Hint: the sandbox lacked telemetry.test:443");
    }
}

#[test]
fn a_variable_that_a_failure_names_is_a_hint() {
    let world = World::new();
    world.env("SERVICE_URL", "x");
    let card = checked(&world.server(), ": ${SERVICE_URL:?}");
    assert_has(&card["cause"], "the variable SERVICE_URL");
}

#[test]
fn with_no_tracer_a_file_that_the_report_names_is_looked_up() {
    let world = World::with_sandbox("off");
    with_dotenv(&world);
    let client = world.server();
    assert_has(&checked(&client, "cat .env")["cause"], "needs .env");
    assert_verdict(&client, &checked(&client, "cat absent"), "refuted");
}

each_mechanism!(a_lack_on_the_snapshot_does_not_excuse_what_the_child_broke);
fn a_lack_on_the_snapshot_does_not_excuse_what_the_child_broke(world: World) {
    with_dotenv(&world);
    let client = world.server();
    let checks = ["grep -q fn src/a.rs || { echo wrong; exit 1; }; test -f .env"];
    for (task, verdict) in [("touch new", "unchecked"), ("echo > src/a.rs", "refuted")] {
        assert_verdict(&client, &client.run(json!({"task": task, "checks": checks})), verdict);
    }
}
