use evenfold::store::Store;
use evenfold::{App, Builder};

fn program() -> Builder {
    App::builder()
}

async fn locations() -> crate::Outcome {
    // block 1
    Ok(())
}

async fn on_fjall() -> crate::Outcome {
    // block 2
    Ok(())
}

async fn connect_twice() -> (Store, Store) {
    let store = Store::memory();
    (store.clone(), store)
}

async fn a_store_of_your_own() {
    // block 3
}
