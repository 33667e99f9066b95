use evenfold::{App, View};

use crate::entities::{Account, Deposit};
use crate::views::Statement;

async fn reading(app: App, other_node: App, statements: View<Statement>) -> crate::Outcome {
    // block 1
    // block 2
    Ok(())
}
