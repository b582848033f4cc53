//! `offshoot init`.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Result, bail};
use serde_json::json;

use crate::cli::comparison::{Comparison, run_in_place};
use crate::cli::exit::Exit;
use crate::cli::screen::{BOLD, DIM, GOOD, PLAIN, Screen, WARN, ask};
use crate::cli::session::Session;
use crate::git::Repository;
use crate::install::document;
use crate::project::{self, Defaults};
use crate::refusal::Refusal;
use crate::request::replies::Check;

#[derive(clap::Args)]
pub struct InitArgs {
    /// The test command [default: the one in the project's settings, else the usual one for its files]
    #[arg(short, long, value_name = "COMMAND")]
    check: Vec<String>,

    /// The command that installs the dependencies
    #[arg(long, value_name = "COMMAND")]
    setup: Vec<String>,

    /// A git-ignored path that the checks need, such as .env
    #[arg(long, value_name = "PATH")]
    ignored: Vec<String>,

    /// Run the tests, approve the listed ignored paths and write the settings without asking
    #[arg(short, long)]
    yes: bool,
}

pub fn run(args: InitArgs, session: &Session) -> Result<Exit> {
    let repository = Repository::discover(&session.directory)?;
    let root = &repository.root;
    let stated = Defaults::load(root)?;
    let mut defaults = propose(&args, &stated, root, &session.directory)?;
    if !args.yes && !std::io::stdin().is_terminal() {
        bail!(Refusal::invalid("there is no terminal to ask on", "Pass --yes to go ahead"));
    }
    // An answer that the flag gives is shown too, since the question says what is run or lent.
    let agrees = |question: String, usual| {
        if args.yes {
            Screen::default().line(DIM, format!("{} yes", question.trim_end())).remark();
            Ok(true)
        } else {
            ask(&question, usual)
        }
    };

    let is_approved = project::is_approved(&session.home, &repository, &stated.ignored)?;
    if !is_approved && !agrees(lending(".offshoot/config.toml lists", &stated.ignored), false)? {
        defaults.ignored.clear();
    }
    let is_refused = defaults.ignored != stated.ignored;
    let mut included = project::worktree_includes(&repository)?;
    included.retain(|it| !defaults.ignored.contains(it));
    if !included.is_empty() && agrees(lending(".worktreeinclude lists", &included), false)? {
        defaults.ignored.extend(included.iter().map(|it| literal(it)));
    }
    defaults.ignored.extend(args.ignored.iter().cloned());

    let mut in_place = Vec::new();
    for command in &defaults.checks {
        let is_wanted =
            agrees(format!("Run `{command}` in your checkout, outside the sandbox?"), true)?;
        in_place.push(is_wanted.then(|| run_in_place(command, root)).transpose()?);
    }
    let comparisons = loop {
        let (comparisons, needed) = compare(session, &defaults, &in_place)?;
        // No one has named these, so only an answer lends them.
        if needed.is_empty() || args.yes || !ask(&lending("The sandbox lacked", &needed), false)? {
            break comparisons;
        }
        defaults.ignored.extend(needed.iter().map(|it| literal(it)));
    };
    let mut seen = std::collections::HashSet::new();
    defaults.ignored.retain(|it| seen.insert(it.clone()));

    let file = project::settings_file(root);
    if !session.json {
        Screen::default().end().line(BOLD, "[project]").put(PLAIN, summary(&defaults)).print()?;
    }
    let is_written = agrees("Save this in .offshoot/config.toml?".into(), true)?;
    if is_written {
        // A list that the user would not approve is left for those who do.
        let keeps_list = is_refused && defaults.ignored.is_empty();
        let lists = [
            ("checks", &defaults.checks, &stated.checks),
            ("setup", &defaults.setup, &stated.setup),
            ("ignored", &defaults.ignored, &stated.ignored),
        ];
        let changed = lists
            .into_iter()
            .filter(|(key, new, old)| new != old && !(keeps_list && *key == "ignored"));
        document::set_all(&file, changed.map(|(key, new, _)| (["project", key], json!(new))))?;
        project::approve(&session.home, &repository, &defaults.ignored)?;
    }
    let is_sound = comparisons.iter().all(Comparison::agrees);
    let Defaults { checks, setup, ignored, .. } = &defaults;
    let reply = json!({
        "written": is_written, "file": file, "checks": checks, "setup": setup, "ignored": ignored, "comparisons": comparisons,
    });
    session.print(&reply, |screen, _| {
        if !is_written {
            screen.line(PLAIN, "Nothing was changed.");
            return;
        }
        screen.put(GOOD.bold(), "Saved. ");
        match is_sound {
            true => screen.line(DIM, "Next: offshoot run -a 'TASK', or ask your agent to delegate one"),
            false => screen.line(WARN, "Until the two runs agree, a child's verdict may not be yours. Run `offshoot init` again to compare them."),
        };
    })?;
    Ok(Exit::unless(!is_sound))
}

