//! Evidence as resources: what `list_agents` and `collect_evidence` give, by address.

use anyhow::{Result, bail};
use rmcp::model::{ReadResourceResult, Resource, ResourceContents, ResourceTemplate};
use serde_json::json;

use crate::agents::{Agents, Call};
use crate::refusal::{Code, Refusal};
use crate::request::arguments::ListArgs;

const ROOT: &str = "offshoot://agents";
const JSON: &str = "application/json";

/// Hosts ask for this as they start, so it is fixed and takes no work.
pub fn list() -> Vec<Resource> {
    let about = "This repository's children, newest first";
    vec![Resource::new(ROOT, "agents").with_description(about).with_mime_type(JSON)]
}

pub fn templates() -> Vec<ResourceTemplate> {
    vec![
        ResourceTemplate::new(format!("{ROOT}/{{id}}"), "evidence")
            .with_description("What was observed of a child, and what it claims")
            .with_mime_type(JSON),
        ResourceTemplate::new(format!("{ROOT}/{{id}}/{{part}}"), "evidence-part")
            .with_description(
                "diff, violations, result, checks, inputs, commands or transcript. \
                 A second content, if there is one, is the address of the next page",
            )
            .with_mime_type("text/plain"),
    ]
}

pub fn read(agents: &Agents, uri: &str, call: &Call) -> Result<ReadResourceResult> {
    let (address, cursor) = uri.split_once("?cursor=").map_or((uri, None), |it| (it.0, Some(it.1)));
    let unknown = || {
        let remedy = "See resources/templates/list";
        Refusal::new(Code::UnknownAgent, "no resource has that address", remedy)
    };
    let path: Vec<_> = address.strip_prefix(ROOT).ok_or_else(unknown)?.split('/').collect();
    let collect = |fields| agents.collect(&serde_json::from_value(fields).map_err(|_| unknown())?);
    let (text, kind, next) = match path[..] {
        [""] => {
            let args = ListArgs { cursor: cursor.map(Into::into), ..ListArgs::default() };
            let page = agents.list(&args, call)?;
            (serde_json::to_string(&page)?, JSON, page.next_cursor)
        }
        ["", id] => (serde_json::to_string(&collect(json!({ "id": id }))?)?, JSON, None),
        ["", id, part] => {
            let page = collect(json!({ "id": id, "part": part, "cursor": cursor }))?;
            (page.text.unwrap_or_default(), "text/plain", page.next_cursor)
        }
        _ => bail!(unknown()),
    };
    let mut contents = vec![ResourceContents::text(text, uri).with_mime_type(kind)];
    contents.extend(next.map(|cursor| {
        ResourceContents::text(format!("{address}?cursor={cursor}"), uri)
            .with_mime_type("text/uri-list")
    }));
    Ok(ReadResourceResult::new(contents))
}
