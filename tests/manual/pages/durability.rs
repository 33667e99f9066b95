use evenfold::{App, store::Location};

async fn back_up(app: App) -> crate::Outcome {
    // block 1
    Ok(())
}

async fn restore() -> crate::Outcome {
    // block 2
    Ok(())
}
