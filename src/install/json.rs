//! Editing JSON in place.

use anyhow::{Result, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

use super::document::Document;

pub struct Json(CstRootNode);

impl Json {
    pub fn parse(text: &str) -> Result<Self> {
        // Comments and trailing commas are kept. Other slips would stop the host reading the file.
        let options = ParseOptions {
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            ..ParseOptions::default()
        };
        let root = CstRootNode::parse(text, &options)?;
        ensure!(root.object_value_or_create().is_some(), "it is not a JSON object");
        Ok(Self(root))
    }

    /// The object that holds the last key, and that key.
    fn holder<'a>(&self, keys: &[&'a str]) -> (CstObject, &'a str) {
        let (last, above) = keys.split_last().expect("a setting has a name");
        let root = self.0.object_value_or_set();
        (above.iter().fold(root, |object, key| object.object_value_or_set(key)), last)
    }

    fn list(&self, keys: &[&str]) -> CstArray {
        let (holder, key) = self.holder(keys);
        holder.array_value_or_set(key)
    }
}

impl Document for Json {
    fn value(&self) -> Value {
        self.0.to_serde_value().unwrap_or_default()
    }

    fn set(&mut self, keys: &[&str], value: &Value) {
        let (holder, key) = self.holder(keys);
        match holder.get(key) {
            Some(property) => property.set_value(input(value)),
            None => drop(holder.append(key, input(value))),
        }
    }

    fn remove(&mut self, keys: &[&str]) {
        let (holder, key) = self.holder(keys);
        holder.get(key).into_iter().for_each(|property| property.remove());
    }

    fn push(&mut self, keys: &[&str], item: &str) {
        let list = self.list(keys);
        if list.elements().is_empty() {
            list.ensure_multiline();
        }
        list.append(item.into());
    }

    fn pull(&mut self, keys: &[&str], item: &str) {
        let elements = self.list(keys).elements().into_iter();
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
