//! Holding a child's result to its `output_schema`.

use anyhow::{Result, bail};
use serde_json::Value;

use crate::refusal::{Code, Refusal};
use crate::text;

const MAX_SCHEMA_BYTES: usize = 256 * 1024;
const MAX_SCHEMA_DEPTH: usize = 32;

pub fn check_schema(schema: &Value) -> Result<()> {
    if text::json_size(schema) > MAX_SCHEMA_BYTES || depth(schema) > MAX_SCHEMA_DEPTH {
        bail!(Refusal::new(
            Code::TooLarge,
            "`output_schema` is over 256 KB or 32 levels",
            "Simplify it"
        ));
    }
    if let Err(error) = jsonschema::validator_for(schema) {
        let problem =
            format!("`output_schema` cannot be used: {}", text::clip(&error.to_string(), 500));
        bail!(Refusal::invalid(problem, "Give a valid JSON Schema with no remote references"));
    }
    Ok(())
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// The result in a child's last message, or what is wrong with it.
pub fn extract(schema: &Value, message: &str) -> Result<Value, String> {
    let value = parse(message.trim().trim_start_matches('\u{feff}'))?;
    let validator = jsonschema::validator_for(schema).map_err(|error| error.to_string())?;
    let describe = |error: jsonschema::ValidationError| {
        format!("at `{}`: {}", error.instance_path(), text::abridge(&error.to_string(), 200))
    };
    let faults: Vec<_> = validator.iter_errors(&value).take(5).map(describe).collect();
    if faults.is_empty() { Ok(value) } else { Err(faults.join("; ")) }
}

/// Models often put their JSON in a code fence, or a sentence before it.
fn parse(message: &str) -> Result<Value, String> {
    serde_json::from_str(message).or_else(|error| {
        let fenced = || {
            let (start, end) = (message.find("```")?, message.rfind("\n```")?);
            Some(message.get(start..end)?.split_once('\n')?.1)
        };
        let trailing = || Some(&message[message.find("\n{").or_else(|| message.find("\n["))?..]);
        let mut candidates = fenced().into_iter().chain(trailing());
        candidates
            .find_map(|json| serde_json::from_str(json).ok())
            .ok_or_else(|| format!("it is not JSON ({error})"))
    })
}
