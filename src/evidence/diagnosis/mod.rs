//! Whether the sandbox is why a check failed.
//!
//! A *lack* is something that the check asked for, that the user has and that the sandbox withheld.
//! Tools look for many such things in passing, so a lack is only a hint until the failure is shown
//! to come of it: by the check's own report, or by a run with an empty file in its place.

mod lack;
mod phrases;
mod report;
mod signs;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use lack::Lack;
pub use report::{Report, states_failure};

use crate::request::Plan;
use crate::sandbox::trace::{Operation, Trace, Use};
use crate::sandbox::{Sandbox, Withheld};

/// Builds look for these before they make them, and no test needs the user's.
const BY_PRODUCTS: [&str; 8] = ["class", "d", "lo", "log", "o", "obj", "pyc", "tsbuildinfo"];

/// What a traced program lacked.
pub fn lacks(plan: &Plan, sandbox: &Sandbox, trace: &Trace, report: &Report) -> Result<Vec<Lack>> {
    let ignored = plan.repository.ignored_paths()?;
    let in_tree = |path: PathBuf, is_sought| {
        let is_by_product = path.iter().any(|it| it == "__pycache__" || it == ".git")
            || path.extension().is_some_and(|it| BY_PRODUCTS.iter().any(|known| it == *known));
        let rule = plan.rights.rule_hiding(path.as_os_str().as_encoded_bytes());
        match rule.map(str::to_owned) {
            _ if is_by_product => None,
            Some(rule) => Some(Lack::Denied { path, rule, is_sought }),
            // Any other path is one that the child deleted, or that the user has made since.
            None => ignored
                .iter()
                .any(|it| path.starts_with(it))
                .then_some(Lack::Ignored { path, is_sought }),
        }
    };
    let withheld = sandbox.withheld(trace).into_iter().filter_map(|it| match it {
        Withheld::Missing(path) => in_tree(path, true),
        Withheld::Unlisted(path) => in_tree(path, false),
        Withheld::Unreadable(path) if plan.rights.hides(&path) => {
            Some(Lack::Denied { rule: path.display().to_string(), path, is_sought: true })
        }
        Withheld::Unreadable(path) => Some(Lack::Outside(path)),
        Withheld::Checkout(path) => Some(Lack::Checkout(path)),
        Withheld::Unwritable(path) => Some(Lack::Unwritable(path)),
        Withheld::Socket(path) => Some(Lack::Socket(path)),
        Withheld::Port(port) => Some(Lack::Host(format!("localhost:{port}"))),
        Withheld::DirectNetwork => {
            Some(Lack::DirectNetwork(report.unresolved_host().map(Into::into)))
        }
    });
    let operations = trace.operations.iter().map(|it| match it {
        Operation::Socket => Lack::OtherSocket,
        Operation::Datagram => Lack::Datagram,
    });
    Ok(withheld.chain(operations).collect())
}

/// The user's ignored paths that a traced program wrote in.
pub fn outputs(plan: &Plan, sandbox: &Sandbox, trace: &Trace) -> Result<Vec<PathBuf>> {
    let written = trace.paths.iter().filter(|(_, purpose)| *purpose == Use::Write);
    let written: BTreeSet<_> =
        written.flat_map(|(path, _)| path.strip_prefix(sandbox.tree())).collect();
    let holds_one = |path: &PathBuf| {
        written.range(path.as_path()..).next().is_some_and(|it| it.starts_with(path))
    };
    Ok(plan.repository.ignored_paths()?.into_iter().map(PathBuf::from).filter(holds_one).collect())
}

/// What a program that was not traced seems to have asked for: each path that its report says
/// could not be had, and any ignored file.
pub fn presumed_trace(
    plan: &Plan,
    tree: &Path,
    directory: &Path,
    report: &Report,
) -> Result<Trace> {
    let mut trace = Trace::default();
    for path in report.unavailable_paths() {
        trace.paths.insert((tree.join(directory).join(path), Use::Read));
    }
    if report.misses_something() {
        let ignored = plan.repository.ignored_paths()?;
        let holders = ignored.iter().filter_map(|it| Path::new(it).parent());
        trace.paths.extend(holders.map(|it| (tree.join(it), Use::List)));
    }
    Ok(trace)
}

/// The user's variables that the sandbox left out, and that a failure's report names.
pub fn withheld_variables(plan: &Plan, sandbox: &Sandbox, report: &Report) -> Vec<Lack> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let withheld = names.filter(|name| !sandbox.sets(name) && !plan.project.env.contains_key(name));
    withheld.filter(|name| report.names_variable(name)).map(Lack::Variable).collect()
}
