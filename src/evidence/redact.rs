//! Keeping the credentials that a child was given out of everything that is stored.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use aho_corasick::AhoCorasick;
use anyhow::Result;

use crate::os::files;

const MASK: &[u8] = b"[redacted]";

/// Anything shorter is a placeholder, such as a local model's key, and would match real text.
const SHORTEST_SECRET: usize = 8;

#[derive(Default)]
pub struct Redactor {
    secrets: Vec<String>,
    finder: Option<AhoCorasick>,
}

impl Redactor {
    pub fn new(secrets: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut secrets: Vec<_> =
            secrets.into_iter().filter(|it| it.len() >= SHORTEST_SECRET).collect();
        secrets.sort();
        secrets.dedup();
        // Much of what is stored is JSON, and output is cleaned a line at a time.
        let escaped = secrets
            .iter()
            .map(|it| serde_json::json!(it).to_string())
            .map(|it| it[1..it.len() - 1].to_owned());
        let lines = secrets
            .iter()
            .flat_map(|it| it.lines())
            .filter(|line| line.len() >= 32)
            .map(str::to_owned);
        let forms: Vec<_> = secrets.iter().cloned().chain(escaped).chain(lines).collect();
        let finder = (!forms.is_empty()).then(|| AhoCorasick::new(forms)).transpose()?;
        Ok(Self { secrets, finder })
    }

    pub fn load(file: &Path) -> Result<Self> {
        Self::new(files::load::<Vec<String>>(file)?.unwrap_or_default())
    }

    /// Adds secrets to those in `file`. A token that was replaced stays a secret.
    pub fn extend(file: &Path, more: impl IntoIterator<Item = String>) -> Result<Self> {
        let redactor = Self::new(Self::load(file)?.secrets.into_iter().chain(more))?;
        if redactor.finder.is_some() {
            files::save(file, &redactor.secrets)?;
        }
        Ok(redactor)
    }

    pub fn clean(&self, bytes: &[u8]) -> Vec<u8> {
        let Some(finder) = &self.finder else { return bytes.to_vec() };
        finder.replace_all_bytes(bytes, &vec![MASK; finder.patterns_len()])
    }

    pub fn clean_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.clean(text.as_bytes())).into_owned()
    }

    pub fn finds(&self, content: impl Read) -> io::Result<bool> {
        let Some(finder) = &self.finder else { return Ok(false) };
        Ok(finder.stream_find_iter(content).next().transpose()?.is_some())
    }

    /// Replaces the file `to` with a clean copy of `content`.
    pub fn clean_file(&self, mut content: impl Read, to: &Path) -> Result<()> {
        let file = tempfile::NamedTempFile::new_in(to.parent().unwrap_or(to))?;
        let mut out = BufWriter::new(file.as_file());
        match &self.finder {
            Some(finder) => {
                finder.try_stream_replace_all_with(content, &mut out, |_, _, out| {
                    out.write_all(MASK)
                })?
            }
            None => drop(io::copy(&mut content, &mut out)?),
        }
        out.into_inner().map_err(io::IntoInnerError::into_error)?;
        Ok(file.persist(to).map(drop)?)
    }
}
