//! Two releases of one program: the first stores its guests in clear, and the second sealed.

macro_rules! release {
    ($module:ident, $($field:tt)+) => {
        pub mod $module {
            use std::collections::BTreeMap;
            use std::time::Duration;

            use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, Upcaster};
            use evenfold::{emit, emit_all};
            use serde::{Deserialize, Serialize};

            type Private<T> = $($field)+;

            #[derive(Clone, Serialize, Deserialize)]
            pub struct Guest {
                pub id: u32,
                pub name: Private<String>,
                pub phone: Option<Private<String>>,
                pub diet: Private<Option<String>>,
            }

            /// It has what JSON would alter, both inside and beside a sealed field.
            #[derive(Clone, Serialize, Deserialize)]
            pub struct Details {
                pub guests: Vec<Guest>,
                pub home: Private<(String, f32, u128)>,
                pub rates: BTreeMap<u8, f32>,
            }

            #[derive(Clone, Serialize, Deserialize, Event)]
            pub enum StayEvent {
                Booked { details: Details },
                Noted(Private<String>),
            }

            #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
            #[aggregate(name = "stay", event = StayEvent, timer = Remind)]
            #[aggregate(timer_revision = 2, timer_upcasters = no_upcasters)]
            pub struct Stay {
                pub details: Option<Details>,
                pub notes: Vec<Private<String>>,
            }

            fn no_upcasters() -> Vec<Upcaster> {
                Vec::new()
            }

            impl Evolve for Stay {
                fn evolve(&mut self, event: &StayEvent) {
                    match event.clone() {
                        StayEvent::Booked { details } => self.details = Some(details),
                        StayEvent::Noted(note) => self.notes.push(note),
                    }
                }
            }

            impl Decide<StayEvent> for Stay {
                type Reply = ();

                fn decide(&self, event: &StayEvent, _: &Context<Self>) -> Decision<Self> {
                    Ok(emit(event.clone()))
                }
            }

            #[derive(Clone, Serialize, Deserialize)]
            pub struct Remind {
                pub text: Private<String>,
            }

            impl Decide<Remind> for Stay {
                type Reply = ();

                fn decide(&self, remind: &Remind, _: &Context<Self>) -> Decision<Self> {
                    Ok(emit(StayEvent::Noted(remind.text.clone())))
                }
            }

            /// Sets the timer, and replies with it.
            pub struct Tomorrow(pub Remind);

            impl Decide<Tomorrow> for Stay {
                type Reply = Remind;

                fn decide(&self, it: &Tomorrow, context: &Context<Self>) -> Decision<Self, Remind> {
                    let due = context.now + Duration::from_hours(24);
                    Ok(emit_all([]).schedule("reminder", due, it.0.clone()).reply(it.0.clone()))
                }
            }

            #[derive(Clone, Serialize, Deserialize, Event)]
            #[event(codec = json)]
            pub struct Billed {
                pub details: Details,
            }

            #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
            #[aggregate(name = "bill", event = Billed)]
            pub struct Bill {
                pub details: Option<Details>,
            }

            impl Evolve for Bill {
                fn evolve(&mut self, Billed { details }: &Billed) {
                    self.details = Some(details.clone());
                }
            }

            impl Decide<Billed> for Bill {
                type Reply = ();

                fn decide(&self, event: &Billed, _: &Context<Self>) -> Decision<Self> {
                    Ok(emit(event.clone()))
                }
            }

            pub fn hotel() -> evenfold::Builder {
                evenfold::App::builder().aggregate::<Stay>().aggregate::<Bill>()
            }
        }
    };
}

release!(old, T);
release!(new, evenfold::personal::Personal<T>);
