//! A real Claude Code delegating through Offshoot, against its own Agent tool with a worktree.

use std::time::Duration;

use serde_json::json;

use crate::corpus::Corpus;
use crate::support::programs::finish;
use crate::support::{Agent, Model, Step};
use crate::{median, report};

/// For each of several calls in one conversation: the time to the child's first request, and to
/// the parent's next. The first call warms both sides up, and is not counted.
fn delegate(
    corpus: &Corpus,
    model: &Model,
    side: &str,
    call: impl Fn(&str) -> Step,
) -> Vec<[Duration; 2]> {
    let name = |round| format!("{side}-{round}");
    let steps = (0..=corpus.rounds).flat_map(|round| {
        let file = &corpus.samples[round % corpus.samples.len()];
        [
            Step::shell(&format!("echo '// {round}' >> {file}; sync; sleep 1")),
            call(&model.script(&name(round), [Step::say("Done.")])),
        ]
    });
    let mut claude = Agent::Claude.command(&corpus.world);
    claude.args(["--allowedTools=mcp__offshoot,Bash,Agent", "--permission-mode=acceptEdits", "-p"]);
    finish(claude.arg(model.script(side, steps.collect::<Vec<_>>()))).success();
    let parent = model.requests(side);
    let times = (1..=corpus.rounds).map(|round| {
        let called = parent[round * 2 + 1].at;
        [model.requests(&name(round))[0].at - called, parent[round * 2 + 2].at - called]
    });
    times.collect()
}

pub fn claude(corpus: &Corpus) {
    let model = Model::start();
    Agent::Claude.install(&corpus.world, &model);
    Agent::Claude.register(&corpus.world);
    let ours = delegate(corpus, &model, "offshoot", |task| {
        Step::offshoot(
            "spawn_agent",
            json!({"task": task, "fork": "fresh", "inputs": {"files": ["**"]}, "wait": 100}),
        )
    });
    let theirs = delegate(corpus, &model, "native", |task| {
        Step::native(
            "Agent",
            json!({"description": "Go", "prompt": task, "isolation": "worktree", "run_in_background": false}),
        )
    });
    for (at, measure) in
        ["tool call to a Claude Code child's first request", "the whole round trip"]
            .into_iter()
            .enumerate()
    {
        let middle = |times: &[[Duration; 2]]| median(times.len(), |round| times[round][at]);
        report(&corpus.name, measure, middle(&ours), Some(middle(&theirs)));
    }
}
