use evenfold::{App, Recorded};

fn resuming(app: &App, commit: &Recorded) {
    // block 1
}
