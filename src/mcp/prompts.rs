//! The review, as a prompt that a user can pick in their host.

use anyhow::{Result, ensure};
use rmcp::model::{
    GetPromptRequestParams, GetPromptResult, Prompt, PromptArgument, PromptMessage, Role,
};

use crate::agents::{Agents, Review};
use crate::refusal::Refusal;

const NAME: &str = "review";

pub fn list() -> Vec<Prompt> {
    let argument =
        |name, about| PromptArgument::new(name).with_description(about).with_required(false);
    let arguments = vec![
        argument("base", "The branch to compare with. Default: the repository's main one"),
        argument("requirements", "What the change must do"),
    ];
    let about =
        "An independent review of this branch, by a child that has not seen the conversation";
    vec![Prompt::new(NAME, Some(about), Some(arguments))]
}

pub fn get(agents: &Agents, request: &GetPromptRequestParams) -> Result<GetPromptResult> {
    ensure!(request.name == NAME, Refusal::invalid("no prompt has that name", "Ask for `review`"));
    let argument = |name: &str| {
        let value = request.arguments.as_ref()?.get(name)?.as_str()?.trim();
        (!value.is_empty()).then(|| value.to_owned())
    };
    let requirements = argument("requirements");
    let advice = match requirements {
        Some(_) => "Add nothing to it.",
        None => {
            "If I have stated requirements, put them in `requirements` in my words. Add nothing else."
        }
    };
    let review = Review { base: argument("base"), requirements, ..Review::default() };
    let text = format!(
        "Get an independent review of this branch. Call Offshoot's spawn_agent with:\n\n{:#}\n\n\
         {advice} The reviewer must not get your account of the change. Then call await_agent and \
         collect_evidence, and tell me every finding, with whether you agree. Change no file yet.",
        agents.review_request(review)?
    );
    Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)]))
}
