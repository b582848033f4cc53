//! Confinement on macOS, through `sandbox-exec`.

use std::path::Path;

use super::Mechanism;
use super::policy::Policy;

pub const PROGRAM: &str = "/usr/bin/sandbox-exec";

const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork sysctl-read pseudo-tty ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write* file-ioctl (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.trustd.agent"))
"#;

pub fn probe() -> Result<Mechanism, String> {
    if Path::new(PROGRAM).exists() {
        Ok(Mechanism::Seatbelt)
    } else {
        Err("Seatbelt needs macOS".into())
    }
}

/// In a profile the last matching rule holds, so paths are listed from general to specific.
pub fn profile(policy: &Policy, proxy_port: u16) -> String {
    let writable = policy.writable();
    let mut rules: Vec<_> = policy.holes().map(|path| (path, "deny file-read-data")).collect();
    rules.extend(
        policy.readable.iter().chain(&policy.caches).map(|path| (path, "allow file-read*")),
    );
    rules.extend(writable.iter().map(|path| (path, "allow file-read* file-write* network*")));
    rules.sort();
    let mut profile = BASE.to_owned();
    for (path, rule) in rules {
        let path = path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
        profile += &format!("({rule} (subpath \"{path}\"))\n");
    }
    // Seatbelt cannot tell a child's own server from another, so only named ports are open.
    let local = policy.hosts.iter().filter(|rule| rule.is_loopback()).map(|rule| rule.address().1);
    for port in local.chain([proxy_port]) {
        profile += &format!("(allow network-outbound (remote ip \"localhost:{port}\"))\n");
    }
    profile
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_profile_goes_from_general_to_specific() {
        let policy = serde_json::json!({
            "mechanism": "Seatbelt", "workspace": "/state/work/1", "tree_as_seen": "/state/work/1/tree",
            "readable": ["/opt", "/opt/re\"po/tool"], "caches": [], "hidden": ["/opt/re\"po", "/state"],
            "hosts": [{"host": "localhost", "port": 11434}, {"host": "example.test", "port": 443}],
        });
        let rules = r#"(allow file-read* (subpath "/opt"))
(deny file-read-data (subpath "/opt/re\"po"))
(allow file-read* (subpath "/opt/re\"po/tool"))
(allow file-read* file-write* network* (subpath "/state/work/1/home"))
(allow file-read* file-write* network* (subpath "/state/work/1/tmp"))
(allow file-read* file-write* network* (subpath "/state/work/1/tree"))
(allow network-outbound (remote ip "localhost:11434"))
(allow network-outbound (remote ip "localhost:4000"))
"#;
        assert_eq!(
            profile(&serde_json::from_value(policy).unwrap(), 4000),
            BASE.to_owned() + rules
        );
    }
}
