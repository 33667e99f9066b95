//! Headless Chromium, driven through the few WebDriver calls that the tests need.

pub mod devices;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use evenfold_tests::http::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

const TIME_LIMIT: Duration = Duration::from_secs(120);

pub struct Browser {
    client: Client,
    session: String,
    _driver: Driver,
    _profile: TempDir,
}

struct Driver(Child);

impl Browser {
    pub fn start() -> Self {
        let mut driver = Command::new(on_path(&["chromedriver"]));
        let mut driver = Driver(driver.arg("--port=0").stdout(Stdio::piped()).spawn().unwrap());
        let port = BufReader::new(driver.0.stdout.as_mut().unwrap()).lines().find_map(|line| {
            Some(line.unwrap().split_once("successfully on port ")?.1.replace('.', ""))
        });
        let client = Client::new(format!("127.0.0.1:{}", port.expect("chromedriver starts")));

        let profile = TempDir::new().unwrap();
        let folder = format!("--user-data-dir={}", profile.path().display());
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--window-size=1300,1000",
            &folder,
            // It is to reach nothing but the shop.
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-quic",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // Chromium's sandbox does not start for root.
        if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n") {
            flags.push("--no-sandbox");
        }
        let binary = on_path(&["chromium", "chromium-browser", "google-chrome"]);
        let wishes = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"binary": binary, "args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
            "timeouts": {"implicit": 100_000},
        }}});
        let session = client.post("/session", wishes).ok()["value"]["sessionId"].take();
        let session = format!("/session/{}", session.as_str().unwrap());
        Self { client, session, _driver: driver, _profile: profile }
    }

    fn call(&self, path: &str, body: Value) -> Value {
        self.client.post(&format!("{}/{path}", self.session), body).ok()["value"].take()
    }

    /// Opens a page in a new tab, switches to it, and gives the tab's handle.
    pub fn open_tab(&self, url: &str) -> Value {
        let tab = self.call("window/new", json!({"type": "tab"}))["handle"].take();
        self.switch_to(&tab);
        self.call("url", json!({"url": url}));
        tab
    }

    pub fn switch_to(&self, tab: &Value) {
        self.call("window", json!({"handle": tab}));
    }

    fn element(&self, selector: &str) -> String {
        let found = self.call("element", json!({"using": "css selector", "value": selector}));
        let id = found.as_object().and_then(|found| found.values().next()?.as_str());
        format!("element/{}", id.unwrap())
    }

    pub fn click(&self, selector: &str) {
        self.call(&format!("{}/click", self.element(selector)), json!({}));
    }

    /// Clicks a button that asks a question, and agrees.
    pub fn click_and_confirm(&self, selector: &str) {
        self.click(selector);
        self.call("alert/accept", json!({}));
    }

    /// Moves the mouse onto an element.
    pub fn point_at(&self, selector: &str) {
        let found = self.call("element", json!({"using": "css selector", "value": selector}));
        let to = |x: i8| json!({"type": "pointerMove", "origin": found, "x": x, "y": 0});
        let mouse = json!({"type": "pointer", "id": "mouse", "actions": [to(2), to(0)]});
        self.call("actions", json!({"actions": [mouse]}));
    }

    /// Replaces what a field holds, by typing.
    pub fn fill(&self, selector: &str, text: &str) {
        let field = self.element(selector);
        self.call(&format!("{field}/clear"), json!({}));
        self.call(&format!("{field}/value"), json!({"text": text}));
    }

    /// Runs the body of a function in the page, and gives what it returns, once that is settled.
    pub fn run(&self, script: &str) -> Value {
        self.call("execute/sync", json!({"script": script, "args": []}))
    }

    /// Waits until an expression is true in the page.
    #[track_caller]
    pub fn until_true(&self, expression: &str) {
        let started = Instant::now();
        while self.run(&format!("return {expression}")) != true {
            assert!(started.elapsed() < TIME_LIMIT, "{expression} stays false");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// The visible text of each element that matches.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])]
            .filter((node) => node.checkVisibility({visibilityProperty: true}))
            .map((node) => node.textContent)";
        let texts = self.call("execute/sync", json!({"script": script, "args": [selector]}));
        serde_json::from_value(texts).unwrap()
    }

    /// Waits until the visible elements that match have exactly these texts.
    #[track_caller]
    pub fn shows(&self, selector: &str, expected: &[&str]) {
        self.until(selector, |texts| texts == expected);
    }

    #[track_caller]
    pub fn until(&self, selector: &str, holds: impl Fn(&[String]) -> bool) {
        let started = Instant::now();
        while !holds(&self.texts(selector)) {
            assert!(started.elapsed() < TIME_LIMIT, "{selector} stays {:?}", self.texts(selector));
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// What the pages have logged as errors: exceptions, failed loads and breaches of their policy.
    pub fn errors(&self) -> Value {
        self.call("se/log", json!({"type": "browser"}))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Ends Chromium, which would outlive its driver.
        let end = || self.client.send("DELETE", &self.session, "");
        let _ = std::thread::scope(|scope| scope.spawn(end).join());
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn on_path(names: &[&str]) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let places = |name| std::env::split_paths(&path).map(move |folder| folder.join(name));
    let program = names.iter().flat_map(places).find(|program| program.is_file());
    program.unwrap_or_else(|| panic!("{} is not on the PATH: run .ci/browser", names[0]))
}
