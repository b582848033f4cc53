//! The harmless part of a tool's settings. Mirrors and linkers are needed to build, but the same
//! files hold logins, so only the keys that the table lists are copied.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Place, credentials, matches_any};

#[derive(Deserialize)]
pub struct SettingsFile {
    #[serde(flatten)]
    pub place: Place,
    format: Format,
    /// The topmost keys to copy. `*` stands for anything.
    keep: Vec<String>,
    /// Keys to leave out at any depth, beside those that are named like credentials.
    #[serde(default)]
    drop: Vec<String>,
    /// Topmost keys to set, whether or not the user has the file. `{home}` is the sandbox's.
    #[serde(default)]
    add: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Toml,
    Yaml,
    Xml,
    /// A key and its value on each line, perhaps under `[section]` headings.
    Lines,
}

impl SettingsFile {
    /// The file for a sandbox whose home directory is `home`. Empty if there is nothing to say.
    pub fn harmless(&self, text: &str, home: &str) -> Result<String> {
        let added = self.add.iter().map(|(key, value)| (key, value.replace("{home}", home)));
        let table = |mut table: Map<String, Value>| {
            table.retain(|key, _| matches_any(&self.keep, key));
            table.values_mut().for_each(|value| self.clean(value));
            table.extend(added.clone().map(|(key, value)| (key.clone(), value.into())));
            Some(table).filter(|it| !it.is_empty())
        };
        let kept = match self.format {
            Format::Toml => {
                table(toml::from_str(text)?).map(|it| toml::to_string(&it)).transpose()?
            }
            // JSON is YAML too.
            Format::Yaml => table(serde_saphyr::from_str::<Option<_>>(text)?.unwrap_or_default())
                .map(|it| format!("{:#}\n", Value::Object(it))),
            Format::Xml if text.is_empty() => None,
            Format::Xml => Some(self.elements(text)?),
            Format::Lines => {
                let added = added.clone().map(|(key, value)| format!("{key}={value}\n"));
                Some(self.lines(text).chain(added).collect())
            }
        };
        Ok(credentials::without_logins(&kept.unwrap_or_default()).into_owned())
    }

    fn is_dropped(&self, key: &str) -> bool {
        credentials::is_named(key) || matches_any(&self.drop, key)
    }

    fn clean(&self, value: &mut Value) {
        match value {
            Value::Object(table) => {
                table.retain(|key, _| !self.is_dropped(key));
                table.values_mut().for_each(|value| self.clean(value));
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.clean(item)),
            _ => {}
        }
    }

    fn lines(&self, text: &str) -> impl Iterator<Item = String> {
        // Only a key that is kept brings its heading, which may itself name something private.
        let mut heading = None;
        text.lines().filter_map(move |line| {
            let words = line.trim();
            if words.starts_with('[') {
                heading = Some(format!("{words}\n"));
                return None;
            }
            let key = words.split(['=', ' ', '\t']).next()?.trim_end_matches(':');
            let is_harmless = !self.is_dropped(key)
                && !credentials::are_in(&credentials::without_logins(words))
                && !key.starts_with(['#', ';']);
            (matches_any(&self.keep, key) && is_harmless)
                .then(|| format!("{}{words}\n", heading.take().unwrap_or_default()))
        })
    }

    /// The document with every unwanted element cut out of its text.
    fn elements(&self, text: &str) -> Result<String> {
        let document = roxmltree::Document::parse(text)?;
        let root = document.root_element();
        let is_unwanted = |node: &roxmltree::Node| {
            let name = node.tag_name().name();
            let is_unlisted = node.parent() == Some(root) && !matches_any(&self.keep, name);
            node.is_comment() || node.is_element() && (is_unlisted || self.is_dropped(name))
        };
        let (mut kept, mut done) = (String::new(), root.range().start);
        for cut in root.descendants().filter(is_unwanted).map(|it| it.range()) {
            if cut.start >= done {
                kept += &text[done..cut.start];
                done = cut.end;
            }
        }
        Ok(kept + &text[done..root.range().end])
    }
}

#[cfg(test)]
mod tests {
    fn harmless(at: &str, text: &str) -> String {
        let mut files = crate::toolchain::all().flat_map(|it| &it.settings);
        files.find(|it| it.place.at == at).unwrap().harmless(text, "/h").unwrap()
    }

    #[test]
    fn mirrors_are_kept_and_logins_are_not() {
        for (at, text) in [
            (
                ".npmrc",
                "@a:registry=https://me:SECRET@mirror.test/\n//mirror.test/:_authToken=SECRET",
            ),
            (
                ".config/pip/pip.conf",
                "[global]\nindex-url = https://SECRET@mirror.test/\nproxy = SECRET",
            ),
            (
                ".yarnrc.yml",
                "npmAuthToken: SECRET\nnpmScopes:\n  a:\n    npmRegistryServer: https://mirror.test/\n    npmAuthToken: SECRET\n    npmAuthIdent: SECRET",
            ),
            (
                ".config/uv/uv.toml",
                "[[index]]\nurl = 'https://me:SECRET@mirror.test/'\n[pip]\nx = 'SECRET'",
            ),
            (
                ".config/mise/config.toml",
                "[env]\nA = 'SECRET'\n[settings]\ngithub_token = 'SECRET'\nurl = 'https://mirror.test/'",
            ),
            (
                ".m2/settings.xml",
                "<!-- SECRET --><settings><servers><server><password>SECRET</password></server></servers><mirrors><!-- SECRET --><mirror><url>https://mirror.test/</url></mirror></mirrors><profiles><profile><properties><a>SECRET</a></properties></profile></profiles></settings>",
            ),
            (
                ".gradle/gradle.properties",
                "signing=SECRET\norg.gradle.jvmargs=-Dhttp.proxyPassword=SECRET\norg.gradle.x=https://mirror.test/",
            ),
            (
                ".gitconfig",
                "[url \"https://SECRET@a.test\"]\ninsteadOf = x\n[user]\n\tname = https://mirror.test/\n[github]\ntoken = SECRET",
            ),
        ] {
            let kept = harmless(at, text);
            assert!(
                kept.contains("https://mirror.test/") && !kept.contains("SECRET"),
                "{at}: {kept}"
            );
        }
    }

    #[test]
    fn a_missing_file_gives_only_what_the_table_adds() {
        assert_eq!(harmless(".config/pnpm/rc", ""), "store-dir=/h/.local/share/pnpm/store\n");
        assert!(harmless(".config/pnpm/config.yaml", "").contains("storeDir"));
        for at in [".cargo/config.toml", ".m2/settings.xml", ".gitconfig"] {
            assert_eq!(harmless(at, ""), "");
        }
    }
}
