//! Changes to shared events.

use watchword_engine::compile::check_event;

use super::{Edit, Error, Resolver};
use crate::store::events::{self, KIND, StoredEvent};
use crate::store::uses;

impl Edit {
    /// Stores a definition, and updates the rules that use it.
    pub async fn put_event(&mut self, name: &str, text: &str) -> Result<StoredEvent, Error> {
        let mut resolver = Resolver::new(self.registry.source.clone());
        resolver.load(&mut self.tx).await?;
        let used = resolver.resolve(|catalog| check_event(name, text, catalog)).await?;
        let used: Vec<_> = used.iter().map(|other| (KIND, other.as_str())).collect();
        uses::replace(&mut self.tx, KIND, name, &used).await?;
        let stored = events::put(&mut self.tx, name, text).await?;
        self.refresh(KIND, name).await?;
        Ok(stored)
    }
}
