//! Just enough HTTP/1.1 on loopback: one request per connection, sent exactly as written.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::waiting::PATIENCE;

/// A request or a response.
#[derive(Clone, Debug)]
pub struct Message {
    /// The request line or status line.
    pub start: String,
    /// By lowercase name.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn new(start: &str, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> Self {
        let headers = headers.iter().map(|(name, value)| (name.to_lowercase(), value.to_string()));
        Self { start: start.to_owned(), headers: headers.collect(), body: body.into() }
    }

    pub fn response(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self::new(&format!("HTTP/1.1 {status} Scripted"), &[("content-type", content_type)], body)
    }

    /// The path of a request, or the status of a response.
    pub fn subject(&self) -> &str {
        self.start.split(' ').nth(1).unwrap_or_default()
    }

    /// Sends this request to a loopback port, and reads the head of the response.
    pub fn send(&self, port: u16) -> (Self, BufReader<TcpStream>) {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        self.write_to(&mut stream).unwrap();
        let mut rest = BufReader::new(stream);
        (Self::read_head(&mut rest).unwrap(), rest)
    }

    /// Sends this request to a loopback port, and reads the whole response.
    pub fn fetch(&self, port: u16) -> Self {
        let (head, mut rest) = self.send(port);
        head.with_body(&mut rest).unwrap()
    }

    fn read_head(reader: &mut impl BufRead) -> io::Result<Self> {
        let start = line(reader)?;
        let mut headers = BTreeMap::new();
        while let Some((name, value)) = line(reader)?.split_once(':') {
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        Ok(Self { start, headers, body: Vec::new() })
    }

    fn with_body(mut self, reader: &mut impl BufRead) -> io::Result<Self> {
        if self.headers.remove("transfer-encoding").is_some() {
            while let size @ 1.. = u64::from_str_radix(&line(reader)?, 16).unwrap_or(0) {
                reader.take(size).read_to_end(&mut self.body)?;
                line(reader)?;
            }
        } else if let Some(length) = self.headers.get("content-length") {
            reader.take(length.parse().map_err(io::Error::other)?).read_to_end(&mut self.body)?;
        }
        Ok(self)
    }

    fn write_to(&self, stream: &mut TcpStream) -> io::Result<()> {
        let mut headers = self.headers.clone();
        headers.insert("content-length".into(), self.body.len().to_string());
        headers.insert("connection".into(), "close".into());
        let headers: String = headers.iter().map(|(k, v)| format!("{k}: {v}\r\n")).collect();
        stream.write_all(
            &[format!("{}\r\n{headers}\r\n", self.start).as_bytes(), &self.body].concat(),
        )
    }
}

fn line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    if reader.read_line(&mut line)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(line.trim_end().to_owned())
}

/// A server on a free loopback port, until it is dropped.
pub struct Listener {
    pub port: u16,
    closed: Arc<AtomicBool>,
}

impl Listener {
    pub fn start(answer: impl Fn(Message) -> Message + Send + Sync + 'static) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let listener = Self { port: socket.local_addr().unwrap().port(), closed: Arc::default() };
        let (closed, answer) = (listener.closed.clone(), Arc::new(answer));
        thread::spawn(move || {
            let open = socket.incoming().take_while(|_| !closed.load(Ordering::SeqCst));
            for mut stream in open.flatten() {
                let answer = answer.clone();
                thread::spawn(move || {
                    let mut reader = BufReader::new(stream.try_clone()?);
                    let request = Message::read_head(&mut reader)?.with_body(&mut reader)?;
                    answer(request).write_to(&mut stream)
                });
            }
        });
        listener
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        // Wakes the accepting thread, so that it sees the flag.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
