//! The one place that talks to git.

mod checkout;
mod command;
mod contents;
mod diff;
mod history;
mod index;
mod merge;
mod objects;
mod pack;
mod private;
mod replica;
mod repository;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use arrayvec::{ArrayString, ArrayVec};
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

pub use checkout::Links;
pub use contents::{Annex, Contents, submodule_of};
pub use diff::Difference;
pub use history::Refs;
pub use index::{Index, Tracked, TrackedFile};
pub use merge::Merged;
pub use private::{Conversion, PrivateFile, create_private_repository};
pub use replica::{History, create_replica};
pub use repository::Repository;

/// An object's name, in hexadecimal. It is held inline, since a listing has one for every file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Oid(ArrayString<64>);

impl Oid {
    fn parse(hex: &[u8]) -> Result<Self> {
        let hex = hex.trim();
        let is_name =
            |text: &&str| text.len() >= 40 && text.bytes().all(|it| it.is_ascii_hexdigit());
        let name = hex.to_str().ok().filter(is_name).and_then(|it| ArrayString::from(it).ok());
        name.map(Self)
            .with_context(|| format!("git gave {:?} in place of an object name", hex.as_bstr()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Executable,
    Symlink,
    Submodule,
}

impl Kind {
    /// `None` for a directory, and for what git cannot record, such as a socket.
    pub fn on_disk(file: &Metadata) -> Option<Self> {
        match (file.is_symlink(), file.is_file(), file.mode() & 0o100) {
            (true, ..) => Some(Self::Symlink),
            (_, true, 0) => Some(Self::File),
            (_, true, _) => Some(Self::Executable),
            _ => None,
        }
    }

    fn from_mode(mode: &[u8]) -> Option<Self> {
        match mode {
            b"000000" => None,
            b"100755" => Some(Self::Executable),
            b"120000" => Some(Self::Symlink),
            b"160000" => Some(Self::Submodule),
            _ => Some(Self::File),
        }
    }

    fn mode(self) -> &'static str {
        match self {
            Self::File => "100644",
            Self::Executable => "100755",
            Self::Symlink => "120000",
            Self::Submodule => "160000",
        }
    }
}

/// What a tree holds at one path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    pub id: Oid,
}

impl Entry {
    fn parse(mode: &[u8], id: &[u8]) -> Result<Option<Self>> {
        Kind::from_mode(mode).map(|kind| Ok(Self { kind, id: Oid::parse(id)? })).transpose()
    }
}

/// A whole tree, by path.
pub type Listing = BTreeMap<BString, Entry>;

/// Changes to a tree, by path. `None` deletes.
pub type Edits = BTreeMap<BString, Option<Entry>>;

/// The directories above `path`, outermost first.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr_iter(b'/', path).map(|slash| &path[..slash])
}

/// If `path` is a file called `name`, what stands before that name: nothing, or up to a slash.
pub fn directory_holding<'a>(path: &'a [u8], name: &str) -> Option<&'a [u8]> {
    path.strip_suffix(name.as_bytes()).filter(|rest| matches!(rest, [] | [.., b'/']))
}

/// The paths of `listing` that lie inside `directory`.
pub fn paths_under<'a, T>(
    listing: &'a BTreeMap<BString, T>,
    directory: &[u8],
) -> impl Iterator<Item = &'a BString> + use<'a, T> {
    // '0' is the byte after '/'.
    let bound = |last: &[u8]| BString::from([directory, last].concat());
    listing.range(bound(b"/")..bound(b"0")).map(|(path, _)| path)
}

/// The fields of output that git ended each with a NUL.
fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let ends = memchr::memchr_iter(0, output);
    ends.scan(0, |start, end| Some(&output[std::mem::replace(start, end + 1)..end]))
}

/// Splits `a b c<tab>path`, the shape of most of git's listings.
fn columns(record: &[u8]) -> (ArrayVec<&[u8], 4>, &[u8]) {
    let (head, path) = record.split_once_str("\t").unwrap_or((record, b""));
    (head.split(|byte| *byte == b' ').take(4).collect(), path)
}

fn nul_terminated<P: AsRef<[u8]>>(paths: impl IntoIterator<Item = P>) -> Vec<u8> {
    paths.into_iter().fold(Vec::new(), |mut input, path| {
        input.extend(path.as_ref());
        input.push(0);
        input
    })
}

/// A path in the C-style quotes that git's line-based inputs take.
fn quoted(path: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", path.iter().map(escape).collect::<String>())
}
