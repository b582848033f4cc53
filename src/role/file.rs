//! Agent files: Claude Code's Markdown with front matter, and Codex's TOML.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

use super::Role;
use crate::backend::BackendKind;
use crate::host::claude;
use crate::settings;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Their values are prose, in which people leave colons and quotes unescaped.
const PROSE_KEYS: [&str; 2] = ["description:", "why:"];

pub fn built_in(text: &str) -> Result<Role> {
    let role = markdown(text)?;
    let searches_web = role.tools.iter().flatten().any(|tool| tool == "WebSearch");
    Ok(Role { searches_web, ..role })
}

pub fn read(path: &Path) -> Result<Role> {
    let load = || {
        ensure!(path.metadata()?.len() <= MAX_FILE_BYTES, "it is over 1 MB");
        let text = settings::read_text(path)?.unwrap_or_default();
        if path.extension().is_some_and(|it| it == "md") {
            return markdown(&text);
        }
        let fields: Map<_, _> = toml::from_str(&text)?;
        let instructions =
            fields.get("developer_instructions").and_then(Value::as_str).unwrap_or_default();
        role(&fields, instructions, BackendKind::Codex, &text)
    };
    let mut role = load().with_context(|| path.display().to_string())?;
    if role.name.is_empty() {
        role.name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    }
    Ok(role)
}

fn markdown(text: &str) -> Result<Role> {
    let lines: Vec<_> = text.lines().collect();
    let is_fence = |line: &&str| line.trim() == "---";
    let Some(start) =
        lines.iter().position(|line| !line.trim().is_empty()).filter(|it| is_fence(&lines[*it]))
    else {
        bail!("line 1: an agent file starts with front matter between two `---` lines");
    };
    let end = lines[start + 1..].iter().position(is_fence).map(|length| start + 1 + length);
    let end =
        end.ok_or_else(|| anyhow!("line {}: the front matter has no closing `---`", start + 1))?;
    // Blank lines in place of the fence keep the parser's line numbers the file's own.
    let yaml = |line: fn(&str) -> String| {
        "\n".repeat(start + 1)
            + &lines[start + 1..end].iter().map(|it| line(it) + "\n").collect::<String>()
    };
    let parse = |yaml: String| serde_saphyr::from_str::<Option<Map<String, Value>>>(&yaml);
    let fields =
        parse(yaml(str::to_owned)).or_else(|fault| parse(yaml(quote_prose)).map_err(|_| fault));
    let fields = fields
        .map_err(|fault| anyhow!("{}", fault.to_string().lines().next().unwrap_or_default()))?;
    role(&fields.unwrap_or_default(), &lines[end + 1..].join("\n"), BackendKind::Claude, text)
}

fn quote_prose(line: &str) -> String {
    let quoted =
        |key: &&str| Some(format!("{key} {}", Value::from(line.strip_prefix(*key)?.trim())));
    PROSE_KEYS.iter().find_map(quoted).unwrap_or_else(|| line.to_owned())
}

/// Keys that Offshoot has no use for are ignored.
fn role(
    fields: &Map<String, Value>,
    instructions: &str,
    vendor: BackendKind,
    source: &str,
) -> Result<Role> {
    let text = |key: &str| fields.get(key).and_then(Value::as_str).map(|it| it.trim().to_owned());
    let wrong = |key: &str, expected: &str| {
        let line =
            source.lines().position(|line| line.trim_start().starts_with(key)).unwrap_or(0) + 1;
        anyhow!("line {line}: `{key}` must be {expected}")
    };
    let list = |key: &str| -> Result<Option<Vec<String>>> {
        let items = match fields.get(key) {
            None | Some(Value::Null) => return Ok(None),
            Some(Value::String(joined)) => Some(joined.split(',').map(str::to_owned).collect()),
            Some(other) => serde_json::from_value::<Vec<String>>(other.clone()).ok(),
        };
        let items = items.ok_or_else(|| wrong(key, "a list or a comma-separated string"))?;
        Ok(Some(items.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect()))
    };
    let forks = list("forks")?.map(|names| serde_json::from_value(names.into())).transpose();
    let tool_list = |key: &str| -> Result<Option<Vec<String>>> {
        let rules = |joined: String| {
            claude::split_rules(&joined).filter(|it| !it.is_empty()).map(str::to_owned).collect()
        };
        Ok(list(key)?.map(|items| rules(items.join(","))))
    };
    // Codex's files have a `tools` table of their own, which names no child's tool.
    let tools = if vendor == BackendKind::Claude { tool_list("tools")? } else { None };
    let mut role = Role {
        name: text("name").unwrap_or_default(),
        instructions: instructions.trim().to_owned(),
        forks: forks.map_err(|_| wrong("forks", "some of fresh, partial and full"))?,
        why: text("why"),
        tools: tools.filter(|tools| !tools.iter().any(|it| it == "*")),
        denied_tools: tool_list("disallowedTools")?.unwrap_or_default(),
        write: list("write")?,
        output_schema: fields.get("output_schema").filter(|it| it.is_object()).cloned(),
        model: text("model")
            .filter(|it| !matches!(it.as_str(), "" | "inherit"))
            .map(|model| (vendor, model)),
        reviews: fields.get("reviews") == Some(&Value::Bool(true)),
        searches_web: false,
    };
    let is_read_only = text("sandbox_mode").as_deref() == Some("read-only")
        || text("permissionMode").as_deref() == Some("plan");
    if is_read_only || !role.allows_tool("Edit") && !role.allows_tool("Write") {
        role.write.get_or_insert_default();
    }
    Ok(role)
}
