//! Checking a task's or a message's inputs, before anything is written.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};

use super::Agents;
use crate::git::{self, Oid, Repository};
use crate::host::Rights;
use crate::refusal::{Code, Refusal};
use crate::request::{Given, Globs, Inputs, Plan};
use crate::store::Record;
use crate::text;

const MAX_TEXT_BYTES: usize = 2 << 20;
const MAX_COMMANDS: usize = 50;
/// One argument of a program may be 128 KB.
const MAX_COMMAND_BYTES: usize = 100_000;
const MAX_GLOBS: usize = 5000;

pub fn check_text(field: &str, text: &str, inputs: &Inputs) -> Result<()> {
    if text.trim().is_empty() {
        bail!(
            Refusal::invalid(format!("`{field}` is empty"), "Say what to do")
                .set(field, format!("<{field}>"))
        );
    }
    let bytes = text.len()
        + inputs.messages.iter().map(|it| it.text.len()).sum::<usize>()
        + inputs.notes.iter().map(|(name, note)| name.len() + note.len()).sum::<usize>();
    if bytes > MAX_TEXT_BYTES {
        let problem = format!(
            "`{field}`, notes and messages are {bytes} bytes together, over the limit of 2 MB"
        );
        bail!(Refusal::new(
            Code::TooLarge,
            problem,
            "Put long texts in files, and name those in `inputs.files`"
        ));
    }
    let is_file_name = |name: &str| {
        !matches!(name, "" | "." | "..")
            && name.len() <= 200
            && !name.contains(|c: char| c == '/' || c.is_control())
    };
    if let Some(name) = inputs.notes.keys().find(|name| !is_file_name(name)) {
        let problem = format!(
            "`inputs.notes` has the name {:?}, which cannot be a file's name",
            text::clip(name, 60)
        );
        let renamed = inputs.notes.iter().enumerate().map(|(position, (name, note))| {
            (
                if is_file_name(name) { name.clone() } else { format!("note-{}", position + 1) },
                note.as_str(),
            )
        });
        bail!(
            Refusal::invalid(problem, "Use a short name with no slash")
                .set("inputs.notes", renamed.collect::<serde_json::Value>())
        );
    }
    check_commands("inputs.commands", &inputs.commands)
}

pub fn check_commands(field: &str, commands: &[String]) -> Result<()> {
    if commands.len() > MAX_COMMANDS || commands.iter().any(|it| it.len() > MAX_COMMAND_BYTES) {
        let problem = format!("`{field}` holds over {MAX_COMMANDS} commands, or one over 100 KB");
        bail!(Refusal::new(Code::TooLarge, problem, "Put them in a script in the repository"));
    }
    // An empty check would pass, and so verify anything.
    let is_command = |command: &&String| !command.trim().is_empty() && !command.contains('\0');
    if !commands.iter().all(|it| is_command(&it)) {
        let rest: Vec<_> = commands.iter().filter(is_command).cloned().collect();
        bail!(
            Refusal::invalid(
                format!("`{field}` holds an empty command, or one with a NUL"),
                "Remove it"
            )
            .set(field, rest)
        );
    }
    Ok(())
}

pub fn check_allowed(rights: &Rights, field: &str, scripts: &[String]) -> Result<()> {
    match scripts.iter().find_map(|script| rights.rule_against(script)) {
        Some(rule) => {
            let problem =
                format!("`{field}` runs a command that the caller's rule Bash({rule}) denies");
            bail!(Refusal::new(Code::NotAllowed, problem, "Leave that command out"))
        }
        None => Ok(()),
    }
}

pub fn globs(field: &str, patterns: &[String], repository: &Repository) -> Result<Globs> {
    if patterns.len() > MAX_GLOBS || patterns.iter().any(|it| it.len() > 4096) {
        let problem = format!("`{field}` holds over {MAX_GLOBS} globs, or one over 4 KB");
        bail!(Refusal::new(Code::TooLarge, problem, "Name directories instead of their files"));
    }
    Globs::try_from(patterns.to_vec()).map_err(|bad| {
        let root = format!("{}/", repository.root.display());
        let meant = bad.pattern.replacen(&root, "", 1).replace("../", "").replacen("!/", "!", 1);
        let meant = meant.trim_start_matches(['/', '~']);
        let meant = if Globs::try_from(vec![meant.to_owned()]).is_ok() { meant } else { "<glob>" };
        let refusal = Refusal::invalid(
            format!("in `{field}`, {bad}"),
            "Write globs from the repository root",
        );
        refusal.set(field, replaced(patterns, &bad.pattern, meant)).into()
    })
}

