//! Which hosts a sandbox may reach.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The name that stands for every toolchain's registries in a list of hosts.
const REGISTRIES: &str = "registries";

pub fn expand_host_groups(names: &[String]) -> impl Iterator<Item = &str> {
    names.iter().flat_map(|name| match name.as_str() {
        REGISTRIES => {
            let hosts = crate::toolchain::all().flat_map(|it| &it.registries).map(String::as_str);
            hosts.collect::<BTreeSet<_>>()
        }
        host => BTreeSet::from([host]),
    })
}

/// Not this machine, its network, a cloud's metadata service or a VPN's shared range.
pub fn is_public(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        ip if ip.is_loopback() || ip.is_unspecified() => false,
        IpAddr::V4(ip) => {
            !ip.is_private() && !ip.is_link_local() && !matches!(ip.octets(), [100, 64..128, ..])
        }
        IpAddr::V6(ip) => !ip.is_unique_local() && !ip.is_unicast_link_local(),
    }
}

/// `host`, `*.domain` or `*`, with a port. Without one it means the web's: 80 and 443.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRule {
    host: String,
    port: Option<u16>,
}

impl HostRule {
    pub fn exact(host: &str, port: u16) -> Self {
        let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        Self { host, port: Some(port) }
    }

    pub fn for_url(url: &str) -> Option<Self> {
        let url: http::Uri = url.trim().parse().ok()?;
        let usual = if matches!(url.scheme_str()?, "http" | "ws") { 80 } else { 443 };
        Some(Self::exact(url.host()?, url.port_u16().unwrap_or(usual)))
    }

    pub fn address(&self) -> (&str, u16) {
        (&self.host, self.port.unwrap_or(443))
    }

    /// Whether everything that `other` allows is allowed by this rule.
    pub fn covers(&self, other: &Self) -> bool {
        let host = match self.host.strip_prefix('*') {
            Some(suffix) => other.host.ends_with(suffix) && !other.is_private(),
            None => self.host == other.host || self.is_loopback() && other.is_loopback(),
        };
        host && (self.port == other.port
            || self.port.is_none() && matches!(other.port, Some(80 | 443)))
    }

    pub fn is_wildcard(&self) -> bool {
        self.host.starts_with('*')
    }

    fn is_private(&self) -> bool {
        self.is_loopback() || self.host.parse().is_ok_and(|ip| !is_public(ip))
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let authority = text.trim().parse::<http::uri::Authority>().ok().filter(|it| {
            let name = it.host().strip_prefix("*.").unwrap_or(it.host());
            let whole = it.port_u16().is_some() || it.host() == it.as_str();
            whole && !text.contains('@') && (name == "*" || !name.contains('*'))
        });
        let rule = authority.map(|it| Self { port: it.port_u16(), ..Self::exact(it.host(), 0) });
        rule.or_else(|| Self::for_url(text).filter(|_| text.contains("://")))
            .ok_or_else(|| format!("{text:?} is not a host, `host:port` or `*.domain`"))
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]", self.host)
        } else {
            f.write_str(&self.host)
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_covers_only_its_own_hosts_and_ports() {
        for (rule, host, port, expected) in [
            ("example.test", "EXAMPLE.test.", 443, true),
            ("example.test", "example.test", 22, false),
            ("example.test", "badexample.test", 443, false),
            ("*.example.test", "a.b.example.test", 80, true),
            ("*.example.test", "badexample.test", 80, false),
            ("https://example.test:8443/v1", "example.test", 8443, true),
            ("localhost:5432", "127.0.0.1", 5432, true),
            ("*", "localhost", 80, false),
            ("*", "10.0.0.1", 80, false),
            ("*", "169.254.0.1", 80, false),
            ("*", "100.100.0.1", 443, false),
            ("*", "[::ffff:192.168.0.1]", 443, false),
            ("*", "203.0.113.1", 443, true),
            ("10.0.0.1", "10.0.0.1", 443, true),
        ] {
            let covers = rule.parse::<HostRule>().unwrap().covers(&HostRule::exact(host, port));
            assert_eq!(covers, expected, "{rule} {host}:{port}");
        }
    }
}
