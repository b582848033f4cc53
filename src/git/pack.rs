//! A pack of one commit and its trees. Git would take longer to read them than this takes to make
//! them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;

use super::{Entry, Repository};

type File<'a> = (&'a [u8], &'a Entry);

pub(super) struct Written {
    pub commit: String,
    pub tag: Option<String>,
    /// The pack's path, without an extension.
    pub path: PathBuf,
}

/// Writes a commit of `files`, which are sorted by path, into `packs`, and a `tag` of it.
pub(super) fn write(
    parent: &Repository,
    files: &[File],
    tag: Option<&str>,
    packs: &Path,
) -> Result<Written> {
    let mut objects = Vec::new();
    let tree = hex::encode(add_tree(parent, files, 0, &mut objects)?);
    let who = format!("Offshoot <offshoot@localhost> {} +0000", crate::os::now());
    let commit = format!("tree {tree}\nauthor {who}\ncommitter {who}\n\nSnapshot\n");
    let commit = hex::encode(add(parent, Type::Commit, commit.into(), &mut objects));
    let tag = tag.map(|name| {
        let tag = format!("object {commit}\ntype commit\ntag {name}\ntagger {who}\n\n{name}\n");
        hex::encode(add(parent, Type::Tag, tag.into(), &mut objects))
    });
    objects.sort_by(|one, other| one.id.cmp(&other.id));
    objects.dedup_by(|one, other| one.id == other.id);

    let mut pack = [*b"PACK", 2u32.to_be_bytes(), (objects.len() as u32).to_be_bytes()].concat();
    // An index of version 1: how many ids start with each byte or a lower one, then the places.
    let counts = (0..=255).map(|byte| objects.partition_point(|it| it.id[0] <= byte) as u32);
    let mut index: Vec<u8> = counts.flat_map(u32::to_be_bytes).collect();
    for object in &objects {
        index.extend((pack.len() as u32).to_be_bytes());
        index.extend(&object.id);
        append(&mut pack, object);
    }
    let checksum = parent.hash(&pack);
    pack.extend(&checksum);
    index.extend(&checksum);
    index.extend(parent.hash(&index));
    let name = packs.join(format!("pack-{}", hex::encode(checksum)));
    fs::write(name.with_extension("pack"), pack)?;
    fs::write(name.with_extension("idx"), index)?;
    Ok(Written { commit, tag, path: name })
}

/// By its number in a pack.
#[derive(Clone, Copy)]
enum Type {
    Commit = 1,
    Tree = 2,
    Tag = 4,
}

struct Object {
    id: Vec<u8>,
    kind: Type,
    content: Vec<u8>,
}

/// Returns the new object's id.
fn add(parent: &Repository, kind: Type, content: Vec<u8>, objects: &mut Vec<Object>) -> Vec<u8> {
    let name = match kind {
        Type::Commit => "commit",
        Type::Tree => "tree",
        Type::Tag => "tag",
    };
    let id = parent.hash(&[format!("{name} {}\0", content.len()).as_bytes(), &content].concat());
    objects.push(Object { id: id.clone(), kind, content });
    id
}

/// Adds the tree of `files`, whose paths share `depth` bytes, and those below it. Returns its id.
fn add_tree(
    parent: &Repository,
    mut files: &[File],
    depth: usize,
    objects: &mut Vec<Object>,
) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    while let [(path, entry), ..] = files {
        let (mode, name, id, count) = match path[depth..].find_byte(b'/') {
            None => (entry.kind.mode(), &path[depth..], hex::decode(entry.id.as_str())?, 1),
            Some(length) => {
                let prefix = &path[..=depth + length];
                let count = files.partition_point(|it| it.0.starts_with(prefix));
                let id = add_tree(parent, &files[..count], prefix.len(), objects)?;
                ("40000", &path[depth..depth + length], id, count)
            }
        };
        [mode.as_bytes(), b" ", name, b"\0", &id].iter().for_each(|it| content.extend(*it));
        files = &files[count..];
    }
    Ok(add(parent, Type::Tree, content, objects))
}

/// An object as a pack holds it: its type and size, then a zlib stream of stored blocks. Setting up
/// a compressor for each of thousands would take longer than all the rest.
fn append(pack: &mut Vec<u8>, Object { kind, content, .. }: &Object) {
    let (mut byte, mut size) =
        ((*kind as u8) << 4 | (content.len() & 0xF) as u8, content.len() >> 4);
    while size > 0 {
        pack.push(byte | 0x80);
        (byte, size) = ((size & 0x7F) as u8, size >> 7);
    }
    pack.extend([byte, 0x78, 0x01]);
    for block in content.chunks(u16::MAX.into()) {
        let length = block.len() as u16;
        pack.push(0);
        pack.extend([length.to_le_bytes(), (!length).to_le_bytes()].as_flattened());
        pack.extend(block);
    }
    // An empty last block, and the Adler-32 sum.
    pack.extend([1, 0, 0, 0xFF, 0xFF]);
    pack.extend(adler2::adler32_slice(content).to_be_bytes());
}
