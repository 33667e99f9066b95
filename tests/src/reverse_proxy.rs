//! A real nginx or Caddy on loopback, in front of a server that a test has started.

use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::http::Client;
use crate::stores::server_setting;

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// The block of code in this language in the manual's page on the web.
/// If there are several, it is the last.
pub fn documented(language: &str) -> &'static str {
    let block = include_str!("../../docs/web.md").rsplit_once(&format!("```{language}\n"));
    block.and_then(|(_, rest)| rest.split("```").next()).expect("the page has such a block")
}

/// A port for a program that cannot be given port 0, or that must come back on the same one.
pub struct Port {
    pub address: String,
    /// Other tests pass over a number that is taken for UDP, even while nothing listens on it.
    _claim: UdpSocket,
}

impl Port {
    pub fn claim() -> Self {
        let free = (0..1000).find_map(|_| {
            // Below the ports that the system hands out.
            let address = format!("127.0.0.1:{}", fastrand::u16(10_000..14_000));
            let _claim = UdpSocket::bind(&address).ok()?;
            TcpListener::bind(&address).ok().map(|_| Self { address, _claim })
        });
        free.expect("a free port")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Nginx,
    Caddy,
}

/// A running proxy, which is killed when it is dropped.
pub struct ReverseProxy {
    pub client: Client,
    process: Child,
    folder: TempDir,
    _port: Port,
}

impl ReverseProxy {
    /// One that is set up as the manual says.
    pub fn documented(kind: Kind, upstream: &Client) -> Self {
        let language = if kind == Kind::Nginx { "nginx" } else { "caddyfile" };
        Self::start(kind, documented(language), upstream)
    }

    /// `site` is written as in the manual: for port 80 or `example.com`, and an app on port 3000.
    pub fn start(kind: Kind, site: &str, upstream: &Client) -> Self {
        let (folder, port) = (TempDir::new().expect("a folder"), Port::claim());
        let site = replaced(site, "127.0.0.1:3000", upstream.address());
        let mut command = match kind {
            Kind::Nginx => nginx(&site, &port, folder.path()),
            Kind::Caddy => caddy(&site, &port, folder.path()),
        };
        let log = File::create(folder.path().join("log")).expect("a log");
        command.current_dir(&folder).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        let process = command.spawn().expect("the proxy's program runs");
        let mut proxy = Self { client: Client::new(&port.address), process, folder, _port: port };
        proxy.wait_until_it_listens(kind);
        proxy
    }

    /// Goes by the proxy's own word, so that no request is sent to a port that it failed to get.
    fn wait_until_it_listens(&mut self, kind: Kind) {
        let started = Instant::now();
        while !match kind {
            Kind::Nginx => self.folder.path().join("pid").exists(),
            Kind::Caddy => self.log().contains("serving initial configuration"),
        } {
            let is_running = self.process.try_wait().expect("its status").is_none();
            assert!(is_running && started.elapsed() < TIME_LIMIT, "{kind:?} does not start");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

impl Drop for ReverseProxy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("the proxy's log:\n{}", self.log());
        }
    }
}

fn nginx(site: &str, port: &Port, folder: &Path) -> Command {
    let site = replaced(site, "listen 80;", &format!("listen {};", port.address));
    let buffers = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let buffers = buffers.map(|name| format!("{name}_temp_path {name};")).concat();
    // Its default user may not exist here.
    let [user, group] = ["-un", "-gn"].map(|flag| {
        let name = Command::new("id").arg(flag).output().expect("`id` runs").stdout;
        String::from_utf8_lossy(&name).trim().to_owned()
    });
    // As one process, so that killing it leaves no worker behind.
    let settings = format!(
        "daemon off; master_process off; pid pid; lock_file lock; error_log stderr; events {{}}
        user '{user}' '{group}';
        http {{ access_log off; {buffers}\n{site} }}"
    );
    fs::write(folder.join("nginx.conf"), settings).expect("its settings are written");
    let mut command = Command::new(server_setting("EVENFOLD_TEST_NGINX"));
    command.env_clear().arg("-p").arg(folder).args(["-c", "nginx.conf", "-e", "stderr"]);
    command
}

fn caddy(site: &str, port: &Port, folder: &Path) -> Command {
    let site =
        replaced(site, "example.com {", &format!("http://{} {{\nbind 127.0.0.1", port.address));
    let settings = format!("{{\nadmin off\nauto_https off\nocsp_stapling off\n}}\n{site}");
    fs::write(folder.join("Caddyfile"), settings).expect("its settings are written");
    let mut command = Command::new(server_setting("EVENFOLD_TEST_CADDY"));
    // It then knows of no outward proxy, and keeps its files in the folder.
    command.env_clear().env("HOME", folder).args(["run", "--config", "Caddyfile"]);
    command
}

/// An address that was left as it is would not be the test's own.
fn replaced(site: &str, from: &str, to: &str) -> String {
    assert_eq!(site.matches(from).count(), 1, "the set-up must have `{from}` once");
    site.replace(from, to)
}
