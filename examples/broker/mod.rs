//! A NATS server of an example's own, on loopback, that can be killed and started again.

use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// It ends when it is dropped.
pub struct Broker {
    command: Command,
    process: Child,
    address: SocketAddr,
    _folder: TempDir,
}

impl Broker {
    /// Runs the program that the first argument or `EVENFOLD_TEST_NATS_SERVER` names, or else the
    /// `nats-server` on the path.
    pub fn start() -> Result<Self> {
        let program = env::args_os().nth(1).or_else(|| env::var_os("EVENFOLD_TEST_NATS_SERVER"));
        let program = program.unwrap_or_else(|| "nats-server".into());
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let folder = tempfile::tempdir()?;
        // By default JetStream acknowledges a message before it has synced it to disk.
        let settings = "jetstream { sync_interval: always }";
        let file = folder.path().join("server.conf");
        fs::write(&file, format!("listen: \"{address}\"\n{settings}\n"))?;

        let mut command = Command::new(&program);
        command
            .arg("--config")
            .arg(file)
            .arg("--store_dir")
            .arg(folder.path())
            .stderr(Stdio::null());
        let process = command.spawn().with_context(|| {
            format!("cannot run {}: give the path of nats-server as an argument", program.display())
        })?;
        Ok(Self { command, process, address, _folder: folder })
    }

    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) -> io::Result<()> {
        self.process.kill()?;
        self.process.wait().map(drop)
    }

    /// Starts it again after a kill, with the same address and files.
    pub fn restart(&mut self) -> io::Result<()> {
        self.process = self.command.spawn()?;
        Ok(())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
