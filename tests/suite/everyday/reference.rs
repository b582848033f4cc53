//! Files that are generated from the program, and must not drift from it.

use std::fmt::Write;
use std::path::Path;

use serde_json::{Value, json};

use super::exits;
use crate::support::World;

#[track_caller]
fn assert_current(file: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(&path, generated).unwrap();
    }
    let is_current = std::fs::read_to_string(path).is_ok_and(|stored| stored == generated);
    assert!(is_current, "{file} is stale: run `UPDATE_SCHEMAS=1 cargo test schemas`");
}

fn kind(schema: &Value) -> String {
    match (schema["enum"].as_array(), schema["type"].as_str()) {
        (Some(values), _) => {
            let words = values.iter().filter_map(Value::as_str).map(|it| format!("`{it}`"));
            words.collect::<Vec<_>>().join(", ")
        }
        (_, Some("array")) => format!("list of {}", kind(&schema["items"])),
        (_, name) => name.unwrap_or("any").into(),
    }
}

/// One row for each field. The fields of a card, which many replies hold, are left to its own table.
fn rows(page: &mut String, schema: &Value, prefix: &str, card: &Value) {
    let is_card = card["properties"]
        .as_object()
        .is_some_and(|fields| fields.keys().all(|name| schema["properties"].get(name).is_some()));
    if is_card {
        writeln!(page, "| `{prefix}…` | | The fields of a [card](#the-card) |").unwrap();
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        if is_card && card["properties"].get(name).is_some() {
            continue;
        }
        let is_required = schema["required"].as_array().is_some_and(|it| it.contains(&json!(name)));
        let name = format!("{prefix}{name}");
        let about = field["description"].as_str().unwrap_or_default().replace('\n', " ");
        let about = about.replace('|', "\\|").replace("**", "\\*\\*");
        let bold = if is_required { "**" } else { "" };
        writeln!(page, "| {bold}`{name}`{bold} | {} | {about} |", kind(field)).unwrap();
        rows(page, field, &format!("{name}."), card);
        rows(page, &field["items"], &format!("{name}[]."), card);
    }
}

fn table(page: &mut String, heading: &str, schema: &Value, card: &Value) {
    writeln!(page, "\n| {heading} | type | meaning |\n|---|---|---|").unwrap();
    rows(page, schema, "", card);
}

#[test]
fn the_tool_reference_follows_the_schemas() {
    let tools = World::new().server().request("tools/list", json!({}))["result"]["tools"].take();
    let mut page = String::from(
        "# Tool reference\n\n<!-- Generated: run `UPDATE_SCHEMAS=1 cargo test schemas`. -->\n\n\
         A field in bold is required, or always present. [schemas/](../schemas) has the exact forms.\n",
    );
    let card = &tools[0]["outputSchema"];
    for tool in tools.as_array().unwrap() {
        let text = |key: &str| tool[key].as_str().unwrap();
        writeln!(page, "\n## {}\n\n{}", text("name"), text("description")).unwrap();
        table(&mut page, "argument", &tool["inputSchema"], card);
        table(&mut page, "reply", &tool["outputSchema"], card);
    }
    page += "\n## The card\n";
    table(&mut page, "field", card, &Value::Null);
    assert_current("docs/tools.md", &page);
}

#[test]
fn the_host_examples_are_regenerated_with_the_schemas() {
    let world = World::new();
    exits(0, &world, "install --yes --scope project --host claude --host codex");
    assert_current("examples/hosts/claude.mcp.json", &world.read(".mcp.json"));
    assert_current("examples/hosts/claude.settings.json", &world.read(".claude/settings.json"));
    assert_current("examples/hosts/codex.config.toml", &world.read(".codex/config.toml"));

    let plugin: Value =
        serde_json::from_str(include_str!("../../../.claude-plugin/plugin.json")).unwrap();
    let installed: Value = serde_json::from_str(&world.read(".mcp.json")).unwrap();
    assert_eq!(plugin["mcpServers"], installed["mcpServers"]);
    assert_eq!(plugin["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(plugin["license"], env!("CARGO_PKG_LICENSE"));
}