/// The git-ignored paths that `inputs.ignored` names.
pub fn ignored(
    patterns: &[String],
    repository: &Repository,
    files: &Globs,
    rights: &Rights,
) -> Result<Vec<String>> {
    let is_allowed =
        |path: &str| rights.can_read(path.as_bytes()) && !files.excludes(path.as_bytes());
    let (paths, unmatched) = ignored_matching("inputs.ignored", patterns, repository, is_allowed)?;
    if let Some(pattern) = unmatched.first() {
        let problem = format!(
            "in `inputs.ignored`, {pattern:?} matches nothing that git ignores and you may read"
        );
        let rest: Vec<_> = patterns.iter().filter(|it| *it != pattern).cloned().collect();
        bail!(
            Refusal::invalid(problem, "A file that git does not ignore belongs in `inputs.files`")
                .set("inputs.ignored", rest)
        );
    }
    Ok(paths)
}

/// The git-ignored paths that `patterns` match, and the patterns that match none.
pub fn ignored_matching(
    field: &str,
    patterns: &[String],
    repository: &Repository,
    is_allowed: impl Fn(&str) -> bool,
) -> Result<(Vec<String>, Vec<String>)> {
    if patterns.is_empty() {
        return Ok(Default::default());
    }
    let (wanted, mut paths) = (globs(field, patterns, repository)?, repository.ignored_paths()?);
    // Git lists an ignored directory and not what is in it.
    let literal = patterns
        .iter()
        .map(|it| it.trim_start_matches("./").trim_end_matches("/**").trim_end_matches('/'));
    let is_inside = |path: &&str| {
        let location = repository.root.join(path);
        let is_direct =
            location.parent().is_some_and(|it| it.canonicalize().is_ok_and(|real| real == it));
        is_direct
            && location.symlink_metadata().is_ok()
            && paths.iter().any(|it| Path::new(path).starts_with(it))
    };
    let inside: Vec<_> = literal.filter(is_inside).map(str::to_owned).collect();
    paths.extend(inside);
    paths.retain(|path| is_allowed(path));
    // With a name after it, a directory matches `directory/**` too.
    let forms = |path: &String| [path.clone(), format!("{path}/.")];
    let all: Vec<_> = paths.iter().flat_map(forms).collect();
    let unmatched = wanted.unmatched(all.iter().map(String::as_bytes));
    paths.retain(|path| forms(path).iter().any(|it| wanted.matches(it.as_bytes())));
    Ok((paths, unmatched.into_iter().map(str::to_owned).collect()))
}

fn replaced(patterns: &[String], wrong: &str, meant: &str) -> Vec<String> {
    patterns.iter().map(|it| if it == wrong { meant.to_owned() } else { it.clone() }).collect()
}

/// Refuses a positive glob that matches nothing, and suggests what it may have meant.
pub fn check_matches<'a>(
    files: &Globs,
    paths: impl Iterator<Item = &'a (impl AsRef<[u8]> + ?Sized + 'a)> + Clone,
    rights: &Rights,
) -> Result<()> {
    let all = || paths.clone().map(|path| path.as_ref()).filter(|path| rights.can_read(path));
    // The whole of an empty tree is still the whole tree.
    let Some(pattern) = files.unmatched(all()).into_iter().find(|it| *it != "**") else {
        return Ok(());
    };
    let body = pattern.trim_start_matches("./").trim_end_matches('/');
    let deeper = [format!("{body}/**"), format!("**/{body}")].into_iter().find(|wider| {
        Globs::try_from(vec![wider.clone()]).is_ok_and(|it| it.unmatched(all()).is_empty())
    });
    let names = all().take(20_000).flat_map(|path| git::ancestors(path).chain([path]));
    let names: BTreeSet<_> = names.filter_map(|name| str::from_utf8(name).ok()).collect();
    let meant = deeper.as_deref().or_else(|| text::nearest(body, names)).unwrap_or("<glob>");
    let problem = format!("in `inputs.files`, {pattern:?} matches no file");
    let remedy = "Globs start at the repository root and skip files that you may not read or git ignores; ignored ones belong in `inputs.ignored`, and a file to be created in `write`";
    bail!(
        Refusal::invalid(problem, remedy)
            .set("inputs.files", replaced(files.patterns(), pattern, meant))
    )
}

