//! Checking that a review points at places that exist.

use anyhow::Result;
use bstr::ByteSlice;
use serde_json::Value;

use crate::context::manifest;
use crate::request::Plan;
use crate::store::{Record, Store};

const MAX_FINDINGS_CHECKED: usize = 500;

/// Sets `location_exists` on each finding, and returns the locations that do not. They are looked
/// for in the snapshot and in the results of the children under review.
pub fn mark(
    plan: &Plan,
    record: &Record,
    store: &Store,
    result: &mut Value,
) -> Result<Vec<String>> {
    let repository = &plan.repository;
    let mut listings = vec![repository.listing(&record.snapshot)?];
    for item in manifest::load(&store.home.agent(&record.id))? {
        let id = item.name.strip_prefix("agents/").and_then(|it| it.strip_suffix("/diff.patch"));
        for other in id.map(|id| store.find(id)).transpose()?.flatten().iter() {
            listings.push(repository.listing(other.result())?);
        }
    }
    let root = format!("{}/", repository.root.display());
    let exists = |location: &str| {
        let (path, line) = split(
            location.trim().trim_matches('`').trim_start_matches(&root).trim_start_matches("./"),
        );
        let entries = listings.iter().filter_map(|listing| listing.get(path.as_bytes()));
        let mut lengths = entries
            .filter_map(|entry| repository.blob(&entry.id).ok())
            .map(|it| it.lines().count());
        plan.shows_in_diff(path.as_bytes())
            && lengths.any(|length| line.is_none_or(|line| (1..=length).contains(&line)))
    };
    let mut unknown = Vec::new();
    let findings = result.get_mut("findings").and_then(Value::as_array_mut).into_iter().flatten();
    for (position, finding) in findings.filter_map(Value::as_object_mut).enumerate() {
        // Whatever the child put here is its claim, not an observation.
        finding.shift_remove("location_exists");
        let location = finding
            .get("location")
            .and_then(Value::as_str)
            .filter(|_| position < MAX_FINDINGS_CHECKED);
        if let Some((location, exists)) =
            location.map(|it| (crate::text::clip(it, 300), exists(it)))
        {
            finding.insert("location_exists".into(), exists.into());
            unknown.extend((!exists).then_some(location));
        }
    }
    Ok(unknown)
}

/// The path and first line of `path`, `path:12`, `path:12-20`, `path:12:5` or `path#L12`.
fn split(location: &str) -> (&str, Option<usize>) {
    let marks = location.match_indices(':').chain(location.match_indices("#L"));
    let numbered = marks.filter_map(|(at, mark)| {
        let digits = location[at + mark.len()..].split(|c: char| !c.is_ascii_digit()).next()?;
        Some((&location[..at], Some(digits.parse().ok()?)))
    });
    numbered.min_by_key(|(path, _)| path.len()).unwrap_or((location, None))
}
