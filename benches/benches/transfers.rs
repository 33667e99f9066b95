//! Durable transfers per second, beside single deposits, with and without hot accounts.
//!
//! 256 clients pick among 100,000 accounts while a view runs. `--only single`, `uniform` or `skewed`
//! runs one row. `--store` takes `fjall` or a server's URL in place of sled.

use anyhow::Result;
use evenfold_benches::report::{Figures, argument, measuring_time};
use evenfold_benches::site::Site;
use evenfold_benches::transfers::{Measured, Popularity, Request, measure};

/// Each row's name, request and Zipf exponent.
const ROWS: [(&str, Request, f64); 3] = [
    ("single", Request::Deposit, 0.0),
    ("uniform", Request::Transfer, 0.0),
    ("skewed", Request::Transfer, 1.5),
];

#[tokio::main]
async fn main() -> Result<()> {
    let (time, only, mut figures) = (measuring_time()?, argument("--only"), Figures::default());
    let mut before = None;
    println!("{:<8} {:>11} {:>8} {:>15}", "load", "requests/s", "retries", "over the last");
    for (name, request, exponent) in ROWS {
        if only.as_ref().is_some_and(|only| only != name) {
            continue;
        }
        let (site, popularity) = (Site::new()?, Popularity::zipf(exponent));
        let Measured { rate, retries } = measure(&site.location, request, popularity, time).await?;
        print!("{name:<8} {rate:>11.0} {retries:>8}");
        figures.set(name, rate);
        figures.set(format!("{name}_retries"), retries);
        if let Some((other, other_rate)) = before.replace((name, rate)) {
            print!(" {:>15.2}", rate / other_rate);
            figures.set(format!("{name}_over_{other}"), rate / other_rate);
        }
        println!();
    }
    figures.finish();
    Ok(())
}
