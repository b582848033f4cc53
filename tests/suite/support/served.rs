//! A running `offshoot serve --http`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc;

use super::waiting::PATIENCE;
use super::world::World;

/// An HTTP server on a free loopback port, until it is dropped.
pub struct HttpServer {
    pub port: u16,
    process: Child,
}

impl HttpServer {
    pub fn start(world: &World) -> Self {
        let mut command = world.command();
        command.args(["serve", "--http", "127.0.0.1:0"]).stdin(Stdio::null());
        let mut server = Self { port: 0, process: command.stderr(Stdio::piped()).spawn().unwrap() };
        let log = BufReader::new(server.process.stderr.take().unwrap());
        let (sender, ports) = mpsc::channel();
        std::thread::spawn(move || {
            for line in log.lines().map_while(Result::ok) {
                eprintln!("server: {line}");
                if let Some(port) = announced_port(&line) {
                    let _ = sender.send(port);
                }
            }
        });
        server.port = ports.recv_timeout(PATIENCE).expect("the server announces its URL");
        server
    }

    /// The URL for a transport, `http` or `sse`.
    pub fn url(&self, transport: &str) -> String {
        let path = if transport == "sse" { "sse" } else { "mcp" };
        format!("http://127.0.0.1:{}/{path}", self.port)
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn announced_port(line: &str) -> Option<u16> {
    line.split("http://127.0.0.1:").find_map(|rest| rest.split_once("/mcp")?.0.parse().ok())
}
