//! The useful part of a command's output: its first errors and its end.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use bstr::ByteSlice;

use crate::text;

const ERROR_BYTES: usize = 1600;
const TAIL_BYTES: usize = 1600;
const PASSING_BYTES: usize = 300;
const LINES_AFTER_ERROR: usize = 4;

static ERROR_MARKS: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let marks = "error:|error[|error TS|Error:|ERROR|FAIL|panicked at|Traceback|Exception:|not ok |assertion|✕|✗";
    AhoCorasick::new(marks.split('|')).ok()
});

#[derive(Default)]
pub struct Excerpt {
    /// Lines that look like errors, and those after them, each with its offset.
    errors: Vec<(usize, String)>,
    error_bytes: usize,
    lines_owed: usize,
    tail: Vec<u8>,
    total: usize,
}

impl Excerpt {
    pub fn add(&mut self, lines: &[u8]) {
        let mut offset = self.total;
        for line in lines.lines_with_terminator() {
            if self.error_bytes >= ERROR_BYTES {
                break;
            }
            if ERROR_MARKS.as_ref().is_some_and(|marks| marks.is_match(line)) {
                self.lines_owed = 1 + LINES_AFTER_ERROR;
            }
            if self.lines_owed > 0 {
                let shown =
                    text::clip(line[..line.len().min(400)].to_str_lossy().trim_end(), 300) + "\n";
                (self.lines_owed, self.error_bytes) =
                    (self.lines_owed - 1, self.error_bytes + shown.len());
                self.errors.push((offset, shown));
            }
            offset += line.len();
        }
        self.total += lines.len();
        self.tail.extend(&lines[lines.len().saturating_sub(TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }

    pub fn finish(self, passed: bool) -> String {
        let tail = self.tail.to_str_lossy();
        if passed {
            return text::tail(&tail, PASSING_BYTES);
        }
        let tail_start = self.total - self.tail.len();
        let earlier =
            self.errors.iter().filter(|(offset, _)| *offset < tail_start).map(|it| it.1.as_str());
        earlier.chain((tail_start > 0).then_some("[…cut]")).chain([&*tail]).collect()
    }
}
