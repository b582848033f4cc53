//! What a child can ask of its supervisor, and the call that it makes from inside the sandbox.
//! Doc comments on the arguments are what the child's model reads.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::os::socket;

/// Names the socket, for a script.
pub const SOCKET_VARIABLE: &str = "OFFSHOOT_CHANNEL";
/// No call takes longer.
pub const LONGEST_WAIT: Duration = Duration::from_secs(1800);

#[derive(Serialize, Deserialize)]
#[serde(tag = "name", content = "arguments")]
pub enum Request {
    #[serde(rename = "ask_parent")]
    Ask(AskArgs),
    #[serde(rename = "send_message")]
    Send(SendArgs),
    #[serde(rename = "receive_messages")]
    Receive(ReceiveArgs),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AskArgs {
    /// At most 1,000 bytes.
    pub question: String,
    /// Seconds to wait. Default 600.
    #[schemars(range(min = 1))]
    pub timeout: Option<u32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SendArgs {
    pub text: String,
    /// A peer's name or id. Default: all.
    pub to: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReceiveArgs {
    /// Seconds to wait. Default 600; 0 only looks.
    pub timeout: Option<u32>,
}

/// The reply, or the text of the refusal.
pub type Reply = Result<Value, String>;

/// One call, on its way. Dropping it withdraws the call.
pub struct Line(pub std::os::unix::net::UnixStream);

impl Line {
    pub fn open(socket: &Path, request: &Request) -> Result<Self> {
        let mut stream = socket::connect(socket).context("cannot reach this child's supervisor")?;
        stream.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
        Ok(Self(stream))
    }

    pub fn reply(&self) -> Result<Reply> {
        let mut line = String::new();
        BufReader::new(&self.0).read_line(&mut line)?;
        serde_json::from_str(&line).context("this child's supervisor gave no reply")
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }
}
