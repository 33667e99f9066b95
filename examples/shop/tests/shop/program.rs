//! The built program, run in a folder of generated files.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use evenfold_tests::http::Client;
use serde_json::Value;
use shop::sale::{Row, Sale};
use shop::sample;
use tempfile::TempDir;

use crate::files::HEADER;
use crate::sales::expected;

pub const ROWS_A_DAY: usize = 800;

/// A folder with `days/0.csv`, `days/1.csv` and so on. An invoice may go on into the next day.
pub struct Desk {
    folder: TempDir,
    rows: Vec<Row>,
}

impl Desk {
    pub fn with_days(days: usize) -> Self {
        let desk =
            Self { folder: TempDir::new().unwrap(), rows: sample::rows(7, days * ROWS_A_DAY) };
        std::fs::create_dir(desk.path("days")).unwrap();
        std::fs::create_dir(desk.path("tmp")).unwrap();
        for (day, rows) in desk.rows.chunks(ROWS_A_DAY).enumerate() {
            let mut file = csv::Writer::from_path(desk.path(&format!("days/{day}.csv"))).unwrap();
            file.write_record(HEADER.split(',')).unwrap();
            for Row { sale, .. } in rows {
                let Sale { invoice, stock_code, description, quantity, unit_price, .. } = sale;
                let (customer, country) = (sale.customer, &sale.country);
                let cells =
                    (invoice, stock_code, description, quantity, unit_price, customer, country);
                file.serialize(cells).unwrap();
            }
        }
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The report of the first `days` days.
    pub fn expected(&self, days: usize) -> Value {
        serde_json::to_value(expected(&self.rows[..days * ROWS_A_DAY])).unwrap()
    }

    /// Starts `shop` with these words, and with `tmp` as the place for temporary folders.
    pub fn start(&self, words: &str) -> Child {
        let mut shop = Command::new(env!("CARGO_BIN_EXE_shop"));
        shop.args(words.split_whitespace()).current_dir(&self.folder);
        shop.env("TMPDIR", self.path("tmp"));
        shop.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Starts `shop serve` on a free port, with these further words.
    pub fn serve(&self, words: &str) -> Serving {
        self.serve_at("127.0.0.1:0", words)
    }

    pub fn serve_at(&self, address: &str, words: &str) -> Serving {
        let mut shop = self.start(&format!("serve --listen {address} {words}"));
        let mut line = String::new();
        BufReader::new(shop.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        match line.trim().split_once("http://") {
            Some((_, address)) => Serving { client: Client::new(address), shop },
            None => panic!("no address: {line}{}", printed_by(shop)),
        }
    }

    pub fn temporary_folders(&self) -> usize {
        std::fs::read_dir(self.path("tmp")).unwrap().count()
    }

    /// What a run that must succeed prints.
    pub fn text(&self, words: &str) -> String {
        printed_by(self.start(words))
    }

    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{words} --json"))).unwrap()
    }

    /// The message of a run that must end with this code, and print nothing else.
    pub fn failure(&self, words: &str, code: i32) -> String {
        let Output { status, stdout, stderr } = self.start(words).wait_with_output().unwrap();
        let message = String::from_utf8(stderr).unwrap();
        assert_eq!((status.code(), stdout.len()), (Some(code), 0), "{message}");
        message
    }

    /// Kills a replay with SIGKILL just after it has sent its last row, with a window in flight.
    pub fn kill_in_flight(&self, words: &str) {
        let mut shop = self.start(&format!("{words} /dev/stdin"));
        // More than a pipe holds, so this returns only once the shop has come to read it.
        let fed = shop.stdin.as_mut().unwrap().write_all(&vec![b'\n'; 2 << 20]);
        shop.kill().unwrap();
        let Output { status, stderr, .. } = shop.wait_with_output().unwrap();
        assert!(fed.is_ok() && status.code().is_none(), "{}", String::from_utf8_lossy(&stderr));
    }
}

/// A running `shop serve`, which is killed if a test leaves it.
pub struct Serving {
    pub client: Client,
    pub shop: Child,
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.shop.kill();
        let _ = self.shop.wait();
    }
}

/// Sends the signal with this name, and gives the exit code.
pub fn signal(shop: &mut Child, name: &str) -> Option<i32> {
    let kill = format!("kill -s {name} {}", shop.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    // Held, since `wait` would close it, and the shop might end for that reason.
    let _input = shop.stdin.take();
    shop.wait().unwrap().code()
}

pub fn printed_by(shop: Child) -> String {
    let Output { status, stdout, stderr } = shop.wait_with_output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}
