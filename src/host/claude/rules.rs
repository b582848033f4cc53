//! Claude Code's deny rules.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::{directory, option_values};
use crate::git::Repository;
use crate::host::patterns;
use crate::host::rights::{Access, Rights};
use crate::os::{self, files};
use crate::settings::read_json;

const MANAGED: [&str; 2] = ["/etc/claude-code", "/Library/Application Support/ClaudeCode"];

pub fn rights(started_in: &Path, repository: &Repository) -> Result<Rights> {
    let project = os::variable("CLAUDE_PROJECT_DIR").map_or(started_in.to_owned(), PathBuf::from);
    let project = project.canonicalize().unwrap_or(project);
    let root = &repository.root;
    // A rule about the project holds for the same path in another worktree of it.
    let mut projects = vec![project, root.clone()];
    projects.dedup();
    let mut sources =
        Vec::from(["settings.json", "remote-settings.json"].map(|it| directory().join(it)));
    sources.extend(MANAGED.iter().flat_map(|it| managed_files(it.as_ref())));
    for project in projects.iter().map(PathBuf::as_path).chain(repository.common_dir.parent()) {
        sources.extend(
            ["settings.json", "settings.local.json"].map(|name| project.join(".claude").join(name)),
        );
    }
    let mut settings = sources.iter().map(|file| read_json(file)).collect::<Result<Vec<_>>>()?;
    for given in option_values("--settings") {
        settings.push(given.parse().or_else(|_| read_json(&projects[0].join(&given)))?);
    }
    let stated =
        settings.iter().flat_map(|it| it["permissions"]["deny"].as_array().into_iter().flatten());
    let flags = [option_values("--disallowedTools"), option_values("--disallowed-tools")].concat();
    let rules = stated.filter_map(Value::as_str).chain(flags.iter().flat_map(|list| split(list)));

    let (mut rights, mut unreadable, mut unwritable) = (Rights::default(), Vec::new(), Vec::new());
    for rule in rules.map(str::trim) {
        let (tool, subject) =
            rule.strip_suffix(')').and_then(|it| it.split_once('(')).unwrap_or((rule, "*"));
        match (tool, if subject.is_empty() { "*" } else { subject }) {
            ("Bash", command) => rights
                .denied_commands
                .push(command.split_whitespace().collect::<Vec<_>>().join(" ")),
            ("Read", "*") => unreadable.push(root.to_string_lossy().into_owned()),
            ("Edit" | "Write", "*") => rights.trees.push((String::new(), Access::Read)),
            ("Read", path) => unreadable.extend(absolute(path, &projects)),
            (_, "*") if tool == "WebSearch" || tool.starts_with("mcp__") => {
                rights.denied_tools.push(tool.to_owned())
            }
            ("Edit" | "Write" | "MultiEdit" | "NotebookEdit", path) if path != "*" => {
                unwritable.extend(absolute(path, &projects));
            }
            _ => {}
        }
    }
    rights.deny_reading(root, unreadable);
    rights.spares_builds = true;
    rights.unwritable = patterns::within(root, &unwritable);
    Ok(rights)
}

/// An administrator's settings: one file, and a directory of further ones.
fn managed_files(directory: &Path) -> Vec<PathBuf> {
    let mut found: Vec<_> = files::children(&directory.join("managed-settings.d")).collect();
    found.retain(|file| file.extension().is_some_and(|it| it == "json"));
    found.sort();
    found.push(directory.join("managed-settings.json"));
    found
}

/// Rules are separated by commas or spaces, except within their brackets.
pub fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    list.split(move |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0 && (c == ',' || char::is_whitespace(c))
    })
}

/// `//` is the filesystem's root and `/` the project's. As in `.gitignore`, a lone name matches at
/// any depth.
fn absolute(pattern: &str, projects: &[PathBuf]) -> Vec<String> {
    if let Some(path) = pattern.strip_prefix('/').filter(|rest| rest.starts_with('/')) {
        return vec![path.to_owned()];
    }
    if pattern.starts_with("~/") {
        return vec![files::expand_home(pattern.as_ref()).to_string_lossy().into_owned()];
    }
    let body = pattern.trim_start_matches("./");
    let depth =
        if body.trim_end_matches("/**").trim_end_matches('/').contains('/') { "" } else { "**/" };
    let resolved = |project: &PathBuf| {
        let climbs = body.split('/').take_while(|part| *part == "..").count();
        let base = project.ancestors().nth(climbs).unwrap_or(Path::new("/"));
        format!("{}/{depth}{}", base.display(), body.trim_start_matches("../"))
    };
    projects.iter().map(resolved).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_administrators_drop_in_files_count() {
        let directory = tempfile::tempdir().unwrap();
        let [dropped, note, main] =
            ["managed-settings.d/a.json", "managed-settings.d/README", "managed-settings.json"]
                .map(|name| directory.path().join(name));
        [&dropped, &note].iter().for_each(|file| files::replace(file, "{}").unwrap());
        assert_eq!(managed_files(directory.path()), [dropped, main]);
    }
}
