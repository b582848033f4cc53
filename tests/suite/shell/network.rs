//! What a sandbox can reach. Every server here is the test's own, on loopback; names under `.test`
//! exist only in the test's stand-in for the user's proxy.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{assert_has, await_output, each};
use crate::support::http::{Listener, Message};
use crate::support::{World, programs};

const CURL: &str = "curl -sSf -m 20";

/// A web server that notes what it is asked.
struct Site {
    listener: Listener,
    requests: Arc<Mutex<Vec<Message>>>,
}

impl Site {
    fn start(page: &'static str) -> Self {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let noted = requests.clone();
        let listener = Listener::start(move |request| {
            noted.lock().unwrap().push(request);
            Message::response(200, "text/plain", page)
        });
        Self { listener, requests }
    }

    /// One that the user has set as their proxy, with the login `user:hunter2`.
    fn upstream(world: &World) -> Self {
        let site = Self::start("relayed\n");
        for name in ["HTTP_PROXY", "HTTPS_PROXY"] {
            world.env(name, format!("http://user:hunter2@{}", site.address()));
        }
        site
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.listener.port)
    }

    fn asked(&self) -> Vec<String> {
        self.requests.lock().unwrap().iter().map(|it| it.subject().to_owned()).collect()
    }
}

/// A task that runs JavaScript on the pinned Node.
fn node(world: &World, script: &str) -> String {
    world.env("PATH", programs::path_with_tools());
    format!("node --input-type=module <<'END'\n{script}\nEND")
}

fn with_network(task: &str, hosts: Value) -> Value {
    json!({"task": task, "inputs": {"network": hosts}})
}

each_mechanism!(only_a_named_local_port_is_reached, "needs curl");
fn only_a_named_local_port_is_reached(world: World) {
    let (open, closed) = (Site::start("open\n"), Site::start("closed\n"));
    world.settings(&format!("allow.network = {}", json!([open.address(), closed.address()])));
    let ways = |site: &Site| {
        ["", "--noproxy ''", "--noproxy '' --proxytunnel"]
            .map(|way| format!("{CURL} {way} http://{}/ || echo no\n", site.address()))
            .concat()
    };
    let client = world.server();
    let card = client.run(with_network(&(ways(&open) + &ways(&closed)), json!([open.address()])));
    assert_eq!(card["summary"], "open\nopen\nopen\nno\nno\nno", "{card}");
    assert_eq!((open.asked().len(), closed.asked().len()), (3, 0));
    assert_has(&client.evidence(&card)["observed"]["refused_hosts"], &closed.address());
}

each_mechanism!(allowed_hosts_go_through_the_users_proxy_and_its_login_stays_outside, "needs curl");
fn allowed_hosts_go_through_the_users_proxy_and_its_login_stays_outside(world: World) {
    let upstream = Site::upstream(&world);
    world.settings("allow.network = ['*.allowed.test']");
    let task = format!(
        "{CURL} http://a.allowed.test/page; {CURL} https://a.allowed.test/
        for url in http://b.allowed.test https://other.test http://a.allowed.test:8080; do
            {CURL} $url 2>&1 | grep -o 403; done; env | grep -c hunter2; true"
    );
    let client = world.server();
    let card = client.run(with_network(&task, json!(["a.allowed.test"])));
    assert_eq!(card["summary"], "relayed\n403\n403\n403\n0", "{card}");
    assert_eq!(upstream.asked(), ["http://a.allowed.test/page", "a.allowed.test:443"]);
    for request in upstream.requests.lock().unwrap().iter() {
        assert_eq!(request.headers["proxy-authorization"], "Basic dXNlcjpodW50ZXIy");
    }
    let refused = client.evidence(&card)["observed"]["refused_hosts"].take();
    assert_eq!(
        each(&refused, "host"),
        ["a.allowed.test:8080", "b.allowed.test:80", "other.test:443"]
    );
    assert_has(&refused[0]["remedy"], "allow.network");
}

