//! `offshoot init`, and `offshoot doctor --check`.

use super::{assert_holds, exits, json_of, on_a_terminal};
use crate::support::World;

const SETTINGS: &str = ".offshoot/config.toml";

fn needing_dotenv() -> World {
    let world = World::new();
    world.sh(
        "printf '.env\nlocal/\n' > .gitignore; echo A=b > .env; mkdir local; touch local/a local/b",
    );
    world
}

#[test]
fn the_usual_test_command_is_found_for_each_kind_of_project() {
    let script = r#"{"scripts": {"test": "x"}}"#;
    for (files, check, setup) in [
        (&[("Cargo.toml", "")][..], "cargo test", None),
        (&[("Cargo.toml", ""), ("Makefile", "test: all")], "make test", None),
        (&[("package.json", script)], "npm test", Some("npm install")),
        (&[("package.json", script), ("pnpm-lock.yaml", "")], "pnpm test", Some("pnpm install")),
        (
            &[("uv.lock", "name = \"pytest\""), ("pyproject.toml", "")],
            "uv run pytest",
            Some("uv sync"),
        ),
        (&[("go.mod", "")], "go test ./...", None),
        (&[("pom.xml", "")], "mvn -B test", None),
    ] {
        let world = World::new();
        files.iter().for_each(|(name, text)| world.write(name, text));
        // Only the choice is under test, so each tool passes at once.
        world.sh("mkdir ../bin; for tool in cargo make npm pnpm uv go mvn; do ln -s /bin/true ../bin/$tool; done");
        world.env("PATH", format!("{}/bin:{}", world.root.display(), world.sh("echo $PATH")));
        let reply = json_of(&world, "init --yes");
        assert_eq!((reply["checks"][0].as_str(), reply["setup"][0].as_str()), (Some(check), setup));
    }
    assert_holds(&exits(2, &World::new(), "init --yes"), &["--check"]);
}

#[test]
fn nothing_runs_or_is_written_without_consent() {
    let world = World::new();
    assert_holds(&exits(2, &world, "init --check 'touch ran'"), &["--yes"]);
    let shown = on_a_terminal(&world, "init --check 'touch ran'", "n\nn\n");
    assert_holds(&shown, &["outside the sandbox?", "in the sandbox", "Nothing was changed"]);
    assert_eq!(world.git(&["status", "-s"]), "");
}

#[test]
fn a_difference_is_explained_and_a_missing_file_is_lent_only_on_an_answer() {
    let world = needing_dotenv();
    let output = exits(1, &world, "init --yes --check 'cat .env'");
    assert_holds(&output, &["✓ in your checkout", "✗ in the sandbox", "lacked .env"]);
    assert_eq!(world.read(SETTINGS), "[project]\nchecks = [\"cat .env\"]\n");

    assert_holds(
        &on_a_terminal(&world, "init", "y\ny\ny\n"),
        &["Lend these", "Next: offshoot run"],
    );
    assert_holds(&exits(0, &world, "run -a -b shell 'touch new'"), &["verified", "cat .env"]);
    assert_holds(&exits(0, &world, "run -a -b shell --no-checks 'touch new'"), &["no checks"]);
}

#[test]
fn what_worktreeinclude_lists_is_offered_and_the_rest_of_the_file_is_kept() {
    let world = needing_dotenv();
    world.write(".worktreeinclude", "\u{feff}# Mine\r\n.e*\r\nlocal/a\r\nREADME.md\r\n");
    world.write(SETTINGS, "# Ours\r\nmax_running = 2\r\n");
    exits(0, &world, "-C src init --yes --check 'cat ../.env ../local/a'");
    assert_eq!(
        world.read(SETTINGS),
        "# Ours\r\nmax_running = 2\r\n\r\n[project]\r\nchecks = [\"cd src && cat ../.env ../local/a\"]\r\nignored = [\".env\", \"local/a\"]\r\n"
    );
}

#[test]
fn a_cloned_list_that_is_declined_stays_unapproved() {
    let world = needing_dotenv();
    let stated = "[project]\nchecks = ['true']\nignored = ['.env']\n";
    world.write(SETTINGS, stated);
    on_a_terminal(&world, "init", "n\ny\ny\n");
    assert_eq!(world.read(SETTINGS), stated);
    exits(0, &world, "run -a -b shell 'test ! -e .env && touch new'");
}

#[test]
fn doctor_compares_a_check_and_writes_nothing() {
    let world = needing_dotenv();
    let before = world.sh("git status -s; git for-each-ref");
    assert_holds(
        &exits(1, &world, "doctor --check 'cat .env'"),
        &["✗ in the sandbox", "`--ignored`"],
    );
    assert_holds(&exits(0, &world, "-C src doctor --check 'cat a.rs'"), &["✓ in the sandbox"]);
    assert_holds(
        &exits(0, &world, "doctor --check 'test ! -f .env || true'"),
        &["may skip tests", ".env"],
    );
    assert_holds(&exits(0, &world, "doctor --check false"), &["fails in your checkout too"]);
    assert_eq!(world.sh("git status -s; git for-each-ref"), before);

    world.sh("mkdir .tool; cd .tool; echo '*' > .gitignore; touch CACHEDIR.TAG failures");
    let cached = exits(0, &world, "doctor --check 'cat .tool/failures || true'");
    assert!(!cached.contains("lacked"), "{cached}");
}
