//! `offshoot lint` as CI runs it.

use serde_json::json;

use super::{assert_holds, exits, json_of};
use crate::support::World;

const VAGUE: &str = "# Review\n\nSpawn a subagent to review the code.\n";

#[test]
fn a_tree_is_searched_for_instructions_only() {
    let world = World::new();
    assert_holds(&exits(0, &world, "lint"), &["0 findings in 0 files"]);
    for file in [
        ".claude/skills/review/SKILL.md",
        "docs/blog.md",
        "node_modules/x/SKILL.md",
        "build/AGENTS.md",
    ] {
        world.write(file, VAGUE);
    }
    world.write(".gitignore", "build\n");
    world.write(
        "AGENTS.md",
        "\u{feff}# 规则\r\n\r\n先读代码。\r\n然后启动一个全新上下文的子代理做评审。\r\n",
    );

    let shown = exits(1, &world, "lint");

    assert_holds(
        &shown,
        &[".claude/skills/review/SKILL.md:3: ", "AGENTS.md:4: ", "只提供", "2 findings in 2 files"],
    );
    assert_eq!(
        json_of(&world, "lint AGENTS.md")["findings"][0]["missing"],
        json!(["inputs", "output"])
    );
    assert_holds(&exits(1, &world, "lint docs/blog.md"), &["docs/blog.md:3: "]);
    assert_holds(&exits(2, &world, "lint nowhere"), &["nowhere does not exist"]);
}

#[test]
fn links_are_followed_and_only_searched_directories_mark_a_file() {
    let world = World::new();
    for file in ["AGENTS.md", "../shared/SKILL.md", "commands/go.md", "agents/app/notes.md"] {
        world.write(file, VAGUE);
    }
    world.sh(
        "ln -s AGENTS.md CLAUDE.md; ln -s ../shared linked; ln -s . loop; ln -s gone GEMINI.md",
    );
    assert_holds(&exits(1, &world, "lint"), &["linked/SKILL.md:3: ", "4 findings in 4 files"]);
    assert_holds(&exits(1, &world, "-C commands lint"), &["go.md:3: "]);
    assert_holds(&exits(0, &world, "lint agents/app"), &["0 files"]);
}

#[test]
fn offshoots_own_skill_passes() {
    let line = format!("-C {:?} lint skills", env!("CARGO_MANIFEST_DIR"));
    assert_holds(&exits(0, &World::new(), &line), &["0 findings in 1 file"]);
}
