//! What this process has used, over all of its threads, as Linux counts it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// The cost of some commands. A server's share of it is not counted.
#[derive(Serialize, Deserialize)]
pub struct Cost {
    /// Commands per second.
    pub rate: f64,
    /// The processor's time for each command, in the kernel too.
    pub cpu_us: f64,
    pub bytes_per_command: f64,
    /// The peak since the process began, because Linux keeps only that.
    pub peak_mb: f64,
}

/// The counters at the start of a measurement.
pub struct Meter {
    began: Instant,
    cpu: Duration,
    written: u64,
}

impl Meter {
    pub fn start() -> Result<Self> {
        Ok(Self { began: Instant::now(), cpu: cpu_time()?, written: bytes_written()? })
    }

    /// Shares out what has been used since the start among `commands`.
    pub fn stop(self, commands: u64) -> Result<Cost> {
        let commands = commands as f64;
        Ok(Cost {
            rate: commands / self.began.elapsed().as_secs_f64(),
            cpu_us: (cpu_time()? - self.cpu).as_secs_f64() * 1e6 / commands,
            bytes_per_command: (bytes_written()? - self.written) as f64 / commands,
            peak_mb: peak_mb()?,
        })
    }
}

/// The most memory that has been resident at once.
pub fn peak_mb() -> Result<f64> {
    Ok(counter("/proc/self/status", "VmHWM:")? as f64 * 1024.0 / 1e6)
}

fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

/// What was passed to `write` and its kin, which agrees with the disk's own count of sectors.
/// `write_bytes` does not: it counts a whole folio, of up to 2 MiB, when any of it becomes dirty.
fn bytes_written() -> Result<u64> {
    counter("/proc/self/io", "wchar:")
}

fn counter(file: &str, label: &str) -> Result<u64> {
    let text = std::fs::read_to_string(file)
        .with_context(|| format!("this benchmark needs Linux's {file}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
    Ok(value.with_context(|| format!("{file} has no {label}"))?.parse()?)
}
