//! A pack of the trees that hold some files. Git would take longer to read them than this takes to
//! make them.

use std::fs;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;

use super::{Entry, Repository};

type File<'a> = (&'a [u8], &'a Entry);

/// Writes into the `packs` of a partial clone of `parent`. `files` are sorted by path.
pub(super) fn write(parent: &Repository, files: &[File], packs: &Path) -> Result<()> {
    let mut trees = Vec::new();
    add_tree(parent, files, 0, &mut trees)?;
    trees.sort();
    trees.dedup();

    let mut pack = [*b"PACK", 2u32.to_be_bytes(), (trees.len() as u32).to_be_bytes()].concat();
    // An index of version 1: how many ids start with each byte or a lower one, then the places.
    let counts = (0..=255).map(|byte| trees.partition_point(|it| it.id[0] <= byte) as u32);
    let mut index: Vec<u8> = counts.flat_map(u32::to_be_bytes).collect();
    for Tree { id, content } in &trees {
        index.extend((pack.len() as u32).to_be_bytes());
        index.extend(id);
        append(&mut pack, content);
    }
    let checksum = parent.hash(&pack);
    pack.extend(&checksum);
    index.extend(&checksum);
    index.extend(parent.hash(&index));
    let name = packs.join(format!("pack-{}", hex::encode(checksum)));
    for (extension, bytes) in [("pack", pack), ("idx", index), ("promisor", Vec::new())] {
        fs::write(name.with_extension(extension), bytes)?;
    }
    Ok(())
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Tree {
    id: Vec<u8>,
    content: Vec<u8>,
}

/// Adds the tree of `files`, whose paths share `depth` bytes, and those below it. Returns its id.
fn add_tree(
    parent: &Repository,
    mut files: &[File],
    depth: usize,
    trees: &mut Vec<Tree>,
) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    while let [(path, entry), ..] = files {
        let (mode, name, id, count) = match path[depth..].find_byte(b'/') {
            None => (entry.kind.mode(), &path[depth..], hex::decode(entry.id.as_str())?, 1),
            Some(length) => {
                let prefix = &path[..=depth + length];
                let count = files.partition_point(|it| it.0.starts_with(prefix));
                let id = add_tree(parent, &files[..count], prefix.len(), trees)?;
                ("40000", &path[depth..depth + length], id, count)
            }
        };
        [mode.as_bytes(), b" ", name, b"\0", &id].iter().for_each(|it| content.extend(*it));
        files = &files[count..];
    }
    let id = parent.hash(&[format!("tree {}\0", content.len()).as_bytes(), &content].concat());
    trees.push(Tree { id: id.clone(), content });
    Ok(id)
}

/// A tree as a pack holds it: its type and size, then a zlib stream that compresses nothing.
fn append(pack: &mut Vec<u8>, content: &[u8]) {
    let (mut byte, mut size) = (0x20 | (content.len() & 0xF) as u8, content.len() >> 4);
    while size > 0 {
        pack.push(byte | 0x80);
        (byte, size) = ((size & 0x7F) as u8, size >> 7);
    }
    pack.extend([byte, 0x78, 0x01]);
    let (mut low, mut high) = (1u64, 0u64);
    for block in content.chunks(u16::MAX.into()) {
        let length = block.len() as u16;
        pack.push(0);
        pack.extend([length.to_le_bytes(), (!length).to_le_bytes()].as_flattened());
        pack.extend(block);
        for byte in block {
            low += u64::from(*byte);
            high += low;
        }
        (low, high) = (low % 65521, high % 65521);
    }
    // An empty last block, and the Adler-32 sum.
    pack.extend([1, 0, 0, 0xFF, 0xFF]);
    pack.extend(((high << 16 | low) as u32).to_be_bytes());
}
