//! The tasks extension. A long wait becomes a task, so the host's model sleeps until it is over
//! instead of calling again and again.

use anyhow::Result;
use rmcp::model::{CreateTaskResult, DetailedTask, GetTaskResult, Task, TaskPayload, TaskStatus};
use serde_json::{Map, Value};

use crate::agents::{Agents, Ticket, TicketState};
use crate::host::Caller;
use crate::request::arguments::AwaitArgs;

/// A child that ends this soon is reported in the call itself, which saves the host a turn.
const GRACE_SECONDS: f64 = 2.0;
const POLL_MILLISECONDS: u64 = 1000;

/// A call of `await_agent` that may become a task.
pub struct Deferral(AwaitArgs);

impl Deferral {
    /// Cuts a long wait in `arguments` short. A wait that the host would sit out is left alone.
    pub fn prepare(arguments: &mut Map<String, Value>, caller: &Caller) -> Option<Self> {
        let args: AwaitArgs = serde_json::from_value(arguments.clone().into()).ok()?;
        if args.timeout.is_some_and(|seconds| seconds <= caller.patience().as_secs_f64()) {
            return None;
        }
        arguments.insert("timeout".into(), GRACE_SECONDS.into());
        Some(Self(args))
    }

    pub fn start(self, agents: &Agents) -> Result<CreateTaskResult> {
        Ok(CreateTaskResult::new(task(&agents.issue_ticket(self.0)?)?))
    }
}

pub fn get(agents: &Agents, id: &str) -> Result<GetTaskResult> {
    let ticket = agents.check_ticket(id)?;
    let task = task(&ticket)?;
    let payload = match ticket.state {
        TicketState::Waiting(_) => TaskPayload::Working,
        TicketState::Withdrawn => TaskPayload::Cancelled,
        TicketState::Over(reply) => {
            let result = serde_json::from_value(serde_json::to_value(super::success(reply))?)?;
            TaskPayload::Completed { result }
        }
    };
    Ok(GetTaskResult::new(DetailedTask::new(task, payload)))
}

fn task(ticket: &Ticket) -> Result<Task> {
    let time =
        |seconds: u64| anyhow::Ok(jiff::Timestamp::from_second(seconds.try_into()?)?.to_string());
    let task = Task::new(
        &ticket.id,
        TaskStatus::Working,
        time(ticket.created_at)?,
        time(ticket.updated_at)?,
    )
    .with_ttl_ms(Ticket::LIFETIME.as_secs() * 1000)
    .with_poll_interval_ms(POLL_MILLISECONDS);
    Ok(match &ticket.state {
        TicketState::Waiting(progress) => task.with_status_message(progress),
        _ => task,
    })
}
