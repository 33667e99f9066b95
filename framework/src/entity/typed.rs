//! An aggregate's own code, behind traits that hide its type from the runtime.

use std::any::Any;

use crate::domain::{
    Aggregate, EntityKey, Evolve, Invalid, encode_state, guarded, limits, memory_of,
};
use crate::journal::{Entry, evolve};

/// An aggregate's state. Each method runs the application's code, and only `apply` guards it.
pub(super) trait EntityState: Any + Send + Sync {
    fn clone_boxed(&self) -> Box<dyn EntityState>;

    /// Evolves by a commit's events, and says whether the policy's predicate wants a snapshot.
    fn apply(&mut self, entry: &Entry) -> Result<bool, Invalid>;

    /// About how many bytes it takes.
    fn memory(&self) -> usize;

    fn encode(&self) -> Result<Vec<u8>, String>;
}

impl<A: Evolve> EntityState for A {
    fn clone_boxed(&self) -> Box<dyn EntityState> {
        Box::new(self.clone())
    }

    fn apply(&mut self, entry: &Entry) -> Result<bool, Invalid> {
        let mut wants_snapshot = false;
        for index in 0..entry.event_count() {
            for event in entry.parts::<A>(index)? {
                evolve(self, std::slice::from_ref(event))?;
                if let Some(when) = A::SNAPSHOTS.when {
                    // A snapshot is only a cache, so its predicate cannot fail a command.
                    wants_snapshot |= matches!(guarded("when", || when(self, event)), Ok(true));
                }
            }
        }
        Ok(wants_snapshot)
    }

    fn memory(&self) -> usize {
        memory_of(self)
    }

    fn encode(&self) -> Result<Vec<u8>, String> {
        encode_state(self)
    }
}

/// An entity's id, and its state if that is loaded.
///
/// It is the unsized tail of a [`LiveEntity`](super::live::LiveEntity), so that an entity is one
/// allocation, and a command to one that was idle misses the processor's cache once.
pub(super) trait Instance: Send + Sync {
    fn id(&self) -> &dyn Any;
    fn state(&self) -> Option<&dyn EntityState>;
    /// The state, which is the aggregate's default if there was none.
    fn state_or_default(&mut self) -> &mut dyn EntityState;
    fn put_state(&mut self, state: Box<dyn EntityState>);
    fn take_state(&mut self) -> Option<Box<dyn EntityState>>;
}

pub(super) struct TypedInstance<A: Aggregate> {
    pub id: A::Id,
    pub state: Option<A>,
}

impl<A: Evolve> Instance for TypedInstance<A> {
    fn id(&self) -> &dyn Any {
        &self.id
    }

    fn state(&self) -> Option<&dyn EntityState> {
        Some(self.state.as_ref()?)
    }

    fn state_or_default(&mut self) -> &mut dyn EntityState {
        self.state.get_or_insert_default()
    }

    fn put_state(&mut self, state: Box<dyn EntityState>) {
        self.state = Some(*(state as Box<dyn Any>).downcast().expect(SAME_TYPE));
    }

    fn take_state(&mut self) -> Option<Box<dyn EntityState>> {
        Some(Box::new(self.state.take()?))
    }
}

const SAME_TYPE: &str = "a handle leads only to the directory of its own aggregate";

/// Gives back the type of a value that the runtime has passed on.
pub(super) fn downcast<T: Any>(value: &dyn Any) -> &T {
    value.downcast_ref().expect(SAME_TYPE)
}

pub(super) fn downcast_mut<T: Any>(value: &mut dyn Any) -> &mut T {
    value.downcast_mut().expect(SAME_TYPE)
}

/// The id as every reader of the entity's events will get it.
pub(super) fn parse_id<A: Aggregate>(entity: &EntityKey) -> Result<A::Id, Invalid> {
    const WHAT: &str = "an entity's id";
    fn malformed(id: &str) -> Invalid {
        Invalid::malformed(WHAT, format_args!("{id:?} does not parse back"))
    }
    limits::check_text(WHAT, entity.id(), limits::ID)?;
    match guarded("parsing", || entity.id().parse().map(|id| (EntityKey::of::<A>(&id), id)))? {
        Ok((key, id)) if key == *entity => Ok(id),
        _ => Err(malformed(entity.id())),
    }
}
