//! Checks arguments against a tool's schema, which no host does, and works out the call that
//! was meant.

use serde_json::{Map, Value, json};

use crate::refusal::Refusal;
use crate::text;

/// Names that other subagent tools use for the same thing.
const FOREIGN_NAMES: &[(&str, &str)] = &[
    ("fork_turns", "fork"),
    ("fork_context", "fork"),
    ("prompt", "task"),
    ("message", "task"),
    ("message", "text"),
    ("task_name", "name"),
    ("description", "name"),
    ("subagent_type", "role"),
    ("targets", "ids"),
    ("target", "id"),
    ("agent_id", "id"),
    ("agent_ids", "ids"),
];

/// Returns `arguments` without their `null`s, or a refusal that names every fault.
pub fn check(schema: &Map<String, Value>, arguments: Map<String, Value>) -> Result<Value, Refusal> {
    let mut faults = Vec::new();
    let repaired = repair_object(schema, arguments, "", &mut faults);
    if faults.is_empty() {
        return Ok(repaired);
    }
    faults.truncate(10);
    Err(Refusal::invalid(faults.join("; "), "Correct the call").set("", repaired))
}

/// The text of a refusal, followed by the caller's own call with the corrections made.
pub fn explain(refusal: &Refusal, mut call: Value) -> String {
    if refusal.corrections.is_empty() {
        return refusal.to_string();
    }
    for (field, value) in &refusal.corrections {
        let path = field.split('.').filter(|name| !name.is_empty());
        *path.fold(&mut call, |object, name| &mut object[name]) = value.clone();
    }
    format!("{refusal} Corrected call: {}", text::clip(&abridged(call).to_string(), 8000))
}

fn abridged(value: Value) -> Value {
    match value {
        Value::String(long) if long.len() > 300 => "<as before>".into(),
        Value::Array(items) => items.into_iter().map(abridged).collect(),
        Value::Object(fields) => {
            let present = fields.into_iter().filter(|(_, value)| !value.is_null());
            present.map(|(name, value)| (name, abridged(value))).collect()
        }
        other => other,
    }
}

fn repair_object(
    schema: &Map<String, Value>,
    given: Map<String, Value>,
    path: &str,
    faults: &mut Vec<String>,
) -> Value {
    let at = |name: &str| format!("{path}{}{name}", if path.is_empty() { "" } else { "." });
    let Some(known) = schema.get("properties").and_then(Value::as_object) else {
        let Some(each) = schema.get("additionalProperties") else { return given.into() };
        let entry =
            |(name, value): (String, _)| (name.clone(), repair(each, value, &at(&name), faults));
        return given.into_iter().map(entry).collect();
    };
    let given = given.into_iter().filter(|(_, value)| !value.is_null());
    let (mut fields, strays): (Map<_, _>, Map<_, _>) =
        given.partition(|(name, _)| known.contains_key(name));
    for (name, value) in strays {
        let unknown = format!("`{}` is not a field", at(&text::clip(&name, 60)));
        let holder = known.iter().find(|(_, inner)| inner["properties"].get(&name).is_some());
        let foreign = FOREIGN_NAMES.iter().find(|it| it.0 == name && known.contains_key(it.1));
        let meant = foreign.map(|it| it.1);
        if let Some((holder, _)) = holder {
            faults.push(format!("{unknown}: it belongs in `{holder}`"));
            if let Value::Object(inner) = fields.entry(holder).or_insert(json!({})) {
                inner.insert(name, value);
            }
        } else if let Some(meant) =
            meant.or_else(|| text::nearest(&name, known.keys().map(|it| &**it)))
        {
            faults.push(format!("{unknown}: use `{}`", at(meant)));
            fields.entry(meant).or_insert(value);
        } else {
            let names: Vec<_> = known.keys().map(String::as_str).collect();
            faults.push(format!("{unknown} (the fields are {})", names.join(", ")));
        }
    }
    for (name, value) in &mut fields {
        *value = repair(&known[name], value.take(), &at(name), faults);
    }
    let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    for name in required.filter_map(Value::as_str) {
        if !fields.contains_key(name) {
            faults.push(format!("`{}` is required ({})", at(name), expected(&known[name])));
            fields.insert(name.into(), example(&known[name], name));
        }
    }
    fields.into()
}

