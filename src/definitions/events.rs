//! Changes to shared events.

use super::{Edit, Error};
use crate::catalog::Resolver;
use crate::store::events::{self, KIND, StoredEvent};
use crate::store::uses;

impl Edit {
    /// Stores a definition, and updates the rules that use it.
    pub async fn put_event(&mut self, name: &str, text: &str) -> Result<StoredEvent, Error> {
        let mut resolver = Resolver::new(self.registry.sources.clone());
        resolver.load(&mut self.tx).await?;
        self.note_uses_of_event(name, text, &mut resolver).await?;
        let stored = events::put(&mut self.tx, name, text).await?;
        self.refresh(KIND, name).await?;
        Ok(stored)
    }

    /// Checks a definition, and records the shared events that it uses.
    pub async fn note_uses_of_event(
        &mut self,
        name: &str,
        text: &str,
        resolver: &mut Resolver,
    ) -> Result<(), Error> {
        let used = resolver.check_event(name, text).await?;
        let used: Vec<_> = used.iter().map(|other| (KIND, other.as_str())).collect();
        Ok(uses::replace(&mut self.tx, KIND, name, &used).await?)
    }
}
