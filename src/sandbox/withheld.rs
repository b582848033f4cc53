//! Which of the things that a program asked for the user has, and the sandbox does not.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::trace::{Trace, Use};
use super::{HostRule, Sandbox};
use crate::os::{files, socket};

/// What the system's libraries probe for themselves.
const KERNEL: [&str; 5] = ["/dev", "/proc", "/sys", "/run", "/var/run"];
const DNS_PORT: u16 = 53;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Withheld {
    /// A path of the user's checkout that the tree lacks, from the root.
    Missing(PathBuf),
    /// The same, in a directory that was listed. Nothing asked for it by name.
    Unlisted(PathBuf),
    /// The checkout's own path, which leads to the tree only where that is mounted over it.
    Checkout(PathBuf),
    Unreadable(PathBuf),
    Unwritable(PathBuf),
    Socket(PathBuf),
    /// A port that something listens on, outside the sandbox.
    Port(u16),
    /// A name server or another machine, not by way of the proxy.
    DirectNetwork,
}

impl Sandbox {
    /// Asked after the program has ended, so that what it made for itself is not missing.
    pub fn withheld(&self, trace: &Trace) -> Vec<Withheld> {
        let paths = trace
            .paths
            .iter()
            .flat_map(|(path, purpose)| self.judge_path(&files::normal(path), *purpose));
        let connections = trace.connections.iter().filter_map(|it| self.judge_connection(it));
        let all: BTreeSet<_> = paths.chain(connections).collect();
        // What the program would have made anew is only left over from the user's own run.
        let is_left_over = |it: &&Withheld| {
            matches!(it, Withheld::Unreadable(path) | Withheld::Socket(path)
                if all.contains(&Withheld::Unwritable(path.clone())))
        };
        let mut withheld: Vec<_> =
            all.iter().rev().filter(|it| !is_left_over(it)).cloned().collect();
        // A directory is looked at on the way to a file, and the file is what was wanted.
        withheld.dedup_by(|outer, inner| match (outer, inner) {
            (Withheld::Missing(outer), Withheld::Missing(inner))
            | (Withheld::Unreadable(outer), Withheld::Unreadable(inner)) => {
                inner.starts_with(outer)
            }
            _ => false,
        });
        withheld.reverse();
        withheld
    }

    fn judge_connection(&self, address: &SocketAddr) -> Option<Withheld> {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        if port == DNS_PORT || !(ip.is_loopback() || ip.is_unspecified()) {
            return Some(Withheld::DirectNetwork);
        }
        let is_allowed =
            self.policy.hosts.iter().any(|it| it.covers(&HostRule::exact("localhost", port)));
        (!is_allowed && !socket::bound_to(["tcp", "tcp6"], port).is_empty())
            .then_some(Withheld::Port(port))
    }

    fn judge_path(&self, path: &Path, purpose: Use) -> Vec<Withheld> {
        let (policy, workspace) = (&self.policy, self.policy.workspace());
        let moved = |from: &Path, to: &Path| path.strip_prefix(from).ok().map(|it| to.join(it));
        if path.starts_with(policy.mechanism.tmp_as_seen(&workspace))
            && !path.starts_with(self.tree())
        {
            return Vec::new();
        }
        let in_home = moved(&workspace.home(), &files::user_home());
        let of_user = moved(self.tree(), &self.root)
            .or_else(|| moved(&workspace.private_root(), "/".as_ref()))
            .or(in_home.clone());
        let is_own = of_user.is_some();
        let of_user = of_user.unwrap_or_else(|| path.to_owned());
        match purpose {
            Use::Connect if !is_own && path.exists() => return vec![Withheld::Socket(of_user)],
            Use::Connect => return Vec::new(),
            // To make a file there, a program needs the directory.
            Use::Write if path.starts_with(self.tree()) => {
                let parent = path.parent().filter(|it| it.starts_with(self.tree()));
                return parent.map(|it| self.judge_path(it, Use::Read)).unwrap_or_default();
            }
            Use::Write => {
                let is_refused = !self.can_write(path) && user_can_write(&of_user);
                return is_refused.then_some(Withheld::Unwritable(of_user)).into_iter().collect();
            }
            Use::Read | Use::List => {}
        }
        let Ok(real) = of_user.canonicalize() else { return Vec::new() };
        if let Ok(inside) = real.strip_prefix(&self.root) {
            if !is_own && !policy.mechanism.has_mounts() {
                return vec![Withheld::Checkout(real)];
            }
            let tree = workspace.given_tree();
            let is_missing = |inside: &Path| tree.join(inside).symlink_metadata().is_err();
            if is_missing(inside) {
                return vec![Withheld::Missing(inside.to_owned())];
            }
            let entries =
                (purpose == Use::List).then(|| files::children(&real)).into_iter().flatten();
            let entries = entries.filter_map(|it| Some(inside.join(it.file_name()?)));
            return entries.filter(|it| is_missing(it)).map(Withheld::Unlisted).collect();
        }
        let is_reached = if in_home.is_some() { path.exists() } else { policy.can_read(&real) };
        let is_on_the_way = self.root.starts_with(&real)
            || real.starts_with(&policy.workspace)
            || policy.workspace.starts_with(&real)
            || policy.lent().any(|it| it.starts_with(&real));
        let is_kernels = KERNEL.iter().any(|it| real.starts_with(it) || path.starts_with(it));
        if is_reached || is_on_the_way || is_kernels {
            Vec::new()
        } else {
            vec![Withheld::Unreadable(real)]
        }
    }

    /// A link in the sandbox's home may lead to a store that is read-only.
    fn can_write(&self, path: &Path) -> bool {
        let real = path.ancestors().find_map(|it| it.canonicalize().ok()).unwrap_or_default();
        let overlaid = self.policy.caches.iter().filter(|_| self.policy.mechanism.has_overlays());
        self.policy.writable().iter().chain(overlaid).any(|it| real.starts_with(it))
    }
}

/// Whether the user could write there. Making a directory that exists writes nothing.
fn user_can_write(path: &Path) -> bool {
    let nearest = path.ancestors().find(|it| it.exists()).unwrap_or(path);
    !path.is_dir()
        && !KERNEL.iter().any(|it| path.starts_with(it))
        && rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_ok()
}
