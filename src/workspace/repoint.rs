//! Making lent files lead to the sandbox's tree and home, where they name the user's.

use std::path::Path;
use std::sync::LazyLock;

use bstr::ByteSlice;
use globset::GlobSet;
use regex::bytes::Regex;

use crate::toolchain::{self, Rewrite};

/// Whether the table lists `path` among the files that hold the project's absolute path.
pub(super) fn may_name_the_project(path: &Path) -> bool {
    static FILES: LazyLock<GlobSet> = LazyLock::new(|| {
        toolchain::glob_set(
            toolchain::all().flat_map(|it| &it.repoint).map(|it| format!("**/{it}")),
        )
    });
    FILES.is_match(path)
}

pub(super) fn rewrite_for(path: &Path) -> Option<&'static Rewrite> {
    toolchain::all().flat_map(|it| &it.rewrite).find(|it| path.ends_with(&it.file))
}

pub(super) fn rewrite(text: &[u8], rewrite: &Rewrite, home: &Path) -> Vec<u8> {
    let with = rewrite.with.replace("{home}", &home.to_string_lossy().replace('$', "$$"));
    let pattern = Regex::new(&rewrite.pattern).expect("the table's patterns are valid");
    pattern.replace_all(text, with.as_bytes()).into_owned()
}

/// Replaces the path `from`, but not `/app` in `/apply` or in `lib/app`.
pub fn repoint(text: &[u8], from: &Path, to: &Path) -> Vec<u8> {
    let (from, to) = (from.as_os_str().as_encoded_bytes(), to.as_os_str().as_encoded_bytes());
    let is_of_name =
        |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"._-}".contains(byte);
    // A compiler's option stands right before its path, as in `-I/app`.
    let is_option = |before: &[u8]| {
        let word = before.rsplit(|it| !is_of_name(it)).next().unwrap_or_default();
        let is_inner = before[..before.len() - word.len()].ends_with(b"/");
        word.starts_with(b"-") && !is_inner
    };
    let (mut repointed, mut done) = (Vec::new(), 0);
    for at in text.find_iter(from) {
        let (before, after) = (&text[..at], &text[at + from.len()..]);
        let starts_here = !before.last().is_some_and(is_of_name) || is_option(before);
        if starts_here && !after.first().is_some_and(is_of_name) {
            repointed.extend([&text[done..at], to].concat());
            done = at + from.len();
        }
    }
    [&repointed, &text[done..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_path_is_replaced() {
        let text = b"/app /app/x \"/app\" -I/app/h file:///app /apply lib/app ${X}/app /a/-b/app";
        let expected = "/t /t/x \"/t\" -I/t/h file:///t /apply lib/app ${X}/app /a/-b/app";
        assert_eq!(repoint(text, "/app".as_ref(), "/t".as_ref()).as_bstr(), expected);
    }
}
