use evenfold::{Key, Projection};

#[derive(Projection)]
#[projection(name = "activity", from = Account, from = Card)]
struct TwoSourcesAndNoKey;

#[derive(Projection)]
#[projection(name = "statement", from = Account, shards = 65)]
struct TooManyShards;

#[derive(Projection)]
#[projection(name = "accounts", mirror, tag = "money")]
struct PartialMirror;

#[derive(Projection)]
#[projection(name = "statement", from = Account)]
struct UnnamedIndex(#[index] u64);

#[derive(Projection)]
#[projection(name = "statement", from = Account, index = PAID_IN)]
struct IndexListedTwice {
    #[index]
    paid_in: u64,
}

#[derive(Key)]
enum KeyWithFields {
    Shop,
    Customer(u32),
}

fn main() {}
