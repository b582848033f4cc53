//! The user's tools and environment, in the layouts that their installers leave.

use serde_json::json;

use super::{assert_verdict, checked, seen_by_check};
use crate::shell::assert_has;
use crate::support::{World, eventually};

fn put_on_path(world: &World, directory: &str) {
    world.env("PATH", format!("{}/{directory}:{}", world.root.display(), world.sh("echo $PATH")));
}

each_mechanism!(the_terminal_locale_and_harmless_variables_are_the_users);
fn the_terminal_locale_and_harmless_variables_are_the_users(world: World) {
    let passed = [
        ("TERM", "xterm-256color"),
        ("LC_TIME", "C"),
        ("TZ", "Asia/Tokyo"),
        ("CFLAGS", "-O1"),
        ("STATED", "by the project"),
    ];
    let withheld = [
        ("API_URL", "x"),
        ("OTHER", "mine"),
        ("MAVEN_ARGS", "-Ddb.password=x"),
        ("NODE_OPTIONS", ""),
    ];
    passed.iter().chain(&withheld).for_each(|(name, value)| world.env(name, value));
    world.write(world.home.join("debugger.js"), "");
    world.env("NODE_OPTIONS", format!("--require {}/debugger.js", world.home.display()));
    world.env("PIP_INDEX_URL", "https://me:secret@mirror.test/simple");
    world.env("PYTHONPATH", world.repo.join("src"));
    world.write(".envrc", "export STATED='by the project'\nexport OTHER=$(secret)\n");
    let names = passed.iter().chain(&withheld).map(|it| it.0).collect::<Vec<_>>().join(" ");
    let look = format!("printenv {names} PIP_INDEX_URL; ls $PYTHONPATH");
    let expected = passed.map(|it| it.1).join("\n") + "\nhttps://mirror.test/simple\na.rs\nb.rs";
    let client = world.server();
    assert_eq!(seen_by_check(&client, "touch new", &look), expected);
    let card = client.run(json!({"task": look}));
    assert_eq!(card["summary"], expected);
    assert_has(client.part(&card, "inputs"), r#""CFLAGS""#);
}

each_mechanism!(the_temporary_directory_is_short_and_goes_with_the_child);
fn the_temporary_directory_is_short_and_goes_with_the_child(world: World) {
    let task = "test $TMP$TEMP = $TMPDIR$TMPDIR && touch $TMPDIR/file && realpath $TMPDIR";
    let tmp = world.server().run(json!({"task": task}))["summary"].as_str().unwrap().to_owned();
    assert!(tmp.len() <= 25, "{tmp}");
    eventually("it is removed", || tmp == "/tmp" || !std::path::Path::new(&tmp).exists());
}

each_mechanism!(the_tree_has_the_checkouts_name_and_neighbours);
fn the_tree_has_the_checkouts_name_and_neighbours(world: World) {
    world.sh("mkdir ../lib ../other; echo common > ../lib/common.mk; echo 3.12 > ../.python-version; touch ../other/file; echo rc > ~/.toolrc");
    world.write("../mise.toml", "[tools]\nnode = '22'\n[env]\nA = 'secret'\n");
    world.settings(&format!("always.read = {}", json!([world.root.join("lib"), "~/.toolrc"])));
    let look = "basename $PWD; cat ../lib/common.mk ../.python-version ~/.toolrc ../mise.toml; ! cat ../other/file 2>/dev/null";
    assert_eq!(
        seen_by_check(&world.server(), "touch new", look),
        "repo\ncommon\n3.12\nrc\n[tools]\nnode = \"22\""
    );
}

each_mechanism!(a_homebrew_prefix_serves_its_programs);
fn a_homebrew_prefix_serves_its_programs(world: World) {
    let prefix = world.root.join("brew").display().to_string();
    world.write(
        format!("{prefix}/Cellar/tool/1/bin/tool"),
        format!("#!/bin/sh\ncat {prefix}/opt/library/lib/data {prefix}/etc/tool.conf\n"),
    );
    world.sh(&format!("cd {prefix}; mkdir -p .git bin opt etc var Cellar/library/2/lib; chmod +x Cellar/tool/1/bin/tool; echo private > var/database
        echo data > Cellar/library/2/lib/data; echo conf > etc/tool.conf; ln -s ../Cellar/library/2 opt/library; ln -s ../Cellar/tool/1/bin/tool bin"));
    put_on_path(&world, "brew/bin");
    let check = format!("tool; ! cat {prefix}/var/database 2>/dev/null");
    assert_eq!(seen_by_check(&world.server(), "touch new", &check), "data\nconf");
}

each_mechanism!(a_narrow_child_gets_no_store_or_environment_that_holds_the_projects_code);
fn a_narrow_child_gets_no_store_or_environment_that_holds_the_projects_code(world: World) {
    let packages = world.root.join("environment/lib/python3/site-packages");
    let origin = json!({"url": format!("file://{}", world.repo.display()), "dir_info": {}});
    world.write(packages.join("p.dist-info/direct_url.json"), origin.to_string());
    world.write(packages.join("p.dist-info/RECORD"), "p/code.py,,\n");
    world.write("../environment/bin/python3", "");
    put_on_path(&world, "environment/bin");
    world.sh("touch pom.xml");
    let tool = world.home.join(".local/share/uv/tools/p");
    world.sh(&format!(
        "mkdir -p {0}; cp -r ../environment/lib {0}; touch {0}/pyvenv.cfg",
        tool.display()
    ));
    let (maven, home) = (world.home.join(".m2/repository"), &world.home);
    world.write(maven.join("org/own/maven-metadata-local.xml"), "");
    let own = [
        packages.join("p/code.py"),
        tool.join("lib/python3/site-packages/p/code.py"),
        maven.join("org/own/1/a.jar"),
        home.join(".cache/go-build/a"),
        home.join(".cache/uv/a"),
        home.join(".npm/_cacache/a"),
    ];
    own.iter().for_each(|path| world.write(path, "hidden\n"));
    let others = [packages.join("other/code.py"), maven.join("org/other/1/a.jar")];
    others.iter().for_each(|path| world.write(path, "open\n"));
    let paths: Vec<_> = own.iter().chain(&others).map(|it| it.display().to_string()).collect();
    let task = format!("cat {}; ls {}", paths.join(" "), packages.display());
    let card = world.server().run(json!({"task": task, "inputs": {"files": ["pom.xml"]}}));
    assert_eq!(card["summary"], "open\nopen\nother\np\np.dist-info");
}

each_mechanism!(a_tools_settings_come_without_their_logins);
fn a_tools_settings_come_without_their_logins(world: World) {
    world.write(
        world.home.join(".npmrc"),
        "\u{feff}registry=https://mirror.test/\r\n//mirror.test/:_authToken=secret\r\n",
    );
    let client = world.server();
    let card = checked(
        &client,
        "grep -x registry=https://mirror.test/ ~/.npmrc && ! grep -r secret ~/.npmrc && git config --global user.name",
    );
    assert_verdict(&client, &card, "verified");
    assert_has(client.part(&card, "inputs"), &format!(r#""{}/.npmrc""#, world.home.display()));
}

each_mechanism!(of_condas_environments_only_the_projects_own_comes_and_without_its_keys);
fn of_condas_environments_only_the_projects_own_comes_and_without_its_keys(world: World) {
    world.sh("echo 'name: own' > environment.yml; mkdir ../conda; cd ../conda; mkdir -p condabin conda-meta
        for name in own other; do mkdir -p envs/$name/bin envs/$name/conda-meta; echo $name > envs/$name/bin/tool; echo key > envs/$name/conda-meta/state; done");
    put_on_path(&world, "conda/condabin");
    let look = format!(
        "cd {}/conda/envs; cat own/bin/tool other/bin/tool own/conda-meta/state 2>/dev/null; true",
        world.root.display()
    );
    assert_eq!(seen_by_check(&world.server(), "touch new", &look), "own");
}

#[cfg(target_os = "linux")]
each_mechanism!(a_runtime_finds_the_limits_of_the_users_control_group);
#[cfg(target_os = "linux")]
fn a_runtime_finds_the_limits_of_the_users_control_group(world: World) {
    let look = "cat /proc/self/cgroup";
    assert_eq!(seen_by_check(&world.server(), "touch new", look), world.sh(look));
}
