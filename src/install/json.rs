//! Editing JSON in place.

use anyhow::{Result, anyhow, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObjectProp, CstRootNode};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::document::Document;

pub struct Json(CstRootNode);

impl Json {
    pub fn parse(text: &str) -> Result<Self> {
        // Claude Code silently ignores a whole file for one comment or trailing comma, so an edit
        // to such a file would only seem to work.
        if !text.trim().is_empty() {
            serde_json::from_str::<IgnoredAny>(text).map_err(|error| {
                anyhow!("it is not plain JSON, so Claude Code ignores it: {error}")
            })?;
        }
        let root = CstRootNode::parse(text, &ParseOptions::default())?;
        ensure!(root.object_value_or_create().is_some(), "it is not a JSON object");
        Ok(Self(root))
    }

    /// The property at `keys`. One that is missing is added, as `null`.
    fn property(&self, keys: &[&str]) -> CstObjectProp {
        let (key, above) = keys.split_last().expect("a setting has a name");
        let holder = match above {
            [] => self.0.object_value_or_set(),
            _ => self.property(above).object_value_or_set(),
        };
        let is_named = |it: &CstObjectProp| {
            it.name().is_some_and(|name| name.decoded_value().is_ok_and(|name| name == *key))
        };
        // Of a repeated key, readers take the last.
        let found = holder.properties().into_iter().rfind(is_named);
        found.unwrap_or_else(|| holder.append(key, CstInputValue::Null))
    }
}

impl Document for Json {
    fn value(&self) -> Value {
        self.0.to_serde_value().unwrap_or_default()
    }

    fn set(&mut self, keys: &[&str], value: &Value) {
        self.property(keys).set_value(input(value));
    }

    fn remove(&mut self, keys: &[&str]) {
        self.property(keys).remove();
    }

    fn push(&mut self, keys: &[&str], item: &str) {
        let list = self.property(keys).array_value_or_set();
        if list.elements().is_empty() {
            list.ensure_multiline();
        }
        list.append(item.into());
    }

    fn pull(&mut self, keys: &[&str], item: &str) {
        let elements = self.property(keys).array_value_or_set().elements().into_iter();
        elements
            .filter(|it| it.to_serde_value().is_some_and(|it| it == item))
            .for_each(|it| it.remove());
    }

    fn text(&self) -> String {
        self.0.to_string()
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, it)| (key.clone(), input(it))).collect())
        }
    }
}
