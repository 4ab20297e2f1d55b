//! Headless Chromium, driven over its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::harness::wait_until;

pub struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    /// All that it has said unasked.
    pub events: Vec<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let _profile = tempfile::tempdir().unwrap();
        // It reads descriptor 3, and writes to 4.
        let line = r#"exec chromium --headless --no-sandbox --disable-gpu --disable-dev-shm-usage --no-proxy-server \
                      --hide-scrollbars --remote-debugging-pipe --user-data-dir="$0" 3<&0 4>&1 >/dev/null 2>&1"#;
        let mut command = Command::new("sh");
        let mut process = command
            .args(["-c", line])
            .arg(_profile.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, answers, session: None, calls: 0, events: Vec::new(), _profile };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        browser.session = Some(
            browser.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}))["sessionId"]
                .take(),
        );
        _ = ["Network.enable", "Runtime.enable", "Log.enable"].map(|method| browser.call(method, json!({})));
        browser
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        self.session.iter().for_each(|session| call["sessionId"] = session.clone());
        write!(self.process.stdin.as_ref().unwrap(), "{call}\0").unwrap();
        loop {
            let mut line = Vec::new();
            assert!(self.answers.read_until(0, &mut line).unwrap() > 0, "Chromium has ended");
            let mut message: Value = serde_json::from_slice(&line[..line.len() - 1]).unwrap();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub fn value(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}))["result"]["value"]
            .take()
    }

    #[track_caller]
    pub fn wait_for(&mut self, expression: &str) {
        wait_until(expression, || self.value(expression) == true);
    }

    pub fn set_screen(&mut self, width: u32, scheme: &str) {
        self.call(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}),
        );
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// Leaves it in `target/tmp`, for a person to look at.
    pub fn screenshot(&mut self, name: &str) {
        let picture = self.call("Page.captureScreenshot", json!({"captureBeyondViewport": true}));
        let bytes = data_encoding::BASE64.decode(picture["data"].as_str().unwrap().as_bytes()).unwrap();
        std::fs::write(format!("{}/{name}.png", env!("CARGO_TARGET_TMPDIR")), bytes).unwrap();
    }
}

impl Drop for Browser {
    /// It ends when its pipe does.
    fn drop(&mut self) {
        _ = self.process.wait();
    }
}