fn repair(schema: &Value, value: Value, path: &str, faults: &mut Vec<String>) -> Value {
    let bound = |keyword: &str| schema[keyword].as_f64();
    let within = |size: f64, least, most| {
        bound(least).is_none_or(|it| size >= it) && bound(most).is_none_or(|it| size <= it)
    };
    let value = match (schema["type"].as_str().unwrap_or_default(), value, schema.as_object()) {
        ("object", Value::Object(fields), Some(schema)) => {
            return repair_object(schema, fields, path, faults);
        }
        ("array", Value::Array(items), _) if within(items.len() as f64, "minItems", "maxItems") => {
            let each = |(n, item)| repair(&schema["items"], item, &format!("{path}[{n}]"), faults);
            return items.into_iter().enumerate().map(each).collect();
        }
        (_, value, _) => value,
    };
    match (schema["type"].as_str().unwrap_or_default(), value.as_f64()) {
        ("boolean", _) if value.is_boolean() => return value,
        ("number", Some(number)) if within(number, "minimum", "maximum") => return value,
        ("integer", Some(number))
            if within(number, "minimum", "maximum") && number.fract() == 0.0 =>
        {
            // The narrowest integer field holds 32 bits, and no limit means more beyond that.
            return (number as u32).into();
        }
        ("string", _) => {
            let listed = schema["enum"].as_array().is_none_or(|values| values.contains(&value));
            let fits = |it: &str| within(it.chars().count() as f64, "minLength", "maxLength");
            if listed && value.as_str().is_some_and(fits) {
                return value;
            }
        }
        _ => {}
    }
    let shown = text::clip(&value.to_string(), 60);
    faults.push(format!("`{path}` must be {}, not {shown}", expected(schema)));
    guess(schema, value, path)
}

/// The likeliest valid value in place of an invalid one.
fn guess(schema: &Value, value: Value, path: &str) -> Value {
    let name = path.rsplit('.').next().unwrap_or(path);
    let word = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    if let Some(values) = schema["enum"].as_array() {
        let meant = match (name, word.as_str()) {
            ("fork", "none" | "false") => Some("fresh"),
            ("fork", "all" | "true") => Some("full"),
            ("fork", count) if count.parse::<u32>().is_ok() => Some("partial"),
            _ => text::nearest(&word, values.iter().filter_map(Value::as_str)),
        };
        return meant.map_or_else(|| example(schema, name), Value::from);
    }
    // Models often send a value as JSON text, or one item in place of a list.
    let candidates = [serde_json::from_str(&word).unwrap_or_default(), json!([value]), json!(word)];
    let kind = schema["type"].as_str().unwrap_or_default();
    let suits = |candidate: &Value| match candidate {
        Value::Array(items) => kind == "array" && !items.is_empty() && !items[0].is_array(),
        Value::Object(_) => kind == "object",
        Value::Number(_) => matches!(kind, "number" | "integer") && value.is_string(),
        Value::Bool(_) => kind == "boolean",
        Value::String(_) => kind == "string" && value.is_number(),
        Value::Null => false,
    };
    candidates.into_iter().find(suits).unwrap_or_else(|| example(schema, name))
}

fn expected(schema: &Value) -> String {
    if let Some(values) = schema["enum"].as_array() {
        let values: Vec<_> = values.iter().map(Value::to_string).collect();
        return format!("one of {}", values.join(", "));
    }
    let limit = |keyword: &str, form: &str| {
        schema.get(keyword).map(|it| form.replace("{}", &it.to_string())).unwrap_or_default()
    };
    match schema["type"].as_str().unwrap_or_default() {
        "array" => {
            format!("a list{}{}", limit("minItems", " of {}"), limit("maxItems", " to {} items"))
        }
        "object" => "an object".into(),
        "integer" if schema.get("maximum").is_some() => {
            format!("a whole number{}{}", limit("minimum", " of {}"), limit("maximum", " to {}"))
        }
        "integer" => format!("a whole number{}", limit("minimum", " of {} or more")),
        "number" => format!("a number{}", limit("minimum", " of {} or more")),
        "boolean" => "true or false".into(),
        _ => format!("a string{}", limit("maxLength", " of at most {} characters")),
    }
}

fn example(schema: &Value, name: &str) -> Value {
    match (schema["type"].as_str().unwrap_or_default(), name) {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        (_, "files") => json!(["**"]),
        ("object", _) => {
            let required = schema["required"].as_array().into_iter().flatten();
            let field = |name: &str| (name.to_owned(), example(&schema["properties"][name], name));
            required.filter_map(Value::as_str).map(field).collect()
        }
        ("array", _) => json!([example(&schema["items"], name.trim_end_matches('s'))]),
        ("integer" | "number", _) => schema.get("maximum").cloned().unwrap_or(json!(60)),
        ("boolean", _) => json!(true),
        _ => json!(format!("<{name}>")),
    }
}
