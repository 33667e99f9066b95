//! All that the page shows, worked out here from the views, so that the page only draws.
//!
//! Each figure comes twice: *latest*, as any read gives it, and *confirmed*, as the processors have
//! stored it.

use std::cmp::Reverse;

use evenfold::{App, Error, Item, Versioned};
use serde::Serialize;

use super::Site;
use super::controls::Settings;
use crate::basket::Basket;
use crate::money::Money;
use crate::views::{ByBasket, ByCountry, ByProduct, Totals};

/// Bars in a chart.
pub const BARS: usize = 8;
/// How many of a basket's lines are shown.
const LINES: usize = 100;

#[derive(Serialize)]
pub struct Board {
    controls: Settings,
    revenue: Figure,
    lines: i64,
    countries: Vec<Bar>,
    products: Vec<Bar>,
    basket: Bill,
}

#[derive(Serialize)]
struct Figure {
    latest: Amount,
    confirmed: Amount,
    /// The one less the other.
    gap: Amount,
    provisional: bool,
}

#[derive(Serialize)]
struct Amount {
    text: String,
    /// Rounded, and good only for drawing.
    size: f64,
}

#[derive(Serialize)]
struct Bar {
    key: String,
    label: String,
    #[serde(flatten)]
    revenue: Figure,
}

#[derive(Serialize)]
struct Bill {
    id: String,
    /// The version that has these lines, which a checkout can ask for.
    version: u64,
    /// Newest first.
    lines: Vec<BillLine>,
    /// How many older lines are left out.
    earlier: usize,
    total: Figure,
    is_checked_out: bool,
}

#[derive(Serialize)]
struct BillLine {
    number: u32,
    label: String,
    country: String,
    quantity: i32,
    amount: String,
    provisional: bool,
}

impl Board {
    pub async fn read(Site { app, controls }: Site, basket: String) -> Result<Self, Error> {
        let (controls, view) = (controls.settings(), app.view::<ByCountry>());
        // In this order, so that the confirmed figures are never ahead.
        let (confirmed, latest) = (view.scan().confirmed().await?.value.items, view.scan().await?);
        let (all, all_confirmed) = (sum(&latest.value.items), sum(&confirmed));

        let mut countries = latest.value.items;
        countries.sort_by_key(|country| Reverse(country.row.totals.revenue));
        let countries =
            countries.into_iter().take(BARS).map(|Item { key, row, provisional, .. }| {
                let stored = confirmed.iter().find(|stored| stored.key == key);
                let stored = stored.map(|stored| stored.row.totals).unwrap_or_default();
                Bar {
                    label: key.clone(),
                    key,
                    revenue: Figure::new(row.totals, stored, provisional),
                }
            });
        Ok(Self {
            controls,
            revenue: Figure::new(all, all_confirmed, latest.provisional),
            lines: all.lines,
            countries: countries.collect(),
            products: products(&app).await?,
            basket: bill(&app, &basket).await?,
        })
    }
}

fn sum(countries: &[Item<ByCountry>]) -> Totals {
    let mut all = Totals::default();
    countries.iter().for_each(|country| all += country.row.totals);
    all
}

async fn products(app: &App) -> Result<Vec<Bar>, Error> {
    let view = app.view::<ByProduct>();
    let best = view.by(ByProduct::BEST_FIRST).limit(BARS).await?.value.items;
    let confirmed = view.get_many(best.iter().map(|best| best.key.clone())).confirmed().await?;
    let bars = best.into_iter().zip(confirmed.value).map(|(best, stored)| {
        let Item { key, row, provisional, .. } = best;
        let revenue = Figure::new(row.totals, stored.unwrap_or_default().totals, provisional);
        Bar { label: label(&key, &row.description), key, revenue }
    });
    Ok(bars.collect())
}

/// The lines come from the entity. The view says how far they are confirmed.
async fn bill(app: &App, id: &str) -> Result<Bill, Error> {
    let view = app.view::<ByBasket>();
    let latest = view.get(id).await?;
    let confirmed = view.get(id).confirmed().await?.value.unwrap_or_default();
    let basket = app.entity::<Basket>(id);
    let lines = basket.read(move |basket| {
        let newest = basket.numbered_lines().rev().take(LINES).map(|(number, line)| BillLine {
            number,
            label: label(&line.stock_code, &line.description),
            country: line.country.clone(),
            quantity: line.quantity,
            amount: (line.unit_price * line.quantity.into()).in_pounds(),
            provisional: latest.provisional && number > confirmed.last_line,
        });
        (newest.collect(), basket.lines().count().saturating_sub(LINES))
    });
    let Versioned { value: (lines, earlier), version, .. } = lines.await?;
    let ByBasket { totals, is_checked_out, .. } = latest.value.unwrap_or_default();
    let total = Figure::new(totals, confirmed.totals, latest.provisional);
    Ok(Bill { id: id.to_owned(), version, lines, earlier, total, is_checked_out })
}

fn label(code: &str, description: &str) -> String {
    if description.is_empty() { code } else { description }.to_owned()
}

impl Figure {
    fn new(latest: Totals, confirmed: Totals, provisional: bool) -> Self {
        // A read that is not provisional is confirmed, whatever an earlier one said.
        let confirmed = if provisional { confirmed.revenue } else { latest.revenue };
        let (latest, gap) = (latest.revenue, latest.revenue - confirmed);
        Self { latest: latest.into(), confirmed: confirmed.into(), gap: gap.into(), provisional }
    }
}

impl From<Money> for Amount {
    fn from(money: Money) -> Self {
        Self { text: money.in_pounds(), size: money.thousandths() as f64 / 1000.0 }
    }
}
