//! The MCP edge: parse a call, hand it to the core, render the reply.

pub mod channel;
pub mod http;
mod prompts;
mod resources;
mod sse;
mod tasks;
pub mod tools;

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CancelTaskParams, ContentBlock,
    GetPromptRequestParams, GetPromptResponse, GetTaskParams, GetTaskResult, Implementation,
    ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ReadResourceRequestParams,
    ReadResourceResponse, ServerCapabilities, ServerConfig, UpdateTaskParams,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;

use self::tasks::Deferral;
use crate::agents::{Agents, Call};
use crate::host::{self, Caller};
use crate::refusal::{Code, Refusal};
use crate::text;

/// Hosts show the first line even while the tools themselves are deferred.
const INSTRUCTIONS: &str = "\
Delegate work to child agents in sandboxed worktrees, and get observed evidence back.
Call spawn_agent (once per child; they run in parallel), await_agent, collect_evidence, then \
merge_agent. A child sees your uncommitted work, but only what `inputs` names, and changes \
nothing of yours until you merge. Give `checks`: the verdict rests on them, while a summary is \
only the child's claim.
Choose `fork`: full to add tests or docs to work in progress, or to try several approaches from \
one point; partial when only the last turns matter; fresh to review, research or design \
independently (see `role`), since a fork inherits your assumptions along with your context.";

/// The whole result of one call, less its envelope.
const CALL_BYTES: usize = 31_500;

type Context = RequestContext<RoleServer>;
type Paging = Option<PaginatedRequestParams>;
type Answer<T> = Result<T, ErrorData>;

#[derive(Clone)]
pub struct Server(pub Arc<Agents>);

impl Server {
    pub async fn serve_stdio(self) -> anyhow::Result<()> {
        match self.serve(rmcp::transport::io::stdio_pipes()).await {
            Ok(service) => drop(service.waiting().await?),
            // A host that only probes closes the pipe without a request.
            Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Runs the core, which blocks, off the runtime's thread.
    async fn in_core<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Agents) -> anyhow::Result<T> + Send + 'static,
    ) -> Answer<T> {
        let agents = self.0.clone();
        let outcome = tokio::task::spawn_blocking(move || work(&agents)).await;
        outcome.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| {
            let refusal = Refusal::from(error);
            match refusal.code {
                Code::Internal => ErrorData::internal_error(refusal.to_string(), None),
                Code::UnknownAgent => ErrorData::resource_not_found(refusal.to_string(), None),
                _ => ErrorData::invalid_params(refusal.to_string(), None),
            }
        })
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_resources()
            .enable_prompts()
            .enable_tasks()
            .build();
        capabilities.experimental =
            Some(host::codex::CAPABILITIES.map(|name| (name.into(), Default::default())).into());
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("offshoot", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(&self, _: Paging, _: Context) -> Answer<ListToolsResult> {
        Ok(ListToolsResult::with_all_items(
            tools::ALL.iter().map(tools::Tool::definition).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Answer<CallToolResponse> {
        let Some(tool) = tools::ALL.iter().find(|tool| tool.name == request.name) else {
            return Err(ErrorData::invalid_params(
                format!("no tool is called {:?}", text::clip(&request.name, 100)),
                None,
            ));
        };
        let runtime = tokio::runtime::Handle::current();
        let takes_tasks = context.client_capabilities().is_some_and(|it| it.supports_tasks());
        self.in_core(move |agents| {
            let beats = std::cell::Cell::new(0.0);
            let heartbeat = &|message: &str| {
                if let Some(token) = context.meta.get_progress_token() {
                    let progress =
                        ProgressNotificationParam::new(token, beats.replace(beats.get() + 1.0));
                    let _ = runtime
                        .block_on(context.peer.notify_progress(progress.with_message(message)));
                }
                !context.ct.is_cancelled()
            };
            let call = Call { caller: Caller::identify(&context.meta), heartbeat };
            let mut arguments = request.arguments.unwrap_or_default();
            let deferral = (takes_tasks && tool.name == "await_agent")
                .then(|| Deferral::prepare(&mut arguments, &call.caller));
            Ok(match (tool.answer(agents, arguments, &call), deferral.flatten()) {
                (Ok(reply), Some(deferral)) if reply["timed_out"] == true => {
                    CallToolResponse::Task(deferral.start(agents)?)
                }
                (Ok(reply), _) => CallToolResponse::Complete(success(reply)),
                (Err(refusal), _) => {
                    CallToolResponse::Complete(CallToolResult::error(vec![ContentBlock::text(
                        refusal,
                    )]))
                }
            })
        })
        .await
    }

    async fn get_task(&self, request: GetTaskParams, _: Context) -> Answer<GetTaskResult> {
        self.in_core(move |agents| tasks::get(agents, &request.task_id)).await
    }

    /// A wait never asks for input, so there is nothing to take.
    async fn update_task(&self, request: UpdateTaskParams, _: Context) -> Answer<()> {
        self.in_core(move |agents| agents.check_ticket(&request.task_id).map(drop)).await
    }

    async fn cancel_task(&self, request: CancelTaskParams, _: Context) -> Answer<()> {
        self.in_core(move |agents| agents.withdraw_ticket(&request.task_id)).await
    }

    async fn list_resources(&self, _: Paging, _: Context) -> Answer<ListResourcesResult> {
        Ok(ListResourcesResult::with_all_items(resources::list()))
    }

    async fn list_resource_templates(
        &self,
        _: Paging,
        _: Context,
    ) -> Answer<ListResourceTemplatesResult> {
        Ok(ListResourceTemplatesResult::with_all_items(resources::templates()))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: Context,
    ) -> Answer<ReadResourceResponse> {
        self.in_core(move |agents| {
            Ok(resources::read(agents, &request.uri, &Call::direct())?.into())
        })
        .await
    }

    async fn list_prompts(&self, _: Paging, _: Context) -> Answer<ListPromptsResult> {
        Ok(ListPromptsResult::with_all_items(prompts::list()))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: Context,
    ) -> Answer<GetPromptResponse> {
        self.in_core(move |agents| Ok(prompts::get(agents, &request)?.into())).await
    }
}

/// Both hosts read only the structured reply. Other clients get a text copy where it fits.
fn success(reply: Value) -> CallToolResult {
    let copy = reply.to_string();
    let fits = copy.len() + text::json_size(&copy) <= CALL_BYTES;
    let text = if fits { copy } else { "See structuredContent.".into() };
    let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
    result.structured_content = Some(reply);
    result
}
