//! Yarn's map of packages, in a tree that has moved.
//!
//! The map gives each package's place relative to itself, and Yarn finds a file's package by
//! comparing that text with the file's real path. So a link cannot stand in for a package outside
//! the project, and the path to it must be spelled anew, in its shortest form.

use std::path::{Component, Path};

use regex::bytes::Captures;

use crate::os::files;
use crate::text::ascii_pattern;

const MAPS: [&str; 3] = [".pnp.cjs", ".pnp.js", ".pnp.data.json"];

pub(super) fn is_map(file: &Path) -> bool {
    MAPS.iter().any(|it| file.ends_with(it))
}

/// The map in the directory `from` of the checkout at `root`, for a copy in the directory `to`.
pub(super) fn relocate(map: &[u8], root: &Path, from: &Path, to: &Path) -> Vec<u8> {
    // A package with peers has a virtual path: a name, how far to go up, and the rest.
    let location =
        ascii_pattern(r#"("packageLocation": ")(?:([^"]*/)(__virtual__/[^/"]+/)(\d+)/)?([^"]*)"#);
    let moved = |found: &Captures| {
        let text =
            |group| String::from_utf8_lossy(found.get(group).map_or(&[][..], |it| it.as_bytes()));
        let (base, climbs) = (text(2), text(4).parse().unwrap_or(0));
        let package = files::normal(&from.join(&*base).join("../".repeat(climbs)).join(&*text(5)));
        let way = pathdiff::diff_paths(&package, files::normal(&to.join(&*base)));
        let way = way.filter(|_| !package.starts_with(root))?;
        let climbs = way.components().take_while(|it| *it == Component::ParentDir).count();
        let rest = way.iter().skip(climbs).collect::<std::path::PathBuf>();
        let start = match found.get(3) {
            Some(_) => format!("{base}{}{climbs}/", text(3)),
            None => "../".repeat(climbs),
        };
        Some(format!("{}{start}{}/", text(1), rest.display()).into_bytes())
    };
    location
        .replace_all(map, |found: &Captures| moved(found).unwrap_or_else(|| found[0].to_vec()))
        .into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_package_outside_the_checkout_gets_a_new_path() {
        for (old, new) in [
            ("./", "./"),
            ("./.yarn/unplugged/a/", "./.yarn/unplugged/a/"),
            ("./.yarn/__virtual__/a-1/1/packages/a/", "./.yarn/__virtual__/a-1/1/packages/a/"),
            ("../.yarn/cache/a.zip/a/", "../../../home/.yarn/cache/a.zip/a/"),
            (
                "./.yarn/__virtual__/a-1/2/.yarn/a.zip/",
                "./.yarn/__virtual__/a-1/4/home/.yarn/a.zip/",
            ),
        ] {
            let (root, to) = (Path::new("/home/app"), Path::new("/work/home/app"));
            let map = |location| format!(r#""packageLocation": "{location}","#).into_bytes();
            assert_eq!(relocate(&map(old), root, root, to), map(new), "{old}");
        }
    }
}
