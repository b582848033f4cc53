//! Finding the compilers, interpreters and package caches that a child needs in order to build.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Launch;
use super::policy::Policy;
use crate::os::{self, files};
use crate::settings;

/// Installations under the home directory: the usual place, and the variable that moves it.
const INSTALLATIONS: &[(&str, &str)] = &[
    (".rustup", "RUSTUP_HOME"),
    (".pyenv", "PYENV_ROOT"),
    (".nvm", "NVM_DIR"),
    (".volta", "VOLTA_HOME"),
    (".rbenv", "RBENV_ROOT"),
    (".asdf", "ASDF_DATA_DIR"),
    (".sdkman/candidates", ""),
    (".local/share/mise", "MISE_DATA_DIR"),
    (".local/share/uv/python", ""),
    (".local/share/uv/tools", ""),
    (".local/lib", ""),
    (".tool-versions", ""),
];

/// Downloaded packages, which serve a build even when they cannot be written.
const STORES: &str = ".m2/repository .m2/wrapper .nuget/packages .cache/ms-playwright";

/// Caches that break their tool when read-only, so without overlays the child starts its own.
const CACHES: &str = ".npm/_cacache .cache/pip .cache/uv .cache/go-build .cache/yarn \
    .cache/node/corepack .local/share/pnpm/store .bun/install/cache .gradle/caches .gradle/wrapper";

/// Variables that name a directory or file which tools must read.
const LOCATIONS: &str = "JAVA_HOME GOROOT ANDROID_HOME DOTNET_ROOT SSL_CERT_FILE SSL_CERT_DIR \
    NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE CARGO_HTTP_CAINFO PIP_CERT";

/// Options for the build tools' own JVMs. `JAVA_TOOL_OPTIONS` would make every JVM print a line.
pub const JAVA_OPTIONS: [&str; 2] = ["MAVEN_OPTS", "GRADLE_OPTS"];

/// What belongs to an installation, beside its `bin`.
const PREFIX_PARTS: &str = "bin sbin shims lib lib64 libexec include share ssl versions \
    pyvenv.cfg conda-meta";

/// A file that marks the root of Go or of a JDK, all of which is needed.
const WHOLE_PREFIX_MARKS: [&str; 2] = ["bin/gofmt", "bin/javac"];

/// Shares the toolchains, and links them into the child's own home where tools look for them.
pub fn share(policy: &mut Policy, base: &mut Launch, root: &Path, home: &Path) -> Result<()> {
    let user = files::user_home();
    let located =
        |usual: &str, variable| os::variable(variable).map_or(user.join(usual), PathBuf::from);
    for (usual, variable) in INSTALLATIONS {
        let path = located(usual, variable);
        if policy.may_share(&path) {
            link(&path, &home.join(usual))?;
            if !variable.is_empty() {
                base.set(variable, &path);
            }
            policy.grant(path);
        }
    }

    let cargo = located(".cargo", "CARGO_HOME");
    let go =
        os::variable("GOMODCACHE").map_or(located("go", "GOPATH").join("pkg/mod"), PathBuf::from);
    let mut stores = vec![
        (".cargo/registry", cargo.join("registry")),
        (".cargo/git", cargo.join("git")),
        ("go/pkg/mod", go),
    ];
    let caches = CACHES.split(' ').filter(|_| policy.mechanism.has_overlays());
    stores.extend(STORES.split(' ').chain(caches).map(|usual| (usual, user.join(usual))));
    let may_download = policy.hosts.iter().any(|rule| !rule.is_loopback());
    for (usual, path) in stores {
        if let (true, Ok(real)) = (policy.may_share(&path), path.canonicalize()) {
            // Without overlays a store is read-only, and a child that may download must add to it.
            match (policy.mechanism.has_overlays() || policy.hosts.is_empty(), usual) {
                (false, ".cargo/registry") => mirror(&real, &home.join(usual), 3)?,
                (false, ".cargo/git") => mirror(&real, &home.join(usual), 2)?,
                (false, "go/pkg/mod" | ".m2/repository" | ".nuget/packages") if may_download => {
                    continue;
                }
                _ => link(&real, &home.join(usual))?,
            }
            policy.caches.insert(real);
        }
    }
    copy_cargo_settings(&cargo.join("config.toml"), &home.join(".cargo/config.toml"))?;

    // Java takes the home directory from the account, not from `HOME`. Maven splits at spaces.
    if let Some(home) = home.to_str().filter(|it| !it.contains(' ')) {
        for name in JAVA_OPTIONS {
            let options = base.environment.entry(name.into()).or_default();
            *options += &format!(" -Duser.home={home}");
        }
    }

    // Cargo rebuilds every dependency whose source has moved, so where it can, it keeps its home.
    let settings = cargo.join("config.toml");
    let text = std::fs::read_to_string(&settings).unwrap_or_default();
    let is_harmless = !["token", "secret", "env", "proxy", "@", "-dir", "wrapper"]
        .iter()
        .any(|it| text.contains(it));
    if is_harmless
        && home.join(".cargo/registry").is_symlink()
        && cargo.canonicalize().is_ok_and(|it| it == cargo)
        && !cargo.join("config").exists()
    {
        policy.share(settings);
        base.set("CARGO_HOME", &cargo);
    }

    for name in LOCATIONS.split(' ') {
        if let Some(path) = os::variable(name).filter(|path| policy.may_share(path.as_ref())) {
            base.set(name, &path);
            policy.grant(path.into());
        }
    }
    let search_path = share_search_path(policy, root);
    base.set("PATH", std::env::join_paths(search_path)?);
    Ok(())
}

