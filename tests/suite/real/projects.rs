//! Real npm and Python projects run their tests in a child with no install.

use serde_json::json;

use crate::support::{World, programs};

fn verdicts(world: &World, file: &str, check: &str) -> [serde_json::Value; 2] {
    let client = world.server();
    ["s/before/good/", "s/before/bad/"].map(|edit| {
        let card = client.run(json!({"task": format!("sed -i {edit} {file}"), "checks": [check]}));
        eprintln!("{}", client.part(&card, "checks"));
        card["verdict"].clone()
    })
}

#[test]
#[ignore = "needs the npm tools, npm and bubblewrap"]
fn an_npm_workspace_package_is_the_childs_own() {
    for world in ["landlock", "bubblewrap"].map(World::with_sandbox) {
        world.env(
            "PATH",
            format!("{}:{}", programs::tools().display(), std::env::var("PATH").unwrap()),
        );
        let test = "node -e \"process.exit(require('inner') === 'good' ? 0 : 1)\"";
        world.write(
            "package.json",
            json!({"workspaces": ["inner"], "scripts": {"test": test}}).to_string(),
        );
        world.write("inner/package.json", r#"{"name": "inner", "version": "1.0.0"}"#);
        world.write("inner/index.js", "module.exports = 'before'\n");
        world.sh("echo node_modules > .gitignore; npm install --offline --no-audit --no-fund");
        assert_eq!(verdicts(&world, "inner/index.js", "npm test"), ["verified", "refuted"]);
    }
}

#[test]
#[ignore = "needs python3 and bubblewrap"]
fn a_virtualenv_imports_the_childs_own_code() {
    for world in ["landlock", "bubblewrap"].map(World::with_sandbox) {
        world.write("src/inner.py", "word = 'before'\n");
        world.sh(r#"echo .venv > .gitignore; python3 -m venv --without-pip .venv; cd .venv
            echo $OLDPWD/src > $(echo lib/*/site-packages)/__editable__.inner.pth
            printf '#!%s/bin/python\nimport inner; assert inner.word == "good"' $PWD > bin/suite; chmod +x bin/suite"#);
        assert_eq!(verdicts(&world, "src/inner.py", ".venv/bin/suite"), ["verified", "refuted"]);
    }
}
