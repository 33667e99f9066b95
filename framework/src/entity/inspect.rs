//! Reading an entity without its type, for the console.

use super::Entities;
use super::command::ReadBody;
use super::request::Request;
use super::typed::{EntityState, downcast_mut};
use crate::base::Error;
use crate::domain::{EntityKey, Invalid};
use crate::journal::{AnyState, Versioned};
use crate::store::Head;

impl Entities {
    /// A copy of the entity's present state, so that encoding it holds up no command.
    pub async fn copy_state(&self, entity: &EntityKey) -> Result<Versioned<AnyState>, Error> {
        let look = Some(|state: &dyn EntityState| -> AnyState { state.clone_boxed() });
        let request = Request::plain(ReadBody { look, value: None });
        let (mut request, Head { version, position }) =
            self.address_of(entity).ask(request).await?;
        let value: &mut Option<Result<AnyState, Invalid>> = downcast_mut(request.body.outcome());
        let value = value.take().expect("a read is answered once it has looked")?;
        Ok(Versioned { value, version, position })
    }
}
