//! Headless Chromium, driven through `chromedriver`. Both are found on `PATH`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{PATIENCE, Port, Process, wait_until};

/// All but the first two keep the browser off the network.
const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    session: String,
    port: Port,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let (port, profile) = (Port::reserve(), TempDir::new().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", port.number())).env("TMPDIR", profile.path());
        let driver = Process::spawn(&mut command, b"");
        wait_until("chromedriver", || TcpStream::connect(port.address()).is_ok());

        let path = std::env::var_os("PATH").unwrap();
        let binary =
            std::env::split_paths(&path).map(|dir| dir.join("chromium")).find(|it| it.is_file());
        let mut flags = FLAGS.to_vec();
        if nix::unistd::geteuid().is_root() {
            // Chromium refuses to start as root with its sandbox on.
            flags.push("--no-sandbox");
        }
        let options = json!({"binary": binary.expect("no chromium on PATH"), "args": flags});
        let wanted = json!({"goog:chromeOptions": options, "acceptInsecureCerts": true});
        let wanted = json!({"capabilities": {"alwaysMatch": wanted}});
        let answer = request(&port, "POST /session", &wanted).unwrap();
        let session = answer["sessionId"].as_str().unwrap().to_owned();
        let browser = Self { session, port, _driver: driver, _profile: profile };
        browser.go_to(url);
        browser
    }

    pub fn go_to(&self, url: &str) {
        self.post("url", json!({"url": url}));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let params =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": true});
        self.post(
            "goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}),
        );
    }

    /// Clicks the first element that matches, once there is one.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        let click = format!(
            "[document.querySelector({})].map(it => it?.click() ?? !!it)[0]",
            json!(selector)
        );
        wait_until(selector, || self.evaluate(&click) == true);
    }

    pub fn search(&self, text: &str) {
        let filled =
            format!("Object.assign(document.getElementById('filter'), {})", json!({"value": text}));
        self.evaluate(&format!("{filled}.dispatchEvent(new Event('input'))"));
    }

    pub fn count(&self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({}).length", json!(selector)))
            .as_u64()
            .unwrap()
    }

    /// The value of a JavaScript expression in the page.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The visible text of the first element that matches, or nothing.
    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        let found = format!("[document.querySelector({})]", json!(selector));
        let text = format!("{found}.map(it => it?.checkVisibility() ? it.innerText : '')[0]");
        self.evaluate(&text).as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, part: &str) {
        let deadline = Instant::now() + PATIENCE / 2;
        wait_until(part, || {
            assert!(Instant::now() < deadline, "no {part:?} in {selector}:\n{}", self.text("body"));
            self.text(selector).contains(part)
        });
    }

    /// The errors in the console since the last call, which include breaches of the page's policy.
    pub fn errors(&self) -> Value {
        self.post("se/log", json!({"type": "browser"}))
    }

    #[track_caller]
    fn post(&self, command: &str, body: Value) -> Value {
        request(&self.port, &format!("POST /session/{}/{command}", self.session), &body).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = request(&self.port, &format!("DELETE /session/{}", self.session), &json!({}));
    }
}

fn request(port: &Port, method_and_path: &str, body: &Value) -> io::Result<Value> {
    let (host, body) = (port.address(), body.to_string());
    let mut socket = TcpStream::connect(&host)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let head =
        format!("{method_and_path} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {}", body.len());
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;

    let (mut reader, mut length) = (BufReader::new(socket), 0);
    for line in reader.by_ref().lines() {
        match line?.to_lowercase().split_once(':') {
            Some(("content-length", n)) => length = n.trim().parse().map_err(io::Error::other)?,
            Some(_) => {}
            None if length > 0 => break,
            None => {}
        }
    }
    let value = serde_json::from_reader::<_, Value>(reader.take(length))?["value"].take();
    match value.get("error") {
        Some(_) => Err(io::Error::other(value["message"].to_string())),
        None => Ok(value),
    }
}
