//! PostgreSQL servers and poolers of a test's own, run by the scripts in `.ci`.

use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// A server that ends when it is dropped.
pub struct Server {
    folder: Folder,
    url: String,
}

impl Server {
    pub fn start() -> Self {
        let folder = Folder::of("postgres");
        Self { url: run(&mut folder.script("start")), folder }
    }

    /// A copy that follows this server, asynchronously unless this one is told to wait for it.
    pub fn standby(&self) -> Self {
        let folder = Folder::of("postgres");
        Self { url: run(folder.script("standby").arg(self.folder())), folder }
    }

    /// Makes a server that was killed a standby of `primary`, at its old address.
    pub fn follow(&self, primary: &Self) {
        run(self.folder.script("standby").arg(primary.folder()));
    }

    pub fn promote(&self) {
        run(&mut self.folder.script("promote"));
    }

    pub fn kill(&self) {
        run(&mut self.folder.script("kill"));
    }

    /// Stops it as a crash would, and starts it again.
    pub fn restart(&self) {
        run(&mut self.folder.script("restart"));
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn folder(&self) -> &Path {
        self.folder.files.path()
    }
}

/// PgBouncer in transaction mode. It ends when it is dropped.
pub struct Pooler {
    folder: Folder,
    url: String,
    sessions: usize,
}

impl Pooler {
    /// A pooler with so many sessions on the server in the folder `server`.
    pub fn before(server: impl AsRef<Path>, sessions: usize) -> Self {
        let mut pooler = Self { folder: Folder::of("pgbouncer"), url: String::new(), sessions };
        pooler.url = pooler.lead_to(server);
        pooler
    }

    /// Changes its server while clients stay connected, and gives its URL.
    pub fn lead_to(&self, server: impl AsRef<Path>) -> String {
        let mut start = self.folder.script("start");
        run(start.arg(server.as_ref()).env("POOL_SIZE", self.sessions.to_string()))
    }

    pub fn url(&self) -> &str {
        &self.url
    }
}

struct Folder {
    script: &'static str,
    files: TempDir,
}

impl Folder {
    fn of(script: &'static str) -> Self {
        Self { script, files: TempDir::new().expect("a temporary folder") }
    }

    fn script(&self, action: &str) -> Command {
        let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../.ci");
        let mut command = Command::new(scripts.join(self.script));
        command.arg(action).arg(self.files.path());
        command
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = self.script("stop").status();
    }
}

/// Runs a script, and gives the first value that it exports, if any.
fn run(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().expect("the script runs");
    assert!(output.status.success(), "{command:?} failed");
    let exports = String::from_utf8_lossy(&output.stdout);
    let first = exports.lines().next().and_then(|line| line.split_once('='));
    first.map(|(_, value)| value.replace('\\', "")).unwrap_or_default()
}
