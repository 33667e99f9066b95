//! The compiler's messages for mistakes in the derives.
//!
//! trybuild checks every dependency of its package again, so this has a small one of its own.

/// After changing a message, run this with `TRYBUILD=overwrite` and read the difference.
#[test]
fn a_mistake_is_reported_at_the_token_that_makes_it() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}
