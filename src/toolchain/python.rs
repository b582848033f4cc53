//! Python environments outside the repository, and how the project is installed in them.

use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use bstr::ByteSlice;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::os::files;

#[derive(PartialEq, Eq)]
pub enum Installation {
    Copied,
    Linked,
}

/// The part of an environment's name by which Poetry, Pipenv and Hatch know the project at `path`.
pub fn key(path: &Path) -> String {
    let hash = Sha256::digest(path.as_os_str().as_encoded_bytes());
    base64::engine::general_purpose::URL_SAFE.encode(&hash[..6])
}

/// The environment that `python3` means on the user's `PATH`.
pub fn on_search_path() -> Option<PathBuf> {
    let search_path = std::env::var_os("PATH")?;
    let programs = std::env::split_paths(&search_path).find(|it| it.join("python3").exists())?;
    programs.parent().map(Path::to_owned)
}

/// The directories of packages in an environment.
pub fn package_directories(environment: &Path) -> Vec<PathBuf> {
    files::children(&environment.join("lib"))
        .filter(|it| it.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"py")))
        .flat_map(|it| [it.join("site-packages"), it.join("dist-packages")])
        .filter(|it| it.is_dir())
        .collect()
}

/// The environments that a manager keeps: uv's tools in the directory itself, and pyenv's in `versions`.
pub fn held_environments(manager: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let tools = files::children(manager).filter(|it| it.is_dir() && it.join("pyvenv.cfg").exists());
    tools.chain(files::children(&manager.join("versions")))
}

/// The record of each package in `packages` that was installed from a directory in `root`.
pub fn installed_from(root: &Path, packages: &Path) -> Vec<(PathBuf, Installation)> {
    let records = files::children(packages)
        .filter(|it| it.extension().is_some_and(|it| it == "dist-info"))
        .map(|it| it.join("direct_url.json"));
    records.filter_map(|it| installation(root, &it).map(|how| (it, how))).collect()
}

/// How a package was installed, if from a directory in `root`.
pub fn installation(root: &Path, record: &Path) -> Option<Installation> {
    let origin: Value = files::load(record).ok()??;
    let url = percent_encoding::percent_decode_str(origin["url"].as_str()?).decode_utf8_lossy();
    let is_from_root = Path::new(url.strip_prefix("file://")?).starts_with(root);
    let directory = origin.get("dir_info").filter(|_| is_from_root)?;
    // Even an editable install holds what was compiled for it, as with maturin or scikit-build.
    let is_compiled =
        fs::read(record.with_file_name("RECORD")).is_ok_and(|it| it.contains_str(".so,"));
    Some(if directory["editable"] == true && !is_compiled {
        Installation::Linked
    } else {
        Installation::Copied
    })
}

/// The files that were installed with `record`, and their compiled forms.
pub fn installed_files(record: &Path) -> Vec<PathBuf> {
    let Some(packages) = record.ancestors().nth(2) else { return Vec::new() };
    let listed = fs::read_to_string(record.with_file_name("RECORD")).unwrap_or_default();
    let mut topmost: Vec<_> = listed.lines().filter_map(|it| it.split([',', '/']).next()).collect();
    topmost.sort_unstable();
    topmost.dedup();
    topmost.into_iter().filter(|it| !matches!(*it, "" | "..")).map(|it| packages.join(it)).collect()
}

/// What in `packages` leads an editable install to its source in `root`.
#[derive(Default)]
pub struct Pointers {
    /// Directories that are put on the module path, from `root`.
    pub directories: Vec<PathBuf>,
    /// Modules that map names to source files.
    pub finders: Vec<PathBuf>,
}

impl Pointers {
    pub fn find(root: &Path, packages: &Path) -> Self {
        let mut pointers = Self::default();
        for file in files::children(packages) {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let text = || fs::read(&file).unwrap_or_default();
            if name.ends_with(".pth") {
                let text = text();
                let inside =
                    text.lines().flat_map(|it| files::path_of(it.trim()).strip_prefix(root));
                pointers.directories.extend(inside.map(Path::to_owned));
            } else if name.contains("editable")
                && name.ends_with(".py")
                && text().contains_str(root.as_os_str().as_encoded_bytes())
            {
                pointers.finders.push(file);
            }
        }
        pointers
    }

    pub fn is_empty(&self) -> bool {
        self.directories.is_empty() && self.finders.is_empty()
    }
}
