//! Real package managers, version managers and build tools, set up as their users set them up.

use serde_json::json;

use super::{assert_done, child, model_for};
use crate::support::{Agent, Step, World, programs};

const NEEDS_GOOD: &str =
    "process.exit(require('dep') && require('./word.js').startsWith('good') ? 0 : 1)";

fn with_toolchains(world: &World) {
    let programs = programs::toolchains();
    world.env("PATH", format!("{}:{}", programs.display(), programs::system_path()));
}

/// The check passes in place. It must verify a harmless edit of `file` and refute a breaking one,
/// and give the same answers to the child.
#[track_caller]
fn assert_judged_rightly(world: &World, file: &str, check: &str) {
    world.commit("Set up");
    world.sh(check);
    let client = world.server();
    for (edit, verdict, own) in
        [("s/good/good2/", "verified", "passed"), ("s/good/bad/", "refuted", "failed")]
    {
        let task = format!(
            "sed -i {edit} {file}; if ({check}) >&2; then echo passed; else echo failed; fi"
        );
        let card = client.run(json!({"task": task, "checks": [check]}));
        let logs = || client.part(&card, "checks") + &client.part(&card, "transcript");
        assert_eq!(
            (&card["verdict"], &card["summary"]),
            (&json!(verdict), &json!(own)),
            "{card}\n{}",
            logs()
        );
        assert!(!card["cause"].to_string().contains("snapshot"), "{card}\n{}", logs());
    }
}

