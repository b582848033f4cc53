//! Errors that a caller can act on. Any other error is reported as `internal`.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidArgument,
    InvalidSettings,
    NotARepository,
    UnknownAgent,
    KeyConflict,
    NotAllowed,
    WrongState,
    BackendMissing,
    LoggedOut,
    NoSandbox,
    NoTranscript,
    TooLarge,
    Unsupported,
    Internal,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: Code,
    pub problem: String,
    pub remedy: String,
    /// Changes that would make the call acceptable, by dotted field. `null` removes a field.
    pub corrections: Vec<(String, Value)>,
}

impl Refusal {
    pub fn new(code: Code, problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        // Problems quote the caller's own values, which may be of any length.
        let problem = text::clip(problem.into().trim_end().trim_end_matches('.'), 4000);
        Self { code, problem, remedy: remedy.into(), corrections: Vec::new() }
    }

    pub fn invalid(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, problem, remedy)
    }

    pub fn set(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.corrections.push((field.to_owned(), value.into()));
        self
    }

    pub fn unset(self, field: &str) -> Self {
        self.set(field, Value::Null)
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| {
            Self::new(Code::Internal, format!("{error:#}"), "Remove the cause and call again")
        })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}. {}.", text::label(self.code), self.problem, self.remedy)
    }
}

impl std::error::Error for Refusal {}