fn share_search_path(policy: &mut Policy, root: &Path) -> Vec<PathBuf> {
    let inherited =
        std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let mut search_path = Vec::new();
    for directory in std::env::split_paths(&inherited).filter(|it| it.is_absolute()) {
        if let Ok(inside) = directory.strip_prefix(root) {
            search_path.push(policy.tree_as_seen.join(inside));
        } else if policy.may_share(&directory) {
            // The system's own links stay within the system, and there are thousands.
            let is_system =
                ["/usr/bin", "/usr/sbin", "/bin", "/sbin"].map(Path::new).contains(&&*directory);
            let links = files::children(&directory).take(if is_system { 0 } else { usize::MAX });
            let linked = links.filter(|it| it.is_symlink()).filter_map(|it| it.canonicalize().ok());
            let foreign: Vec<_> = linked.filter(|target| !policy.can_read(target)).collect();
            let needed = foreign.iter().flat_map(|program| installation(program));
            for path in prefix_of(&directory).into_iter().chain([directory.clone()]).chain(needed) {
                policy.share(path);
            }
            search_path.push(directory);
        }
    }
    search_path
}

/// A program and what it needs from beside it.
pub fn installation(program: &Path) -> Vec<PathBuf> {
    let Ok(real) = program.canonicalize() else { return Vec::new() };
    let mut paths = real.parent().map(prefix_of).unwrap_or_default();
    paths.push(real);
    paths
}

/// The rest of the installation that a directory of programs belongs to.
fn prefix_of(directory: &Path) -> Vec<PathBuf> {
    // A package finds its dependencies anywhere up to the outermost `node_modules`.
    if let Some(packages) = directory.ancestors().filter(|it| it.ends_with("node_modules")).last() {
        return vec![packages.to_owned()];
    }
    let home = files::user_home();
    let holds_programs = ["bin", "sbin", "shims"].iter().any(|name| directory.ends_with(name));
    match directory.parent() {
        // These hold the user's data, or another project, beside their programs.
        Some(prefix)
            if [home.join(".local"), home.join("go"), home].iter().any(|it| it == prefix) =>
        {
            Vec::new()
        }
        Some(prefix)
            if WHOLE_PREFIX_MARKS
                .iter()
                .any(|it| prefix.join(it).symlink_metadata().is_ok_and(|it| it.is_file())) =>
        {
            vec![prefix.to_owned()]
        }
        Some(prefix) if holds_programs && !prefix.join(".git").exists() => {
            PREFIX_PARTS.split(' ').map(|part| prefix.join(part)).collect()
        }
        _ => Vec::new(),
    }
}

/// Writable directories down to `depth`, and links to whatever lies below.
fn mirror(target: &Path, at: &Path, depth: u32) -> Result<()> {
    if depth == 0 || !target.is_dir() {
        return link(target, at);
    }
    files::create_private_dir(at)?;
    files::children(target)
        .try_for_each(|it| mirror(&it, &at.join(it.file_name().unwrap_or_default()), depth - 1))
}

fn link(target: &Path, at: &Path) -> Result<()> {
    files::create_private_dir(at.parent().unwrap_or(at))?;
    Ok(std::os::unix::fs::symlink(target, at)?)
}

/// Mirrors and linkers are needed to build; tokens and variables are not passed on.
fn copy_cargo_settings(from: &Path, to: &Path) -> Result<()> {
    let Ok(mut settings) = settings::read_toml::<toml::Table>(from) else { return Ok(()) };
    settings.retain(|key, _| {
        matches!(key, "source" | "registries" | "target" | "build" | "profile" | "net" | "alias")
    });
    for (_, section) in settings.iter_mut() {
        let Some(section) = section.as_table_mut() else { continue };
        // These lead out of the sandbox: to a shared directory or a daemon.
        section.retain(|key, _| !matches!(key, "target-dir" | "build-dir" | "rustc-wrapper"));
        for entry in section.iter_mut().filter_map(|(_, entry)| entry.as_table_mut()) {
            entry.retain(|key, _| !matches!(key, "token" | "secret-key" | "credential-provider"));
            for (_, value) in entry.iter_mut() {
                if let Some(url) = value.as_str().and_then(without_login) {
                    *value = url.into();
                }
            }
        }
    }
    if settings.is_empty() { Ok(()) } else { files::replace(to, toml::to_string(&settings)?) }
}

/// `None` unless it is a web address with a login in it.
fn without_login(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://").filter(|(scheme, _)| scheme.contains("http"))?;
    let end = rest.split('/').next()?.rfind('@')?;
    Some(format!("{scheme}://{}", &rest[end + 1..]))
}
