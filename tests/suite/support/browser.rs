//! Headless Chromium, driven over its debugging pipe.

use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::path::Path;
use std::process::{Child, Stdio};

use base64::Engine;
use command_fds::{CommandFdExt, FdMapping};
use serde_json::{Value, json};

use super::{World, eventually};

/// One tab, until it is dropped.
pub struct Browser {
    process: Child,
    input: PipeWriter,
    output: BufReader<PipeReader>,
    session: Option<Value>,
    last_id: u64,
    /// Uncaught exceptions, and what the page's security policy refused.
    pub errors: Vec<Value>,
}

impl Browser {
    pub fn start(world: &World) -> Self {
        let program = which::which("chromium").expect("install the package chromium");
        let ((theirs_in, input), (output, theirs_out)) =
            (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        let mut command = world.program(program);
        // Its own sandbox cannot start as root.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.args(["--headless", "--disable-gpu", "--remote-debugging-pipe"]);
        command.args([
            "--disable-background-networking",
            "--disable-dev-shm-usage",
            "--no-first-run",
        ]);
        command.arg(format!("--user-data-dir={}", world.root.join("browser").display()));
        let pipes = vec![
            FdMapping { parent_fd: theirs_in.into(), child_fd: 3 },
            FdMapping { parent_fd: theirs_out.into(), child_fd: 4 },
        ];
        command.fd_mappings(pipes).unwrap().stdout(Stdio::null()).stderr(Stdio::null());
        let process = command.spawn().unwrap();
        drop(command);
        let output = BufReader::new(output);
        let mut browser =
            Self { process, input, output, session: None, last_id: 0, errors: Vec::new() };
        let tab = browser.send("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.send("Target.attachToTarget", attach)["sessionId"].take());
        browser.send("Runtime.enable", json!({}));
        browser.send("Log.enable", json!({}));
        browser.resize(1280, 760);
        browser
    }

    fn send(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": params});
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        write!(self.input, "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.output.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has gone");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.errors.push(message);
            }
        }
    }

    pub fn open(&mut self, url: &str) {
        self.send("Page.navigate", json!({"url": url}));
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1.5, "mobile": false});
        self.send("Emulation.setDeviceMetricsOverride", size);
    }

    /// `light` or `dark`.
    pub fn prefer(&mut self, scheme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.send("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    pub fn evaluate(&mut self, script: &str) -> Value {
        let mut reply =
            self.send("Runtime.evaluate", json!({"expression": script, "returnByValue": true}));
        reply["result"]["value"].take()
    }

    /// Waits for an element that matches `selector` and holds `text`, then runs `action` on it.
    #[track_caller]
    fn with(&mut self, selector: &str, text: &str, action: &str) {
        let (selector, text) = (json!(selector), json!(text));
        let script = format!(
            "[...document.querySelectorAll({selector})].filter(it => it.textContent.includes({text}))\
             .slice(0, 1).map(it => {action}).length"
        );
        eventually(&format!("{text} in {selector}"), || self.evaluate(&script) == 1);
    }

    #[track_caller]
    pub fn see(&mut self, selector: &str, text: &str) {
        self.with(selector, text, "it");
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str, text: &str) {
        self.with(selector, text, "it.click()");
    }

    pub fn screenshot(&mut self, file: &Path) {
        let shot = self.send("Page.captureScreenshot", json!({}));
        let bytes =
            base64::engine::general_purpose::STANDARD.decode(shot["data"].as_str().unwrap());
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, bytes.unwrap()).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
