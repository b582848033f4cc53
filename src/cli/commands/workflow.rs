//! `offshoot workflow`.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::agents::Call;
use crate::cli::exit::Exit;
use crate::cli::inputs;
use crate::cli::session::{Session, arguments};

#[derive(clap::Args)]
pub struct WorkflowArgs {
    /// A JSON file with the arguments of run_workflow, or - for standard input
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: String,

    /// Print its id and leave it running
    #[arg(short, long)]
    detach: bool,
}

pub fn run(WorkflowArgs { file, detach }: WorkflowArgs, session: &Session) -> Result<Exit> {
    let text = match file.as_str() {
        "-" => inputs::text_or_input(file.clone())?,
        path => inputs::read_file(path.as_ref())?,
    };
    let fields: Value =
        serde_json::from_str(&text).with_context(|| format!("{file} is not JSON"))?;
    ensure!(fields.is_object(), "{file} does not hold a JSON object");
    let (agents, request) = (session.starter()?, arguments(fields)?);
    super::run::start(session, &agents, detach, || agents.run_workflow(&request, &Call::direct()))
}
