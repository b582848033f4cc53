//! A settings file that can be changed with its comments and layout kept.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::json::Json;
use super::toml::Toml;
use crate::os::files;
use crate::settings::broken;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Keys lead from the root. Callers have checked that what lies on the way is a table.
pub trait Document {
    fn value(&self) -> Value;
    /// Sets a value, and makes the tables above it.
    fn set(&mut self, keys: &[&str], value: &Value);
    fn remove(&mut self, keys: &[&str]);
    /// Adds to a list that exists.
    fn push(&mut self, keys: &[&str], item: &str);
    fn pull(&mut self, keys: &[&str], item: &str);
    fn text(&self) -> String;
}

/// A file's text. Anything but UTF-8 is refused, since no host reads it and a rewrite would damage it.
pub fn read(file: &Path) -> Result<Option<String>> {
    Ok(files::if_present(std::fs::read_to_string(file)).map_err(|error| broken(file, error))?)
}

pub fn parse(file: &Path, text: &str) -> Result<Box<dyn Document>> {
    let text = text.trim_start_matches(BYTE_ORDER_MARK);
    Ok(match file.extension().is_some_and(|it| it == "toml") {
        true => Box::new(Toml::parse(text).map_err(|error| broken(file, error))?),
        false => Box::new(Json::parse(text).map_err(|error| broken(file, error))?),
    })
}

/// A file's settings; none if it is missing.
pub fn value(file: &Path) -> Result<Value> {
    Ok(parse(file, &read(file)?.unwrap_or_default())?.value())
}

/// Sets values in a file, which need not exist. With none, it is left as it is.
pub fn set_all<'a>(file: &Path, values: impl Iterator<Item = ([&'a str; 2], Value)>) -> Result<()> {
    let original = read(file)?.unwrap_or_default();
    let mut document = parse(file, &original)?;
    values.for_each(|(keys, value)| document.set(&keys, &value));
    let text = styled_like(&original, &document.text());
    if text != original {
        // A clone may hold a link to any file of the user's.
        if let Some(link) = file.ancestors().take(2).find(|it| it.is_symlink()) {
            anyhow::bail!(broken(link, "it is a link, and is not written through"));
        }
        std::fs::create_dir_all(file.parent().unwrap_or(file))?;
        std::fs::write(file, text)?;
    }
    Ok(())
}

/// `text` with the byte-order mark that `original` has, and with its line ends unless they are mixed.
pub fn styled_like(original: &str, text: &str) -> String {
    let mark = if original.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
    let count = |end: &str| original.matches(end).count();
    match count("\r\n") > 0 && count("\r\n") == count("\n") {
        true => format!("{mark}{}", text.replace("\r\n", "\n").replace('\n', "\r\n")),
        false => format!("{mark}{text}"),
    }
}