/// Refuses a diff that would show nothing, which a reviewer would report as no findings.
pub fn check_diff(plan: &Plan, given: &Given, snapshot: &Oid, files: &Globs) -> Result<()> {
    let Some((revision, base)) = &given.diff else { return Ok(()) };
    let mut differences = plan.repository.differences(base, snapshot)?;
    differences.retain(|it| plan.rights.can_read(&it.path));
    if !differences.iter().any(|it| files.shows_in_diff(&it.path)) {
        let scope = if differences.is_empty() { "" } else { " within `inputs.files`" };
        let problem =
            format!("`inputs.diff` is empty: nothing{scope} has changed since {revision:?}");
        bail!(
            Refusal::invalid(problem, "Name a revision from before the changes")
                .set("inputs.diff", format!("{revision}~1"))
        );
    }
    Ok(())
}

impl Agents {
    /// `tip` is the commit that the child's tree descends from, if there is one.
    pub(super) fn given(
        &self,
        inputs: &Inputs,
        repository: &Repository,
        tip: Option<&Oid>,
    ) -> Result<Given> {
        let agents =
            inputs.agents.iter().map(|id| Ok(self.ended("inputs.agents", id, repository)?.id));
        Ok(Given {
            files: Vec::new(),
            notes: inputs.notes.clone(),
            diff: inputs.diff.as_deref().map(|it| diff_base(repository, it, tip)).transpose()?,
            commands: inputs.commands.clone(),
            agents: agents.collect::<Result<_>>()?,
        })
    }

    /// Refuses a review of children that would show it no change.
    pub(super) fn check_subject(&self, plan: &Plan, given: &Given) -> Result<()> {
        if given.diff.is_some() || !plan.role.as_ref().is_some_and(|role| role.reviews) {
            return Ok(());
        }
        for id in &given.agents {
            let record = self.store()?.get(id)?;
            let differences = plan.repository.differences(&record.snapshot, record.result())?;
            if differences.iter().any(|it| plan.shows_in_diff(&it.path)) {
                return Ok(());
            }
        }
        let problem = "there is nothing to review: no child in `inputs.agents` changed a file within `inputs.files`";
        bail!(Refusal::invalid(problem, "Name a child with changes, or give `inputs.diff`"))
    }

    /// A child of this repository whose result is final.
    pub(super) fn ended(&self, field: &str, id: &str, repository: &Repository) -> Result<Record> {
        let record = self.find(field, id)?;
        if !record.status.has_ended() {
            let problem = format!(
                "`{field}` names child {id}, which is still {}",
                text::label(record.status)
            );
            bail!(Refusal::new(Code::WrongState, problem, "Call await_agent first"));
        }
        if self.store()?.home.agent(&record.id).plan()?.repository.common_dir
            != repository.common_dir
        {
            let problem = format!(
                "`{field}` names child {id} of another repository, {}",
                record.root.display()
            );
            bail!(Refusal::new(Code::NotAllowed, problem, "Name a child of this one").unset(field));
        }
        Ok(record)
    }
}

fn diff_base(repository: &Repository, revision: &str, tip: Option<&Oid>) -> Result<(String, Oid)> {
    let shown = text::clip(revision, 100);
    let is_plausible = revision.len() <= 1000 && !revision.contains('\0');
    let Some(commit) =
        is_plausible.then(|| repository.find_commit(revision.trim())).transpose()?.flatten()
    else {
        let branches = repository.branches()?;
        let start = revision.split("..").next().filter(|_| revision.contains(".."));
        let meant = start.or_else(|| text::nearest(revision, branches.iter().map(String::as_str)));
        let problem = format!("`inputs.diff` is {shown:?}, which is not a revision here");
        bail!(
            Refusal::invalid(problem, "Name one branch, tag or commit")
                .set("inputs.diff", meant.unwrap_or("HEAD"))
        );
    };
    let Some(base) = tip.map(|tip| repository.merge_base(&commit, tip)).transpose()?.flatten()
    else {
        let problem = format!("`inputs.diff` is {shown:?}, which shares no history with HEAD");
        bail!(
            Refusal::invalid(problem, "In a shallow clone, fetch more history")
                .set("inputs.diff", "HEAD")
        );
    };
    Ok((shown, base))
}
