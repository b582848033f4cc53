//! Output of any length, of which the head and the tail are kept.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use crate::os::files;

/// A log is its first segment and its last three: 64 MB at most.
const SEGMENT_BYTES: u64 = 15_000_000;
const TAIL_SEGMENTS: u64 = 3;

/// A directory of numbered segments.
pub struct Log(pub PathBuf);

pub struct LogWriter {
    directory: PathBuf,
    file: File,
    number: u64,
    size: u64,
}

impl Log {
    fn numbers(&self) -> Vec<u64> {
        let number = |path: PathBuf| path.file_name()?.to_str()?.parse().ok();
        let mut numbers: Vec<u64> = files::children(&self.0).filter_map(number).collect();
        numbers.sort_unstable();
        numbers
    }

    /// The segments in order, with `None` where the middle was dropped.
    pub fn segments(&self) -> Vec<Option<PathBuf>> {
        let (mut segments, mut expected) = (Vec::new(), 0);
        for number in self.numbers() {
            if number != expected {
                segments.push(None);
            }
            segments.push(Some(self.0.join(number.to_string())));
            expected = number + 1;
        }
        segments
    }

    pub fn is_empty(&self) -> bool {
        files::children(&self.0).all(|segment| segment.metadata().is_ok_and(|it| it.len() == 0))
    }

    pub fn append(&self) -> io::Result<LogWriter> {
        fs::create_dir_all(&self.0)?;
        LogWriter::open(self.0.clone(), self.numbers().pop().unwrap_or(0))
    }

    pub fn restart(&self) -> io::Result<LogWriter> {
        files::remove_tree(&self.0)?;
        self.append()
    }
}

impl LogWriter {
    fn open(directory: PathBuf, number: u64) -> io::Result<Self> {
        let path = directory.join(number.to_string());
        let file = File::options().append(true).create(true).open(path)?;
        Ok(Self { size: file.metadata()?.len(), directory, file, number })
    }

    /// Adds `piece` whole to one segment, so that a record is never half dropped.
    pub fn add(&mut self, piece: &[u8]) -> io::Result<()> {
        if self.size > 0 && self.size + piece.len() as u64 > SEGMENT_BYTES {
            if self.number >= TAIL_SEGMENTS {
                let oldest = self.number + 1 - TAIL_SEGMENTS;
                files::if_present(fs::remove_file(self.directory.join(oldest.to_string())))?;
            }
            *self = Self::open(self.directory.clone(), self.number + 1)?;
        }
        self.size += piece.len() as u64;
        self.file.write_all(piece)
    }
}
