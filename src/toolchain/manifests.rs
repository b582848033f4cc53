//! Whether two versions of a manifest need the same things installed.

use serde_json::Value;

use super::matches_any;

/// `name` is the file's. An edit of a script or of a linter's settings changes nothing.
pub fn need_the_same(name: &str, one: &[u8], other: &[u8]) -> bool {
    let rows = super::all().filter(|it| it.is_manifest(name));
    let keys: Vec<_> = rows.flat_map(|it| it.dependency_keys.iter().cloned()).collect();
    let needs = |bytes: &[u8]| {
        let parsed: Value = match name.rsplit('.').next()? {
            "json" => serde_json::from_slice(bytes).ok()?,
            "toml" => toml::from_slice(bytes).ok()?,
            _ => return None,
        };
        Some(picked(&parsed, &keys, ""))
    };
    one == other || !keys.is_empty() && needs(one).is_some_and(|it| Some(it) == needs(other))
}

/// The values under `keys`, each by its whole path.
fn picked(value: &Value, keys: &[String], path: &str) -> serde_json::Map<String, Value> {
    let fields = value.as_object().into_iter().flatten();
    let pick = |(key, inner): (&String, &Value)| {
        let path = format!("{path}/{key}");
        if matches_any(keys, key) {
            [(path, inner.clone())].into_iter().collect()
        } else {
            picked(inner, keys, &path)
        }
    };
    fields.flat_map(pick).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_edit_of_dependencies_needs_an_install() {
        for (name, one, other, expected) in [
            ("package.json", r#"{"scripts": {"a": "b"}}"#, r#"{"version": "2"}"#, true),
            ("package.json", "{}", r#"{"devDependencies": {"a": "1"}}"#, false),
            ("package.json", "{}", "{", false),
            ("pyproject.toml", "[tool.ruff]\na = 1", "[tool.ruff]\na = 2", true),
            ("pyproject.toml", "[project]\ndependencies = ['a']", "[project]", false),
            ("pyproject.toml", "[tool.poetry.group.dev.dependencies]\na = '1'", "", false),
            ("requirements.txt", "a", "b", false),
            ("package-lock.json", r#"{"a": 1}"#, r#"{"a": 2}"#, false),
        ] {
            assert_eq!(
                need_the_same(name, one.as_bytes(), other.as_bytes()),
                expected,
                "{one} {other}"
            );
        }
    }
}
