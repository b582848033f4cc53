//! One child's life, from queued to ended, in a detached process of its own.

mod briefing;
mod channel;
mod ending;
mod outage;
mod queue;
mod relay;
mod run;
mod session;
mod site;
mod turn;
mod vigil;
mod waiting;

use std::fs::File;
use std::process::Stdio;

use anyhow::Result;

pub use ending::{finish, secure};
pub use relay::{PARENT_VARIABLE, relay};
pub use vigil::Patron;
pub use waiting::{current, watch};

use self::run::Run;
use self::vigil::Vigil;
use crate::evidence::Interrupted;
use crate::os::process;
use crate::refusal::{Code, Refusal};
use crate::request::replies::Reason;
use crate::store::{AgentId, Failure, Home, Store, Tenure};

/// Starts the supervisor of a queued child. If that fails, the child is ended with the cause.
pub fn launch(store: &Store, id: &AgentId, tenure: Tenure) -> Result<()> {
    let start = || {
        let log = File::options()
            .append(true)
            .create(true)
            .open(store.home.agent(id).supervisor_log())?;
        let mut command = process::own_command("supervise")?;
        command.arg(id.as_str()).arg(&store.home.state).arg(&store.home.settings);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        tenure.hand_to(&mut command)?;
        anyhow::Ok(process::detach(command)?)
    };
    start().or_else(|error| {
        let failure =
            Failure::new(Reason::SetupFailed, format!("cannot start a supervisor: {error:#}"));
        finish(store, id, Some(failure)).map(drop)
    })
}

/// The supervisor process. If this fails too, whoever next asks after the child finishes the job.
pub fn main(home: Home, id: &AgentId) -> Result<()> {
    let tenure = Tenure::inherit()?;
    // If a warden is killed, what it guarded comes here.
    process::adopt_orphans()?;
    let store = Store::open(home)?;
    if store.get(id)?.workflow.is_some() {
        crate::workflow::conduct(&store, id, &tenure)?;
        drop(tenure);
    } else {
        supervise(&store, id, tenure)?;
    }
    crate::workspace::await_returns();
    crate::cleanup::sweep_if_due(&store)
}

fn supervise(store: &Store, id: &AgentId, tenure: Tenure) -> Result<()> {
    let plan = store.home.agent(id).plan()?;
    let vigil = Vigil::begin(store, id, plan.abandon_after, &tenure)?;
    let mut run = Run::new(store, id, plan, &vigil);
    let mut outcome = run.await_place();
    let promise = loop {
        let failure = match outcome.and_then(|()| run.carry_out()) {
            Ok(()) => None,
            Err(error) => Some(explain(error, &vigil)),
        };
        let promise = run.promise_worktree();
        // A message that arrived at the last moment keeps the child going.
        if finish(store, id, failure)? {
            break promise;
        }
        outcome = Ok(());
    };
    // Once the tenure is let go, a resumed run may put its own workspace on record.
    let leftover = run.site.take().filter(|_| store.get(id).is_ok_and(|it| it.workspace.is_none()));
    drop(tenure);
    leftover.into_iter().for_each(|(lease, _)| lease.give_back());
    drop(promise);
    Ok(())
}

fn explain(error: anyhow::Error, vigil: &Vigil) -> Failure {
    if let Some(failure) = error.downcast_ref::<Failure>() {
        return failure.clone();
    }
    let stop = error.is::<Interrupted>().then(|| vigil.reason_to_stop()).flatten();
    let logged_out = error.downcast_ref::<Refusal>().is_some_and(|it| it.code == Code::LoggedOut);
    let reason = if logged_out { Reason::Auth } else { Reason::SetupFailed };
    stop.unwrap_or_else(|| Failure::new(reason, format!("{error:#}")))
}