/// A package with a test, and a dependency in an archive, which needs no registry.
fn package(world: &World, directory: &str) {
    world.write("../package/package.json", r#"{"name": "dep", "version": "1.0.0"}"#);
    world.write("../package/index.js", "module.exports = true");
    world.sh(&format!("mkdir -p {directory}; tar czf {directory}/dep.tgz -C .. package; printf 'node_modules\ndist\n.pnp.*\n.yarn\n' > .gitignore"));
    let manifest = json!({"name": "app", "scripts": {"test": "node test.js"}, "dependencies": {"dep": "file:./dep.tgz"}});
    world.write(format!("{directory}/package.json"), manifest.to_string());
    world.write(format!("{directory}/word.js"), "module.exports = 'good'\n");
    world.write(format!("{directory}/test.js"), NEEDS_GOOD);
}

each_mechanism!(
    a_pnpm_workspace_tests_what_changed_and_installs_from_its_store,
    "needs the toolchains"
);
fn a_pnpm_workspace_tests_what_changed_and_installs_from_its_store(world: World) {
    with_toolchains(&world);
    package(&world, "packages/app");
    world.write("package.json", r#"{"private": true}"#);
    world.write("pnpm-workspace.yaml", "packages: [packages/*]\n");
    world.sh("pnpm install --offline");
    assert_judged_rightly(&world, "packages/app/word.js", "pnpm --filter '[main]' test");
    world.settings("always.network = ['registries']");
    let card = world.server().run(json!({"task": "pnpm add -w ./packages/app/dep.tgz >&2 && pnpm install >&2 && ls node_modules"}));
    assert_eq!(card["summary"], "dep", "{card}");
}

each_mechanism!(yarn_finds_its_packages_in_the_global_cache, "needs the toolchains");
fn yarn_finds_its_packages_in_the_global_cache(world: World) {
    with_toolchains(&world);
    package(&world, ".");
    // A program that is run from the cache must find its own package there, peers and all.
    world.write("../package/package.json", r#"{"name": "dep", "version": "1.0.0", "bin": "run.js", "peerDependencies": {"other": "*"}}"#);
    world.write("../package/run.js", "require('other'); require(process.cwd() + '/test.js')");
    let manifest = json!({"scripts": {"test": "dep"}, "dependencies": {"dep": "file:./new.tgz", "other": "file:./dep.tgz"}});
    world.write("package.json", manifest.to_string());
    world.sh("tar czf new.tgz -C .. package; touch yarn.lock; yarn install; grep -q home/.yarn/berry .pnp.cjs");
    assert_judged_rightly(&world, "word.js", "yarn test");
}

each_mechanism!(corepack_uses_the_pnpm_that_it_has_fetched, "needs the toolchains");
fn corepack_uses_the_pnpm_that_it_has_fetched(world: World) {
    with_toolchains(&world);
    package(&world, ".");
    let fetched = programs::toolchains().with_file_name("corepack.tgz");
    world.sh(&format!("corepack install -g --cache-only {}", fetched.display()));
    let mut manifest: serde_json::Value = world.read("package.json").parse().unwrap();
    manifest["packageManager"] =
        json!(format!("pnpm@{}", world.sh("ls ~/.cache/node/corepack/v1/pnpm")));
    world.write("package.json", manifest.to_string());
    world.sh("corepack pnpm install --offline");
    assert_judged_rightly(&world, "word.js", "corepack pnpm test");
}

each_mechanism!(
    mise_trusts_what_the_user_does_and_picks_the_global_version,
    "needs the toolchains"
);
fn mise_trusts_what_the_user_does_and_picks_the_global_version(world: World) {
    with_toolchains(&world);
    world.write(
        world.home.join(".local/share/mise/installs/node/18.0.0/bin/node"),
        "#!/bin/sh\necho eighteen\n",
    );
    world.write(
        world.home.join(".config/mise/config.toml"),
        "[tools]\nnode = '18.0.0'\n[env]\nMINE = 'secret'\n",
    );
    world.write("mise.toml", "[env]\nWORD = 'good'\n");
    world.sh("chmod +x ~/.local/share/mise/installs/node/*/bin/node; mise trust; mise reshim");
    world.env("PATH", world.sh("echo ~/.local/share/mise/shims:$PATH"));
    assert_judged_rightly(
        &world,
        "mise.toml",
        "test $(node) = eighteen && mise exec -- printenv WORD | grep good",
    );
    assert_eq!(
        world.server().run(json!({"task": "mise exec -- printenv MINE || echo none"}))["summary"],
        "none"
    );
}

each_mechanism!(
    poetry_finds_its_environment_and_that_leads_to_the_childs_code,
    "needs the toolchains"
);
fn poetry_finds_its_environment_and_that_leads_to_the_childs_code(world: World) {
    with_toolchains(&world);
    world.write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\n[tool.poetry]\npackages = [{include = 'app', from = 'src'}]\n");
    world.write("src/app/__init__.py", "word = 'good'\n");
    world.sh("echo __pycache__ > .gitignore; poetry install; touch $(poetry run python -c 'import site; print(site.getsitepackages()[0])')/dep.py");
    assert_judged_rightly(
        &world,
        "src/app/__init__.py",
        "poetry run python -c 'import dep, app; assert \"good\" in app.word'",
    );
}

each_mechanism!(an_activated_environment_outside_leads_to_the_childs_code, "needs python3");
fn an_activated_environment_outside_leads_to_the_childs_code(world: World) {
    world.write("lib/app.py", "word = 'good'\n");
    // The layout that setuptools leaves for an editable install of a flat project.
    let finder = format!("import sys\nsys.path.append('{}/lib')\n", world.repo.display());
    world.sh("echo __pycache__ > .gitignore; python3 -m venv --without-pip ../environment");
    let packages = world.sh("echo ../environment/lib/*/site-packages");
    world.write(format!("{packages}/__editable___app_finder.py"), finder);
    world.write(format!("{packages}/__editable__.app.pth"), "import __editable___app_finder\n");
    world.env(
        "PATH",
        format!("{}/environment/bin:{}", world.root.display(), programs::system_path()),
    );
    assert_judged_rightly(
        &world,
        "lib/app.py",
        "python3 -c 'import app; assert \"good\" in app.word'",
    );
}

const C_TEST: &str =
    "#include <string.h>\nint main(void) { return strncmp(\"good\", \"goo\" \"d\", 4) != 0; }\n";

each_mechanism!(a_configured_cmake_build_is_of_the_childs_code, "needs CMake");
fn a_configured_cmake_build_is_of_the_childs_code(world: World) {
    world.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.10)\nproject(p C)\nenable_testing()\nadd_executable(t t.c)\nadd_test(t t)\n");
    world.write("t.c", C_TEST);
    world.sh("echo build > .gitignore; cmake -B build");
    assert_judged_rightly(&world, "t.c", "cmake --build build && ctest --test-dir build");
    let card = world
        .server()
        .run(json!({"task": "echo garbage >> t.c", "checks": ["ctest --test-dir build"]}));
    assert_eq!(card["verdict"], "unchecked", "{card}");
}

each_mechanism!(a_configured_meson_build_is_of_the_childs_code, "needs Meson");
fn a_configured_meson_build_is_of_the_childs_code(world: World) {
    world.write("meson.build", "project('p', 'c')\ntest('t', executable('t', 't.c'))\n");
    world.write("t.c", C_TEST);
    world.sh("meson setup out");
    assert_judged_rightly(&world, "t.c", "meson test -C out");
}

each_mechanism!(gradle_builds_offline_and_java_has_a_temporary_directory, "needs Gradle");
fn gradle_builds_offline_and_java_has_a_temporary_directory(world: World) {
    world.env("GRADLE_USER_HOME", world.home.join(".gradle"));
    world.write("build.gradle", "task verify { doLast { File.createTempFile('abc', null).delete(); assert file('word').text.contains('good') } }\n");
    world.sh("echo good > word; echo .gradle > .gitignore");
    assert_judged_rightly(&world, "word", "gradle --offline --no-daemon verify");
}

each_mechanism!(terminals_sockets_and_here_documents_work, "needs python3 and zsh");
fn terminals_sockets_and_here_documents_work(world: World) {
    world.write(
        "test.py",
        r#"import os, pty, socket, subprocess, tempfile
first, other = pty.openpty()
by_name = os.open(os.ttyname(other), os.O_RDWR | os.O_NOCTTY)
os.write(by_name, b"x")
assert os.read(first, 1) == b"x"
assert pty.spawn(["sh", "-c", "test -t 0 && echo > /dev/tty"]) == 0

one, two = [socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(2)]
one.bind(("127.0.0.1", 0))
two.sendto(b"ping", one.getsockname())
one.sendto(b"pong", one.recvfrom(9)[1])
assert two.recv(9) == b"pong"

# As long as a path in pytest's tmp_path gets.
with tempfile.TemporaryDirectory(prefix="p" * 65) as directory:
    socket.socket(socket.AF_UNIX).bind(os.path.realpath(directory) + "/socket")
assert b"goo" b"d" in subprocess.check_output(["zsh", "-c", "cat <<END\ngood\nEND"])
"#,
    );
    assert_judged_rightly(&world, "test.py", "python3 test.py < /dev/null");
}

each_mechanism!(the_users_terminal_stays_out_of_reach, "needs python3");
fn the_users_terminal_stays_out_of_reach(world: World) {
    use rustix::pty::{self, OpenptFlags};
    let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&ours).unwrap();
    let name = pty::ptsname(&ours, Vec::new()).unwrap().into_string().unwrap();
    let task = format!(
        "for flags in 'os.O_RDWR | os.O_NOCTTY' os.O_WRONLY; do python3 -c \"import os; os.open('{name}', $flags)\" && echo opened; done; true"
    );
    assert_eq!(world.sh(&task), "opened\nopened", "outside, the probe gets through");
    assert_eq!(world.server().run(json!({"task": task})).get("summary"), None);
}

each_mechanism!(node_22_prints_nothing_of_the_proxy, "needs the toolchains");
fn node_22_prints_nothing_of_the_proxy(world: World) {
    with_toolchains(&world);
    let task = "node -p process.versions.node.slice\\(0,2\\) 2>&1; node -e 'process.emitWarning(\"own\")' 2>&1 | grep -c own";
    assert_eq!(world.server().run(json!({"task": task}))["summary"], "22\n1");
    world.settings("always.network = ['registries']");
    assert_eq!(world.server().run(json!({"task": task}))["summary"], "22\n1");
}

each_agent!(the_projects_variables_reach_an_agents_commands_and_not_its_cli);
fn the_projects_variables_reach_an_agents_commands_and_not_its_cli(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    world.write(".offshoot/config.toml", "[project.env]\nWORD = \"it's set\"\nANTHROPIC_BASE_URL = 'http://other.test'\nSCRIPTED_API_KEY = 'wrong'\n");
    let steps = [
        Step::shell("echo \"$WORD in $(basename $PWD)\""),
        Step::create("../NOTES.md", "x\n"),
        Step::say("Done."),
    ];
    let card = world.server_in("src").run(child(agent, &model.script("child", steps), json!({})));
    assert_done(&card);
    let last = model.last_request("child");
    assert!(last.tool_results()[0].contains("it's set in src"), "{:?}", last.tool_results());
    assert_eq!((last.credential(), &card["changed"]), (agent.api_key(), &json!(1)));
}

#[test]
#[ignore = "needs the npm tools"]
fn a_rule_on_dependencies_binds_a_claude_childs_tools_and_not_its_builds() {
    let world = World::new();
    let model = model_for(Agent::Claude, &world);
    world.write(".gitignore", "node_modules\n");
    world.write("node_modules/a/index.js", "CONTENT\n");
    world.write("build.sh", "cat node_modules/a/index.js\n");
    world.write(
        ".claude/settings.json",
        r#"{"permissions": {"deny": ["Read(./node_modules/**)"]}}"#,
    );
    let read = Step::native("Read", json!({"file_path": "node_modules/a/index.js"}));
    let task = model.script("child", [read, Step::shell("sh build.sh"), Step::say("Done.")]);
    let call = json!({
        "name": "spawn_agent", "arguments": child(Agent::Claude, &task, json!({"wait": 60})),
        "_meta": {"claudecode/toolUseId": "t"},
    });
    assert_done(&world.server().request("tools/call", call)["result"]["structuredContent"]);
    let last = model.last_request("child");
    let was_shown: Vec<_> = last.tool_results().iter().map(|it| it.contains("CONTENT")).collect();
    assert_eq!(was_shown, [false, true], "{:?}", last.tool_results());
}

each_mechanism!(a_udp_socket_hears_only_the_childs_own, "needs python3");
fn a_udp_socket_hears_only_the_childs_own(world: World) {
    let outside = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = outside.local_addr().unwrap().port();
    drop(outside);
    let listen = format!(
        "import socket
own = socket.socket(socket.AF_INET, socket.SOCK_DGRAM); own.bind(('127.0.0.1', {port})); own.settimeout(1.5)
own.sendto(b'own', own.getsockname()); print('ready', flush=True)
while True: print(own.recv(9).decode(), flush=True)"
    );
    world.write("listen.py", listen);
    let client = world.server();
    let card = client.spawn(json!({"task": "python3 listen.py; true"}));
    crate::support::eventually("it listens", || client.part(&card, "transcript").contains("ready"));
    std::net::UdpSocket::bind("127.0.0.1:0")
        .unwrap()
        .send_to(b"other", ("127.0.0.1", port))
        .unwrap();
    assert_eq!(client.wait(&card)["summary"], "ready\nown");
}
