//! The MCP edge: parse a call, hand it to the core, render the reply.

pub mod http;
mod sse;
pub mod tools;

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
    ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;

use crate::agents::{Agents, Call};
use crate::host::{self, Caller};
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
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::builder().enable_tools().build();
        capabilities.experimental =
            Some(host::codex::CAPABILITIES.map(|name| (name.into(), Default::default())).into());
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("offshoot", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(
            tools::ALL.iter().map(tools::Tool::definition).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = tools::ALL.iter().find(|tool| tool.name == request.name) else {
            return Err(ErrorData::invalid_params(
                format!("no tool is called {:?}", text::clip(&request.name, 100)),
                None,
            ));
        };
        let (agents, runtime) = (self.0.clone(), tokio::runtime::Handle::current());
        let answer = tokio::task::spawn_blocking(move || {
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
            tool.answer(&agents, request.arguments.unwrap_or_default(), &call)
        });
        let answer =
            answer.await.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(CallToolResponse::Complete(match answer {
            Ok(reply) => success(reply),
            Err(refusal) => CallToolResult::error(vec![ContentBlock::text(refusal)]),
        }))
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
