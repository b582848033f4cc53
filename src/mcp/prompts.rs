//! The review, as a prompt that a user can pick in their host.

use anyhow::{Result, ensure};
use rmcp::model::{
    GetPromptRequestParams, GetPromptResult, Prompt, PromptArgument, PromptMessage, Role,
};

use crate::agents::{Agents, Review};
use crate::refusal::Refusal;

const NAME: &str = "review";

pub fn list() -> Vec<Prompt> {
    // Claude Code gives each argument one word and drops the rest, so the requirements cannot be one.
    let base = PromptArgument::new("base")
        .with_description("The branch to compare with. Default: the repository's main one")
        .with_required(false);
    let about =
        "An independent review of this branch, by a child that has not seen the conversation";
    vec![Prompt::new(NAME, Some(about), Some(vec![base]))]
}

pub fn get(agents: &Agents, request: &GetPromptRequestParams) -> Result<GetPromptResult> {
    ensure!(request.name == NAME, Refusal::invalid("no prompt has that name", "Ask for `review`"));
    let base = request.arguments.as_ref().and_then(|it| it.get("base")?.as_str());
    let base = base.map(str::trim).filter(|it| !it.is_empty()).map(Into::into);
    let review = Review { base, ..Review::default() };
    let text = format!(
        "Get an independent review of this branch. Call Offshoot's spawn_agent with:\n\n{:#}\n\n\
         If I have stated requirements, put them in `requirements` in my words. Add nothing else: \
         the reviewer must not get your account of the change. Then call await_agent and \
         collect_evidence, and tell me every finding, with whether you agree. Change no file yet.",
        agents.review_request(review)?
    );
    Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)]))
}
