//! Editing TOML in place.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use toml_edit::{Array, DocumentMut, Item, Table, TableLike};

use super::document::Document;

pub struct Toml(DocumentMut);

impl Toml {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self(text.parse()?))
    }

    /// The table that holds the last key, and that key.
    fn holder<'a>(&mut self, keys: &[&'a str]) -> (&mut dyn TableLike, &'a str) {
        let (last, above) = keys.split_last().expect("a setting has a name");
        let mut item = self.0.as_item_mut();
        for key in above {
            if item.get(key).is_none() {
                let mut table = Table::new();
                table.set_implicit(true);
                item[key] = match item.is_table() {
                    true => Item::Table(table),
                    false => toml_edit::value(table.into_inline_table()),
                };
            }
            item = &mut item[key];
        }
        (item.as_table_like_mut().expect("only tables lie on the way"), last)
    }

    fn list(&mut self, keys: &[&str]) -> &mut Array {
        let (holder, key) = self.holder(keys);
        holder.get_mut(key).and_then(Item::as_array_mut).expect("the list exists")
    }
}

impl Document for Toml {
    fn value(&self) -> Value {
        ::toml::from_str(&self.text()).unwrap_or_default()
    }

    fn set(&mut self, keys: &[&str], value: &Value) {
        let new = value.serialize(toml_edit::ser::ValueSerializer::new());
        let mut new = new.expect("Offshoot's own settings hold no null");
        let (holder, key) = self.holder(keys);
        match holder.get_mut(key).and_then(Item::as_value_mut) {
            Some(old) => {
                *new.decor_mut() = old.decor().clone();
                *old = new;
            }
            None => drop(holder.insert(key, Item::Value(new))),
        }
    }

    fn remove(&mut self, keys: &[&str]) {
        let (holder, key) = self.holder(keys);
        let above = holder.key(key).and_then(|it| it.leaf_decor().prefix().cloned());
        let above = match holder.remove(key) {
            Some(Item::Table(table)) => table.decor().prefix().cloned(),
            _ => above,
        };
        // The comments above an entry go with it, though they may be about what came before.
        if let Some(comments) =
            above.as_ref().and_then(|it| it.as_str()).filter(|it| it.contains('#'))
        {
            let trailing = self.0.trailing().as_str().unwrap_or_default().to_owned();
            self.0.set_trailing(format!("{comments}{trailing}"));
        }
    }

    fn push(&mut self, keys: &[&str], item: &str) {
        let list = self.list(keys);
        list.push(item);
        // A long list gets five to a line.
        if list.len() > 5 && list.len() % 5 == 1 {
            list.iter_mut().last().into_iter().for_each(|it| it.decor_mut().set_prefix("\n  "));
        }
    }

    fn pull(&mut self, keys: &[&str], item: &str) {
        self.list(keys).retain(|it| it.as_str() != Some(item));
    }

    fn text(&self) -> String {
        self.0.to_string()
    }
}
