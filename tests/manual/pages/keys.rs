use evenfold::App;
use evenfold::personal::MasterKey;

async fn rotating(old: MasterKey, new: MasterKey) -> crate::Outcome {
    // block 1
    Ok(())
}
