use evenfold::Builder;
use evenfold::store::Location;

async fn login_token() -> std::io::Result<String> {
    Ok(String::new())
}

async fn expiring_password(builder: Builder) -> crate::Outcome {
    // block 1
    Ok(())
}
