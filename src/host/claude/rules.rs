//! Claude Code's deny rules.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::{directory, option_values};
use crate::git::Repository;
use crate::host::rights::{self, Access, Rights};
use crate::os::{self, files};
use crate::settings::read_json;

const MANAGED: [&str; 2] = [
    "/etc/claude-code/managed-settings.json",
    "/Library/Application Support/ClaudeCode/managed-settings.json",
];

pub fn rights(started_in: &Path, repository: &Repository) -> Result<Rights> {
    let project = os::variable("CLAUDE_PROJECT_DIR").map_or(started_in.to_owned(), PathBuf::from);
    let project = project.canonicalize().unwrap_or(project);
    let root = &repository.root;
    // A rule about the project holds for the same path in another worktree of it.
    let mut projects = vec![project, root.clone()];
    projects.dedup();
    let mut sources = vec![directory().join("settings.json")];
    sources.extend(MANAGED.map(PathBuf::from));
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
        let patterns = || absolute(subject, &projects).into_iter();
        match (tool, subject) {
            ("Bash", _) => rights.denied_commands.push(subject.to_owned()),
            ("Read", "*") => unreadable.push("**".into()),
            ("Edit" | "Write", "*") => rights.trees.push((String::new(), Access::Read)),
            ("Read", _) => {
                unreadable.extend(patterns().filter_map(|it| rights::within(root, &it)));
                let literal = patterns().map(|it| PathBuf::from(it.trim_end_matches(['*', '/'])));
                rights
                    .hidden
                    .extend(literal.filter(|path| path.exists() && !path.starts_with(root)));
            }
            ("Edit" | "Write" | "MultiEdit" | "NotebookEdit", path) if path != "*" => {
                unwritable.extend(patterns().filter_map(|it| rights::within(root, &it)));
            }
            _ => {}
        }
    }
    (rights.unreadable, rights.unwritable) =
        (rights::denial(unreadable), rights::denial(unwritable));
    Ok(rights)
}

/// Rules are separated by commas or spaces, except within their brackets.
fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    list.split(move |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0 && matches!(c, ',' | ' ')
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
