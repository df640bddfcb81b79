//! Headless Chromium, driven through WebDriver.

use super::{http, wait_until};
use serde_json::{Value, json};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";

pub struct Browser {
    driver: Child,
    client: reqwest::blocking::Client,
    session: String,
    profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let driver =
            Command::new("chromedriver").arg(format!("--port={port}")).stdout(Stdio::null()).spawn().unwrap();
        let session = format!("http://127.0.0.1:{port}");
        let mut browser = Self { driver, client: http::client(), session, profile: TempDir::new().unwrap() };
        wait_until("chromedriver answers", || {
            browser.client.get(format!("{}/status", browser.session)).send().is_ok()
        });
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars --window-size=1280,1000";
        let mut flags = Vec::from_iter(flags.split_whitespace().map(str::to_owned));
        flags.push(format!("--user-data-dir={}", browser.profile.path().display()));
        // Chromium does not start as root with its sandbox.
        flags.extend(
            (browser.profile.path().metadata().unwrap().uid() == 0).then(|| "--no-sandbox".to_owned()),
        );
        let wanted =
            json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let made = browser.post("/session", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/session/{}", made["sessionId"].as_str().unwrap());
        browser
    }

    fn try_post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let reply = self.client.post(format!("{}{path}", self.session)).json(&body).send().unwrap();
        let (is_good, value) = (reply.status().is_success(), reply.json::<Value>().unwrap()["value"].take());
        if is_good { Ok(value) } else { Err(value) }
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.try_post(path, body).unwrap()
    }

    fn devtools(&self, command: &str, params: Value) -> Value {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": params }))
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.try_post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
            .unwrap_or_default()
    }

    /// The text of the first element that a CSS selector finds, with single spaces.
    pub fn text(&self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector)));
        Vec::from_iter(text.as_str().unwrap_or_default().split_whitespace()).join(" ")
    }

    #[track_caller]
    pub fn wait_for(&self, selector: &str, phrase: &str) {
        wait_until(&format!("{selector} shows {phrase:?}"), || self.text(selector).contains(phrase));
    }

    /// Clicks what an XPath finds. A live part of the page may be replaced just then.
    #[track_caller]
    pub fn click(&self, xpath: &str) {
        wait_until(&format!("{xpath} is clicked"), || {
            let found = self.try_post("/element", json!({ "using": "xpath", "value": xpath })).ok();
            let id = found.and_then(|found| Some(found.as_object()?.values().next()?.as_str()?.to_owned()));
            id.is_some_and(|id| self.try_post(&format!("/element/{id}/click"), json!({})).is_ok())
        });
    }

    /// Types into whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) }] }),
        );
    }

    /// Presses Tab until the element with this text or label has the focus.
    #[track_caller]
    pub fn tab_to(&self, name: &str) {
        let focused = "(document.activeElement.ariaLabel ?? document.activeElement.innerText).trim()";
        wait_until(&format!("{name:?} has the focus"), || {
            self.press(TAB);
            self.evaluate(focused) == name
        });
    }

    /// Checks that the page has had no error and fits its window. Under `MORHUB_SCREENSHOTS` it also leaves
    /// pictures of it in that folder.
    #[track_caller]
    pub fn inspect(&self, name: &str) {
        let mut errors = self.post("/se/log", json!({ "type": "browser" })).as_array().unwrap().clone();
        errors.retain(|error| error["source"] != "network");
        assert_eq!(errors, [] as [Value; 0]);
        for (look, scheme, width) in
            [("narrow", "light", 400), ("dark", "dark", 1280), ("light", "light", 1280)]
        {
            let features = [json!({ "name": "prefers-color-scheme", "value": scheme })];
            self.devtools("Emulation.setEmulatedMedia", json!({ "features": features }));
            let resize = |height: Value| {
                let size =
                    json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
                self.devtools("Emulation.setDeviceMetricsOverride", size)
            };
            resize(600.into());
            assert_eq!(self.evaluate("document.documentElement.scrollWidth"), width, "{name} is too wide");
            if let Ok(folder) = std::env::var("MORHUB_SCREENSHOTS") {
                resize(self.evaluate("document.documentElement.scrollHeight"));
                let picture = morhub_schemas::decode_bytes(
                    &self.devtools("Page.captureScreenshot", json!({}))["data"].clone().into(),
                );
                std::fs::write(format!("{folder}/{name}-{look}.png"), picture.unwrap()).unwrap();
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.client.delete(&self.session).send().ok();
        self.driver.kill().and_then(|()| self.driver.wait()).ok();
    }
}
