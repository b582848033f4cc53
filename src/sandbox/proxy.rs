//! The only way out of a sandbox: an HTTP proxy that admits listed hosts. It runs in the warden.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use hyper_util::client::proxy::matcher::Matcher;

use super::HostRule;
use super::network::is_public;

/// Options for the build tools' own JVMs. `JAVA_TOOL_OPTIONS` would make every JVM print a line.
pub const JAVA_OPTIONS: [&str; 2] = ["MAVEN_OPTS", "GRADLE_OPTS"];

/// Node's `fetch` uses a proxy only when told to, and Node 22 then prints a warning at every start.
/// The option that turns one warning off would stop older versions from starting.
pub const QUIET_NODE: &str = "const emit = process.emit;
process.emit = function (name, warning) {
  return name === 'warning' && warning && warning.code === 'UNDICI-EHPA' ? false : emit.apply(this, arguments);
};
";

const MAX_HEAD_BYTES: u64 = 64 * 1024;
const MAX_REFUSALS_KEPT: usize = 20;

/// The variables that send a program's traffic to the proxy on `port`. Loopback stays direct,
/// so that a child reaches its own test servers. `given` reads the program's other variables.
pub fn variables(port: u16, given: impl Fn(&str) -> Option<String>) -> Vec<(&'static str, String)> {
    let address = format!("http://127.0.0.1:{port}");
    let proxied =
        ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"].map(|it| (it, address.clone()));
    let direct = ["NO_PROXY", "no_proxy"].map(|it| (it, "localhost,127.0.0.1,::1".to_owned()));
    // Java reads no proxy variable, and since 3.9 Maven must be told to read even Java's settings.
    let java =
        ["http", "https"].map(|it| format!("-D{it}.proxyHost=127.0.0.1 -D{it}.proxyPort={port}"));
    let java = java.join(" ") + " -Daether.connector.http.useSystemProperties=true";
    let java = JAVA_OPTIONS.map(|it| (it, format!("{} {java}", given(it).unwrap_or_default())));
    proxied.into_iter().chain(direct).chain(java).collect()
}

/// Whether a variable says which proxy to use.
pub fn is_its_variable(name: &str) -> bool {
    name.to_ascii_uppercase().ends_with("_PROXY")
}

pub struct Gate {
    rules: Vec<HostRule>,
    /// The user's own proxy settings, which the child never sees.
    upstream: Matcher,
    refused: Mutex<BTreeSet<String>>,
    pub first_refused_at: OnceLock<SystemTime>,
}

impl Gate {
    pub fn new(rules: Vec<HostRule>) -> Arc<Self> {
        Arc::new(Self {
            rules,
            upstream: Matcher::from_env(),
            refused: Mutex::default(),
            first_refused_at: OnceLock::new(),
        })
    }

    /// Decides on `target`, and remembers a refusal.
    pub fn admits(&self, target: &HostRule) -> bool {
        let admitted = self.rules.iter().any(|rule| rule.covers(target));
        if !admitted {
            self.note_refusal(target.to_string());
        }
        admitted
    }

    pub fn note_refusal(&self, target: String) {
        self.first_refused_at.get_or_init(SystemTime::now);
        let mut refused = self.refused.lock().unwrap_or_else(PoisonError::into_inner);
        if refused.len() < MAX_REFUSALS_KEPT {
            refused.insert(crate::text::clip(&target, 260));
        }
    }

