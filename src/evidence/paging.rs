//! Reading long text a page at a time. A cursor is a byte offset.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;

use bstr::ByteSlice;

use crate::os::files;
use crate::request::replies::REPLY_BYTES;
use crate::store::{AgentFiles, Log};
use crate::text;

const PAGE_BYTES: usize = REPLY_BYTES - 200;
const MATCH_CONTEXT_BYTES: usize = 150;
const GAP: &str = "\n{\"type\":\"notice\",\"text\":\"the middle was dropped: 64 MB are kept\"}\n";

enum Segment {
    Text(String),
    /// A missing file is an empty one.
    File(PathBuf),
}

/// Text made of files and remarks, end to end.
#[derive(Default)]
pub struct Source(Vec<Segment>);

impl From<&Log> for Source {
    fn from(log: &Log) -> Self {
        Self::default().log(log)
    }
}

impl Source {
    /// A child's result, or its summary if it has none.
    pub fn claim(agent: &AgentFiles) -> Self {
        Self::default().file(if agent.result().exists() { agent.result() } else { agent.summary() })
    }

    pub fn text(mut self, text: impl Into<String>) -> Self {
        self.0.push(Segment::Text(text.into()));
        self
    }

    pub fn file(mut self, path: PathBuf) -> Self {
        self.0.push(Segment::File(path));
        self
    }

    pub fn log(self, log: &Log) -> Self {
        log.segments().into_iter().fold(self, |source, segment| match segment {
            Some(path) => source.file(path),
            None => source.text(GAP),
        })
    }

    pub fn reader(&self, mut skip: u64) -> io::Result<Box<dyn Read + '_>> {
        let mut reader: Box<dyn Read> = Box::new(io::empty());
        for segment in &self.0 {
            let mut skipped = |length: u64| {
                let skipped = skip.min(length);
                skip -= skipped;
                skipped
            };
            reader = match segment {
                Segment::Text(text) => {
                    Box::new(reader.chain(&text.as_bytes()[skipped(text.len() as u64) as usize..]))
                }
                Segment::File(path) => {
                    let Some(mut file) = files::if_present(File::open(path))? else { continue };
                    file.seek(SeekFrom::Start(skipped(file.metadata()?.len())))?;
                    Box::new(reader.chain(file))
                }
            };
        }
        Ok(reader)
    }

    pub fn read_all(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader(0)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The page at `offset`, and the offset of the next one.
    pub fn page(&self, offset: u64) -> io::Result<(String, Option<u64>)> {
        let mut bytes = Vec::new();
        self.reader(offset)?.take(PAGE_BYTES as u64 + 4).read_to_end(&mut bytes)?;
        let (mut end, mut line_end, mut size) = (0, 0, 0);
        for (_, next, character) in bytes.char_indices() {
            size += match character {
                '"' | '\\' | '\n' | '\r' | '\t' => 2,
                '\0'..'\x20' => 6,
                other => other.len_utf8(),
            };
            if size > PAGE_BYTES {
                let end = if line_end > end / 2 { line_end } else { end };
                return Ok((bytes[..end].to_str_lossy().into_owned(), Some(offset + end as u64)));
            }
            end = next;
            line_end = if character == '\n' { next } else { line_end };
        }
        Ok((bytes.to_str_lossy().into_owned(), None))
    }

    /// The lines from `offset` on that hold `needle`, in any ASCII case, each after a cursor
    /// that reads from there.
    pub fn search(&self, needle: &str, mut offset: u64) -> anyhow::Result<(String, Option<u64>)> {
        // A transcript holds text as JSON strings.
        let escaped = serde_json::json!(needle).to_string();
        let forms = [needle, &escaped[1..escaped.len() - 1]];
        let finder =
            aho_corasick::AhoCorasick::builder().ascii_case_insensitive(true).build(forms)?;
        let (mut found, mut size, mut file) = (String::new(), 0, String::new());
        for line in BufReader::new(self.reader(offset)?).split(b'\n') {
            let line = line?;
            if line.starts_with(b"diff --git ") {
                file = text::clip(&line.to_str_lossy(), 300) + "\n";
            }
            let mut shown_until = 0;
            for hit in finder.find_iter(&line) {
                if hit.end() <= shown_until {
                    continue;
                }
                let start = hit
                    .start()
                    .saturating_sub(MATCH_CONTEXT_BYTES)
                    .max(shown_until.min(hit.start()));
                shown_until = line.len().min(hit.end() + MATCH_CONTEXT_BYTES);
                let cursor = offset + start as u64;
                let entry = format!(
                    "{}{cursor}: {}\n",
                    std::mem::take(&mut file),
                    line[start..shown_until].as_bstr()
                );
                size += text::json_size(&entry);
                if size > PAGE_BYTES {
                    return Ok((found, Some(cursor)));
                }
                found += &entry;
            }
            offset += line.len() as u64 + 1;
        }
        Ok((found, None))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(16))]
        #[test]
        fn pages_fit_and_add_up_to_the_whole(pieces in prop::collection::vec(("(?s).{1,40}", 1usize..2000), 1..5)) {
            let texts: Vec<_> = pieces.iter().map(|(text, times)| text.repeat(*times)).collect();
            let source = texts.iter().fold(Source::default(), |source, text| source.text(text));
            let (mut joined, mut cursor) = (String::new(), Some(0));
            while let Some(offset) = cursor {
                let page = source.page(offset).unwrap();
                prop_assert!(text::json_size(&page.0) <= REPLY_BYTES);
                (joined, cursor) = (joined + &page.0, page.1);
            }
            prop_assert_eq!(joined, texts.concat());
        }
    }
}
