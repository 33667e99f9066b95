use evenfold::{Event, Upcaster};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Money {
    cents: u64,
    currency: String,
}

impl Money {
    fn eur(cents: u64) -> Self {
        Self { cents, currency: "EUR".into() }
    }
}

// block 2

mod renamed {
    use evenfold::Event;
    use serde::{Deserialize, Serialize};

    // block 1
}

mod splitting {
    use evenfold::testing::Given;
    use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, Upcaster, reply};
    use serde::{Deserialize, Serialize};

    #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
    #[aggregate(name = "cart", event = CartEvent)]
    struct Cart(Vec<String>);

    impl Evolve for Cart {
        fn evolve(&mut self, event: &CartEvent) {
            if let CartEvent::Added { item } = event {
                self.0.push(item.clone());
            }
        }
    }

    struct Count;

    impl Decide<Count> for Cart {
        type Reply = usize;

        fn decide(&self, _: &Count, _: &Context<Self>) -> Decision<Self, usize> {
            Ok(reply(self.0.len()))
        }
    }

    // block 3
}

mod revisions {
    use evenfold::{
        Aggregate, Context, Decide, Decision, Event, Evolve, Revision, Upcaster, reply,
    };
    use serde::{Deserialize, Serialize};

    #[derive(Clone, Serialize, Deserialize, Event)]
    struct HoldEvent;

    #[derive(Deserialize)]
    struct OldExpire;

    #[derive(Serialize, Deserialize)]
    enum Due {
        Expire,
    }

    struct Quote;

    impl Evolve for Hold {
        fn evolve(&mut self, _: &HoldEvent) {}
    }

    // block 4
}