    pub fn refused(&self) -> Vec<String> {
        self.refused.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    pub fn serve(self: &Arc<Self>, listener: TcpListener) {
        let gate = self.clone();
        accept_all(listener, move |client| gate.answer(client));
    }

    fn answer(&self, mut client: TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(client.try_clone()?);
        let head = read_head(&mut reader)?;
        let [method, address, version] = head[0].split(' ').collect::<Vec<_>>()[..] else {
            return deny(client, "400 Bad Request", "not an HTTP request");
        };
        let tunnel = method == "CONNECT";
        let url = if tunnel { format!("https://{address}") } else { address.to_owned() };
        let (Some(target), Ok(url)) = (HostRule::for_url(&url), url.parse::<http::Uri>()) else {
            return deny(client, "400 Bad Request", "no host in the request");
        };
        if !self.admits(&target) {
            return deny(client, "403 Forbidden", &format!("{target} is not in inputs.network"));
        }
        let upstream = self.upstream.intercept(&url).filter(|_| !target.is_loopback());
        let connected = match upstream.as_ref().map(|proxy| proxy.uri()) {
            None => self.connect(&target),
            Some(proxy) if proxy.scheme_str() == Some("http") => TcpStream::connect((
                proxy.host().unwrap_or_default(),
                proxy.port_u16().unwrap_or(80),
            )),
            Some(_) => Err(io::Error::other("only an http:// proxy can be chained to")),
        };
        let mut server = match connected {
            Ok(server) => server,
            Err(error) => return deny(client, "502 Bad Gateway", &format!("{target}: {error}")),
        };
        if tunnel && upstream.is_none() {
            client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
        } else {
            let path = url.path_and_query().map_or("/", |it| it.as_str());
            let mut lines = vec![format!(
                "{method} {} {version}",
                if upstream.is_some() { address } else { path }
            )];
            let hop_only = |line: &&String| {
                let line = line.to_ascii_lowercase();
                line.starts_with("proxy-") || line.starts_with("connection:")
            };
            lines.extend(head[1..].iter().filter(|line| !hop_only(line)).cloned());
            // One request for each connection, so that every request is judged.
            lines.extend((!tunnel).then(|| "Connection: close".into()));
            let login = upstream.as_ref().and_then(|proxy| proxy.basic_auth()?.to_str().ok());
            lines.extend(login.map(|login| format!("Proxy-Authorization: {login}")));
            server.write_all((lines.join("\r\n") + "\r\n\r\n").as_bytes())?;
        }
        if tunnel && upstream.is_some() && !relay_answer(&server, &client)? {
            return Ok(());
        }
        server.write_all(reader.buffer())?;
        splice(client, server)
    }

    /// A name that only a wildcard allows must not lead to this machine or its private network.
    fn connect(&self, target: &HostRule) -> io::Result<TcpStream> {
        let named = self.rules.iter().any(|rule| !rule.is_wildcard() && rule.covers(target));
        let addresses = target.address().to_socket_addrs()?;
        let addresses: Vec<_> = addresses.filter(|it| named || is_public(it.ip())).collect();
        if addresses.is_empty() {
            self.note_refusal(target.to_string());
        }
        TcpStream::connect(&addresses[..])
    }
}

/// Joins a port inside a network namespace to an allowed one on the real loopback.
pub fn forward(listener: TcpListener, target: HostRule) {
    accept_all(listener, move |client| splice(client, TcpStream::connect(target.address())?));
}

fn accept_all(
    listener: TcpListener,
    handle: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
) {
    let handle = Arc::new(handle);
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let handle = handle.clone();
            // Out of threads, the connection is dropped and its client tries again.
            let _ = std::thread::Builder::new().spawn(move || handle(client));
        }
    });
}

fn read_head(reader: &mut impl BufRead) -> io::Result<Vec<String>> {
    let mut head = Vec::new();
    for line in reader.take(MAX_HEAD_BYTES).lines() {
        match line? {
            line if !line.is_empty() => head.push(line),
            _ if head.is_empty() => {}
            _ => return Ok(head),
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

/// Passes on the user's proxy's answer to a `CONNECT`. Returns whether there is a tunnel: without
/// one, that proxy would take the client's next request, which nobody has judged.
fn relay_answer(server: &TcpStream, mut client: &TcpStream) -> io::Result<bool> {
    let mut reader = BufReader::new(server);
    let status = read_head(&mut reader)?.remove(0);
    let is_open = status.split(' ').nth(1).is_some_and(|code| code.starts_with('2'));
    if is_open {
        client.write_all(&[status.as_bytes(), b"\r\n\r\n", reader.buffer()].concat())?;
    } else {
        write!(client, "{status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")?;
    }
    Ok(is_open)
}

fn deny(mut client: TcpStream, status: &str, why: &str) -> io::Result<()> {
    let body = format!("Offshoot's sandbox: {why}\n");
    let length = body.len();
    write!(
        client,
        "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    )
}

fn splice(client: TcpStream, server: TcpStream) -> io::Result<()> {
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to.set_nodelay(true);
        // A clean end is passed on as one; after an error, neither direction is of use.
        let ending =
            if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
        to.shutdown(ending)
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, || pump(&client, &server))?;
        pump(&server, &client)
    })
}