/// The flags come first, then what is written already, then what the project's files suggest.
fn propose(args: &InitArgs, stated: &Defaults, root: &Path, directory: &Path) -> Result<Defaults> {
    // Defaults run at the root, wherever a call comes from.
    let from = |directory: &Path, command: &str| match directory
        .strip_prefix(root)
        .map(Path::to_string_lossy)
    {
        Ok(inside) if !inside.is_empty() => {
            format!("cd {} && {command}", shlex::try_quote(&inside).unwrap_or_default())
        }
        _ => command.to_owned(),
    };
    let mut defaults = stated.clone();
    if !args.setup.is_empty() {
        defaults.setup = args.setup.iter().map(|it| from(directory, it)).collect();
    }
    if !args.check.is_empty() {
        defaults.checks = args.check.iter().map(|it| from(directory, it)).collect();
    } else if defaults.checks.is_empty() {
        let mut upward = directory.ancestors().take_while(|it| it.starts_with(root));
        let Some((place, found)) = upward.find_map(|it| Some((it, project::find_tests(it)?)))
        else {
            bail!(Refusal::invalid(
                "no file here says how the tests are run",
                "Name the command with --check"
            ));
        };
        defaults.checks = vec![from(place, &found.run)];
        if defaults.setup.is_empty() {
            defaults.setup = found.setup.iter().map(|it| from(place, it)).collect();
        }
    }
    Ok(defaults)
}

/// Also returns the ignored paths that a check lacked where it failed only in the sandbox.
fn compare(
    session: &Session,
    defaults: &Defaults,
    in_place: &[Option<Check>],
) -> Result<(Vec<Comparison>, Vec<String>)> {
    let (mut comparisons, mut needed, mut screen) = (Vec::new(), Vec::new(), Screen::default());
    for (rehearsed, in_place) in
        session.agents().rehearse(&defaults.checks, Some(defaults))?.into_iter().zip(in_place)
    {
        if in_place.as_ref().is_none_or(Check::passed) {
            needed.extend(rehearsed.ignored.iter().map(|it| it.to_string_lossy().into_owned()));
        }
        let comparison = Comparison::new(in_place.clone(), rehearsed);
        comparison.show(&mut screen);
        comparisons.push(comparison);
    }
    needed.retain(|it| !defaults.ignored.contains(&literal(it)));
    if !session.json {
        screen.print()?;
    }
    Ok((comparisons, needed))
}

/// The glob for exactly this path.
fn literal(path: &str) -> String {
    if path.contains(['*', '?']) { globset::escape(path) } else { path.to_owned() }
}

fn lending(source: &str, paths: &[String]) -> String {
    format!(
        "{source} {}.\nLend these ignored paths to checks, and to children with the whole tree? A child's model can read them.",
        paths.join(", ")
    )
}

fn summary(defaults: &Defaults) -> String {
    let lists =
        [("checks", &defaults.checks), ("setup", &defaults.setup), ("ignored", &defaults.ignored)];
    let stated = lists.into_iter().filter(|(_, list)| !list.is_empty());
    stated.map(|(key, list)| format!("{key} = {}\n", toml::Value::from(list.clone()))).collect()
}