each_mechanism!(a_tunnel_that_the_users_proxy_refuses_carries_nothing_more, "needs the npm tools");
fn a_tunnel_that_the_users_proxy_refuses_carries_nothing_more(world: World) {
    use std::io::{BufRead, BufReader, Write};

    // Like a real proxy, this one keeps the connection for another request.
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    world.env("HTTPS_PROXY", format!("http://{}", upstream.local_addr().unwrap()));
    let asked = std::thread::spawn(move || {
        let (stream, _) = upstream.accept().unwrap();
        let mut lines: Vec<_> = BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .inspect(|line| {
                if line.is_empty() {
                    let _ = (&stream)
                        .write_all(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n");
                }
            })
            .collect();
        lines.retain(|line| !line.is_empty());
        lines
    });
    world.settings("always.network = ['allowed.test']");
    let script = r"import net from 'net';
        const proxy = net.connect(new URL(process.env.HTTPS_PROXY).port, '127.0.0.1');
        const ask = host => proxy.write(`CONNECT ${host}:443 HTTP/1.1\r\n\r\n`);
        proxy.on('error', () => {}).once('data', answer => {
            console.log(`${answer}`.split(' ')[1]); ask('other.test'); proxy.end(); });
        ask('allowed.test');";
    assert_eq!(world.server().run(json!({"task": node(&world, script)}))["summary"], "502");
    assert_eq!(asked.join().unwrap(), ["CONNECT allowed.test:443 HTTP/1.1"]);
}

#[cfg(target_os = "linux")]
each_mechanism!(a_pair_of_sockets_sends_to_no_other, "needs Perl");
#[cfg(target_os = "linux")]
fn a_pair_of_sockets_sends_to_no_other(world: World) {
    let path = world.root.join("socket");
    let socket = std::os::unix::net::UnixDatagram::bind(&path).unwrap();
    socket.set_nonblocking(true).unwrap();
    let task = format!(
        "perl -MSocket -e 'print q(datagrams, ) if socketpair(A, B, AF_UNIX, SOCK_DGRAM, 0);
            send(A, 1, 0, pack_sockaddr_un(shift));
            print q(streams) if socketpair(C, D, AF_UNIX, SOCK_STREAM, 0)' {}",
        path.display()
    );
    world.sh(&task);
    assert_eq!(socket.recv(&mut [0]).unwrap(), 1, "outside, the probe gets through");
    let client = world.server();
    let card = client.run(json!({"task": task}));
    // Only the newest Landlock judges where a datagram goes, so under it there is no such pair.
    let has_mounts = client.evidence(&card)["context"]["sandbox"] == "bubblewrap";
    assert_eq!(card["summary"], if has_mounts { "datagrams, streams" } else { "streams" });
    assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

each_mechanism!(a_check_that_was_refused_a_host_is_unchecked, "needs curl");
fn a_check_that_was_refused_a_host_is_unchecked(world: World) {
    let _upstream = Site::upstream(&world);
    world.settings("allow.network = ['packages.test']");
    let (client, fetch) = (world.server(), format!("{CURL} http://packages.test/"));
    let run = |check: &str, hosts: Value| {
        client
            .run(json!({"task": "echo x > made", "checks": [check], "inputs": {"network": hosts}}))
    };
    let card = run(&fetch, json!([]));
    assert_eq!(card["verdict"], "unchecked");
    ["packages.test:80", "allow.network"].iter().for_each(|it| assert_has(&card["cause"], it));
    assert_eq!(run(&fetch, json!(["packages.test"]))["verdict"], "verified");
    // A tool that calls home in passing does not excuse a failing test.
    let failing = format!("{fetch} 2>/dev/null; echo 1 test failed; false");
    assert_eq!(run(&failing, json!([]))["verdict"], "refuted");
}

#[test]
fn registries_stands_for_the_usual_package_hosts() {
    let world = World::new();
    let (client, asking) = (world.server(), with_network("true", json!(["index.crates.io"])));
    assert_has(client.spawn_refusal(asking.clone()), "allow.network");
    world.settings("always.network = ['registries']");
    assert_eq!(client.run(asking)["status"], "done");
    let manifest = client.part(&client.run(json!({"task": "true"})), "inputs");
    ["*.crates.io", "pypi.org", "*.npmjs.org"].iter().for_each(|it| assert_has(&manifest, it));
}

#[cfg(target_os = "linux")]
each_mechanism!(other_sockets_are_out_of_reach, "needs the npm tools");
#[cfg(target_os = "linux")]
fn other_sockets_are_out_of_reach(world: World) {
    use std::io::ErrorKind;
    use std::net::UdpSocket;
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixListener};

    // Even in a directory that the child may read.
    let (shared, name) = (world.root.join("shared"), world.root.display().to_string());
    std::fs::create_dir(&shared).unwrap();
    world.settings(&format!("always.read = {}", json!([shared])));
    let by_path = UnixListener::bind(shared.join("socket")).unwrap();
    let by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let targets = json!([
        {"path": shared.join("socket")}, {"path": format!("\0{name}")},
        {"host": "127.0.0.1", "port": tcp.local_addr().unwrap().port()},
    ]);
    let script = format!(
        "import net from 'net'; import dgram from 'dgram';
        for (const target of {targets}) console.log(await new Promise(done =>
            net.connect(target, () => done('reached')).on('error', () => done('no'))));
        await new Promise(done =>
            dgram.createSocket('udp4').on('error', done).send('x', {}, '127.0.0.1', done));
        process.exit();",
        udp.local_addr().unwrap().port()
    );
    let task = node(&world, &script);
    assert_eq!(world.sh(&task), "reached\nreached\nreached", "outside, the probe gets through");
    [&by_path, &by_name].iter().for_each(|it| drop(it.accept().unwrap()));
    tcp.accept().unwrap();
    udp.recv(&mut [0]).unwrap();

    let card = world.server().run(json!({"task": task}));
    assert_eq!(card["summary"], "no\nno\nno", "{card}");
    udp.set_nonblocking(true).unwrap();
    assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

each_mechanism!(a_child_and_its_checks_use_their_own_servers, "needs the npm tools");
fn a_child_and_its_checks_use_their_own_servers(world: World) {
    let script = "import net from 'net'; import http from 'http';
        const listen = (server, at) => new Promise(done => server.listen(at, () => done(server)));
        const web = await listen(http.createServer((_, reply) => reply.end('web')), 0);
        console.log(await (await fetch(`http://localhost:${web.address().port}`)).text());
        for (const path of [`${process.env.TMPDIR}/s`, 'here.sock', `\\0own-${web.address().port}`]) {
            await listen(net.createServer(peer => peer.end('unix')), path);
            console.log(`${await new Promise(done => net.connect(path).on('data', done))}`);
        }
        process.exit();";
    let task = node(&world, script);
    let card = world.server().run(json!({"task": task, "checks": [task], "write": []}));
    assert_eq!(card["summary"], "web\nunix\nunix\nunix", "{card}");
    assert_eq!(card["verdict"], "verified", "{card}");
}

each_mechanism!(two_children_on_one_port_never_reach_each_other, "needs the npm tools");
fn two_children_on_one_port_never_reach_each_other(world: World) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let serve = |name: &str, then: &str| {
        let script = format!(
            "import net from 'net';
            const ask = () => new Promise(done =>
                net.connect({port}, '127.0.0.1').on('data', done).on('error', () => done('refused')));
            const own = net.createServer(peer => peer.end('{name}'));
            const clash = await new Promise(done =>
                own.on('error', error => done(`${{error.code}} `)).listen({port}, '127.0.0.1', () => done('')));
            console.log(`${{clash}}${{await ask()}}`); {then}"
        );
        json!({"task": node(&world, &script)})
    };
    let (first, second) = (serve("first", ""), serve("second", "process.exit()"));
    let client = world.server();
    let first = client.spawn(first);
    await_output(&client, &first, "first");
    let has_own_network = client.evidence(&first)["context"]["sandbox"] == "bubblewrap";
    let expected = if has_own_network { "second" } else { "EADDRINUSE refused" };
    assert_eq!(client.run(second)["summary"], expected);
}

each_mechanism!(nodes_fetch_uses_the_proxy, "needs the npm tools");
fn nodes_fetch_uses_the_proxy(world: World) {
    let upstream = Site::upstream(&world);
    world.settings("always.network = ['packages.test']");
    let task =
        node(&world, "await fetch('https://packages.test/').catch(() => {}); process.exit()");
    world.server().run(json!({"task": task}));
    assert_eq!(upstream.asked().first().map(String::as_str), Some("packages.test:443"));
}

each_mechanism!(maven_uses_the_proxy, "needs Maven");
fn maven_uses_the_proxy(world: World) {
    let upstream = Site::upstream(&world);
    world.settings("always.network = ['packages.test']");
    let mirror = "<id>m</id><mirrorOf>*</mirrorOf><url>https://packages.test/</url>";
    world.write(
        "s.xml",
        format!("<settings><mirrors><mirror>{mirror}</mirror></mirrors></settings>"),
    );
    let card =
        world.server().run(json!({"task": "mvn -B -q -s s.xml a:b:1:c; ls -d ~/.m2/repository"}));
    assert_eq!(card["status"], "done", "{card}");
    assert_eq!(upstream.asked().first().map(String::as_str), Some("packages.test:443"), "{card}");
}
