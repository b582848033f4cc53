//! Cutting text to a size.

use serde::Serialize;

const CUT: &str = "[…cut]";

/// The start of `text` in at most `limit` bytes, marked if anything is missing.
pub fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}{CUT}", &text[..text.floor_char_boundary(limit.saturating_sub(CUT.len()))])
}

/// The end of `text` in at most `limit` bytes, marked if anything is missing.
pub fn tail(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let start = text.len() - limit.saturating_sub(CUT.len());
    format!("{CUT}{}", &text[text.ceil_char_boundary(start)..])
}

/// Both ends of `text` in about `limit` bytes.
pub fn abridge(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}\n{}", &text[..text.floor_char_boundary(limit / 2)], tail(text, limit / 2))
}

/// Like [`clip`], but counts bytes as they are once escaped for JSON.
pub fn clip_escaped(text: &str, limit: usize) -> String {
    let mut room = limit;
    loop {
        let clipped = clip(text, room);
        let size = json_size(&clipped);
        if size <= limit || room <= CUT.len() {
            return clipped;
        }
        room = (clipped.len() * limit / size).min(room - 1);
    }
}

pub fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// The name that a unit variant has on the wire.
pub fn label(variant: impl Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().to_owned()
}

/// A program's output as text, without the sequences that it sends to a terminal.
pub fn without_colours(output: &[u8]) -> String {
    anstream::adapter::strip_str(&String::from_utf8_lossy(output)).to_string()
}

/// A directory of the repository, as evidence names it.
pub fn directory(from_root: &std::path::Path) -> String {
    if from_root.as_os_str().is_empty() { ".".into() } else { from_root.display().to_string() }
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = clip(&word.to_lowercase(), 200);
    candidates
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&word, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Compiles one of Offshoot's own patterns. Without Unicode classes that is many times faster.
pub fn ascii_pattern(pattern: &str) -> regex::bytes::Regex {
    regex::bytes::RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid")
}

/// One JSON value, even as JavaScript writes it: a string that was cut within an emoji ends in
/// half a surrogate pair, which becomes U+FFFD.
pub fn parse_json(bytes: &[u8]) -> Option<serde_json::Value> {
    use regex::bytes::{Captures, Regex};
    serde_json::from_slice(bytes).ok().or_else(|| {
        static ESCAPE: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| {
            Regex::new(r"(?i-u)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)").expect("it is valid")
        });
        let mended = ESCAPE.replace_all(bytes, |escape: &Captures| {
            escape.get(1).map_or(&escape[0], |_| br"\ufffd").to_vec()
        });
        serde_json::from_slice(&mended).ok()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn cuts_keep_their_limit(text in "(?s).{0,200}", limit in 16usize..300) {
            prop_assert!(clip(&text, limit).len() <= limit);
            prop_assert!(tail(&text, limit).len() <= limit);
            prop_assert!(json_size(&clip_escaped(&text, limit)) <= limit);
        }
    }
}
