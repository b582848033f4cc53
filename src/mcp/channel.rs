//! The MCP server that a child's CLI runs inside the sandbox. It only carries each call to the
//! child's supervisor.

use std::net::Shutdown;
use std::path::PathBuf;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::{ServerHandler, ServiceExt};
use serde_json::{Value, json};

use super::{Answer, Context, Paging};
use crate::request::{schema, validate};
use crate::team::wire::{AskArgs, Line, ReceiveArgs, Reply, SendArgs};

#[derive(Clone)]
pub struct Channel {
    pub socket: PathBuf,
    pub has_team: bool,
}

impl Channel {
    pub async fn serve_stdio(self) -> anyhow::Result<()> {
        self.serve(rmcp::transport::io::stdio_pipes()).await?.waiting().await?;
        Ok(())
    }

    fn tools(&self) -> Vec<Tool> {
        let mut tools = vec![Tool::new(
            "ask_parent",
            "Ask the agent that started you, and wait for its answer. Only for a decision that \
             you cannot make yourself.",
            schema::input::<AskArgs>(),
        )];
        if self.has_team {
            tools.push(Tool::new(
                "send_message",
                "Send a message to one peer of your team, or to all. Lists the peers.",
                schema::input::<SendArgs>(),
            ));
            tools.push(Tool::new(
                "receive_messages",
                "Get your peers' new messages in order, waiting until there is one. Lists the peers.",
                schema::input::<ReceiveArgs>(),
            ));
        }
        tools
    }

    async fn carry(&self, call: CallToolRequestParams, context: Context) -> anyhow::Result<Reply> {
        let Some(tool) = self.tools().into_iter().find(|tool| tool.name == call.name) else {
            return Ok(Err(format!("no tool is called {:?}", call.name)));
        };
        let arguments = validate::check(&tool.input_schema, call.arguments.unwrap_or_default())
            .map_err(|refusal| anyhow::anyhow!(validate::explain(&refusal, Value::Null)))?;
        let request = serde_json::from_value(json!({ "name": call.name, "arguments": arguments }))?;
        let line = Line::open(&self.socket, &request)?;
        let handle = line.0.try_clone()?;
        tokio::select! {
            reply = tokio::task::spawn_blocking(move || line.reply()) => reply?,
            () = context.ct.cancelled() => {
                // Otherwise a message would be delivered to a call that nobody reads.
                handle.shutdown(Shutdown::Both)?;
                Ok(Err("cancelled".into()))
            }
        }
    }
}

impl ServerHandler for Channel {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("offshoot-channel", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(&self, _: Paging, _: Context) -> Answer<ListToolsResult> {
        Ok(ListToolsResult::with_all_items(self.tools()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Answer<CallToolResponse> {
        let reply = self.carry(request, context).await.unwrap_or_else(|it| Err(format!("{it:#}")));
        Ok(CallToolResponse::Complete(match reply {
            Ok(reply) => CallToolResult::success(vec![ContentBlock::text(reply.to_string())]),
            Err(refusal) => CallToolResult::error(vec![ContentBlock::text(refusal)]),
        }))
    }
}
