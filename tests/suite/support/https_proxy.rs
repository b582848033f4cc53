//! A stand-in for Anthropic's login hosts, whose addresses Claude Code does not let one change.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use super::programs::{self, finish};
use super::world::World;

/// Accepts any CONNECT, ends its TLS, and passes what is inside to one loopback port.
const PROXY: &str = r#"
const [fs, http, net, tls] = ["fs", "http", "net", "tls"].map((name) => require(name));
const identity = { key: fs.readFileSync("key.pem"), cert: fs.readFileSync("cert.pem") };
const proxy = http.createServer().on("connect", (_, socket) => {
  socket.write("HTTP/1.1 200 OK\r\n\r\n");
  const inside = new tls.TLSSocket(socket, { isServer: true, ...identity });
  const target = net.connect(process.argv[1], "127.0.0.1");
  for (const stream of [socket, inside, target]) stream.on("error", () => {});
  inside.pipe(target).pipe(inside);
});
proxy.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${proxy.address().port}`));
"#;

/// The world's `HTTPS_PROXY`, with a certificate that only the world trusts, until it is dropped.
pub struct HttpsProxy(Child);

impl HttpsProxy {
    pub fn start(world: &World, target_port: u16) -> Self {
        let request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
                       -addext subjectAltName=DNS:*.claude.com,DNS:*.anthropic.com";
        let mut openssl = world.program(which::which("openssl").expect("openssl is on PATH"));
        finish(openssl.args(request.split(' ')).current_dir(&world.root)).success();

        let mut node = programs::node_tool(world, "node");
        node.args(["-e", PROXY, &target_port.to_string()]).current_dir(&world.root);
        let mut proxy = Self(node.stdout(Stdio::piped()).spawn().unwrap());
        let url = BufReader::new(proxy.0.stdout.take().unwrap()).lines().next();
        world.env("HTTPS_PROXY", url.expect("the proxy starts").unwrap());
        world.env("NO_PROXY", "127.0.0.1");
        world.env("NODE_EXTRA_CA_CERTS", world.root.join("cert.pem"));
        proxy
    }
}

impl Drop for HttpsProxy {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
