//! The tools: what each is called, says of itself, takes and does.

use std::sync::Arc;

use anyhow::Result;
use rmcp::model::{MetaObject, ToolAnnotations};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::agents::{Agents, Call};
use crate::refusal::Refusal;
use crate::request::arguments::{
    AwaitArgs, CancelArgs, CollectArgs, ListArgs, MergeArgs, MessageArgs,
};
use crate::request::replies::{Awaited, Card, Cards, Collected, Merge};
use crate::request::workflow::WorkflowArgs;
use crate::request::{SpawnArgs, schema, validate};

/// What a tool does to the user's world. Hosts ask for approval by this.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Reads,
    ManagesChildren,
    WritesFiles,
}

pub struct Tool {
    pub name: &'static str,
    description: &'static str,
    effect: Effect,
    input: fn() -> Map<String, Value>,
    output: fn() -> Map<String, Value>,
    run: fn(&Agents, Value, &Call) -> Result<Value>,
}

pub static ALL: &[Tool] = &[
    Tool {
        name: "spawn_agent",
        description: "Start a child agent in its own sandboxed worktree, copied from your files as \
            they are now. It gets only what `fork` and `inputs` name: fork full to continue or branch your work, fresh for an independent view. Returns its card at once; \
            it keeps running if this server stops, and unmerged work is kept.",
        effect: Effect::ManagesChildren,
        input: schema::input::<SpawnArgs>,
        output: schema::output::<Card>,
        run: |agents, args, call| typed(args, |args| agents.spawn(args, call)),
    },
    Tool {
        name: "await_agent",
        description: "Wait for children to end or ask a question, and get their cards. If `timed_out`, call again. \
            Never stops a child.",
        effect: Effect::Reads,
        input: schema::input::<AwaitArgs>,
        output: schema::output::<Awaited>,
        run: |agents, args, call| typed(args, |args| agents.wait(args, call)),
    },
    Tool {
        name: "collect_evidence",
        description: "What Offshoot observed of a child (changes, violations, checks), apart from \
            what the child claims. Works while it runs.",
        effect: Effect::Reads,
        input: schema::input::<CollectArgs>,
        output: schema::output::<Collected>,
        run: |agents, args, _| typed(args, |args| agents.collect(args)),
    },
    Tool {
        name: "merge_agent",
        description: "Merge ended children's changes into your working tree, three-way, once the \
            combined tree passes their checks. A conflict or a failed check changes nothing. \
            Makes no commit.",
        effect: Effect::WritesFiles,
        input: schema::input::<MergeArgs>,
        output: schema::output::<Merge>,
        run: |agents, args, call| typed(args, |args| agents.merge(args, call)),
    },
    Tool {
        name: "message_agent",
        description: "Steer or answer a running child, or resume an ended one with its conversation and \
            files, which voids its verdict. For a shell child the text is its next script.",
        effect: Effect::ManagesChildren,
        input: schema::input::<MessageArgs>,
        output: schema::output::<Card>,
        run: |agents, args, call| typed(args, |args| agents.message(args, call)),
    },
    Tool {
        name: "cancel_agent",
        description: "Stop children. Their work so far is kept, and they can be resumed.",
        effect: Effect::ManagesChildren,
        input: schema::input::<CancelArgs>,
        output: schema::output::<Cards>,
        run: |agents, args, call| typed(args, |args| agents.cancel(args, call)),
    },
    Tool {
        name: "list_agents",
        description: "This repository's children, newest first, with what is not yet collected or merged.",
        effect: Effect::Reads,
        input: schema::input::<ListArgs>,
        output: schema::output::<Cards>,
        run: |agents, args, call| typed(args, |args| agents.list(args, call)),
    },
    Tool {
        name: "run_workflow",
        description: "Run a pattern of children from one snapshot, and get one card, whose id the \
            other tools take. best_of: candidates ranked by checks. retry: attempts until one is \
            verified. plan_execute: a planner's steps, in parallel. plan_build_evaluate: rounds \
            until a fresh evaluator approves. search: fork the best by a score.",
        effect: Effect::ManagesChildren,
        input: schema::input::<WorkflowArgs>,
        output: schema::output::<Card>,
        run: |agents, args, call| typed(args, |args| agents.run_workflow(args, call)),
    },
];

fn typed<A: DeserializeOwned, R: Serialize>(
    args: Value,
    run: impl FnOnce(&A) -> Result<R>,
) -> Result<Value> {
    Ok(serde_json::to_value(run(&serde_json::from_value(args)?)?)?)
}

impl Tool {
    pub fn needs_approval(&self) -> bool {
        self.effect == Effect::WritesFiles
    }

    pub fn definition(&self) -> rmcp::model::Tool {
        let annotations = ToolAnnotations::new()
            .read_only(self.effect == Effect::Reads)
            .destructive(self.needs_approval())
            .open_world(false);
        // Without this, Claude Code shows only the tool's name until the model searches for it.
        let meta =
            MetaObject([("anthropic/alwaysLoad".to_owned(), true.into())].into_iter().collect());
        rmcp::model::Tool::new(self.name, self.description, (self.input)())
            .with_raw_output_schema(Arc::new((self.output)()))
            .with_annotations(annotations)
            .with_meta(meta)
    }

    /// The reply, or the text of the refusal.
    pub fn answer(
        &self,
        agents: &Agents,
        arguments: Map<String, Value>,
        call: &Call,
    ) -> Result<Value, String> {
        let arguments = validate::check(&(self.input)(), arguments)
            .map_err(|it| validate::explain(&it, Value::Null))?;
        (self.run)(agents, arguments.clone(), call)
            .map_err(|error| validate::explain(&Refusal::from(error), arguments))
    }
}
