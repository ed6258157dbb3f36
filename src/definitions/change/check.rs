//! Compiles a change set without the lock, as default TAHs may have to be generated. The resolver
//! keeps all that it found out, so compiling again under the lock is quick.

use super::plan::{Draft, Plan};
use super::write::Staging;
use crate::catalog::Resolver;
use crate::catalog::hierarchy::{concept, query};
use crate::definitions::kind::Kind;
use crate::definitions::{Error, action};
use crate::task::boxed;

/// How many faulty rules are reported at once.
const MOST_FAULTS: usize = 50;

impl Draft {
    /// Whether it holds text for the compiler.
    pub fn is_compiled(&self) -> bool {
        match self {
            Draft::Action(action) => matches!(action.kind, action::Kind::Query(_)),
            other => matches!(other, Draft::Concept(..) | Draft::Event(_) | Draft::Rule(_)),
        }
    }
}

impl Plan<'_> {
    /// Gives `None` if the plan is out of date.
    #[boxed]
    pub async fn check(&mut self) -> Result<Option<Resolver>, Error> {
        let mut resolver = Resolver::new(self.registry.sources.clone());
        if !self.drafts.values().any(Draft::is_compiled) {
            return Ok(Some(resolver));
        }
        if self.drafts.keys().any(|key| matches!(key.kind, Kind::Tah | Kind::Concept | Kind::Event))
        {
            // The lock is held only to read the catalog that they lead to.
            let Some(mut staging) = Staging::begin(self).await? else { return Ok(None) };
            self.load(&mut staging.edit.tx, &mut resolver).await?;
        } else {
            self.load(&mut *self.registry.pool.acquire().await?, &mut resolver).await?;
        }
        let spares: Vec<_> = resolver.spares.keys().cloned().collect();

        let mut faults = Vec::new();
        for (key, draft) in &self.drafts {
            match self.compile(&key.name, draft, &mut resolver).await {
                Ok(()) => {}
                Err(Error::Refused(_) | Error::Invalid(_)) if self.unchanged.contains(key) => {}

                Err(Error::Refused(_)) if faults.len() == MOST_FAULTS => break,
                Err(error @ Error::Refused(_)) if key.kind == Kind::Rule => {
                    faults.push((key, error))
                }
                Err(error) => return Err(error.within(key)),
            }
        }
        let mut faults = faults.into_iter();
        if let Some((key, error)) = faults.next() {
            let others = faults.map(|(key, error)| error.within(key)).collect();
            return Err(Error::In { key: key.clone(), error: Box::new(error), others });
        }
        // A TAH that would only be generated anew is not deleted.
        for name in spares.iter().filter(|name| !resolver.spares.contains_key(*name)) {
            self.deleted.remove(&Kind::Tah.named(name));
        }
        Ok(Some(resolver))
    }

    async fn compile(
        &self,
        name: &str,
        draft: &Draft,
        resolver: &mut Resolver,
    ) -> Result<(), Error> {
        match draft {
            Draft::Action(action) => {
                if let action::Kind::Query(action) = &action.kind {
                    query::check(&self.registry.pool, resolver.clone(), &action.query).await?;
                }
            }
            Draft::Concept(concept, _) => drop(concept::compile(resolver, concept).await?),
            Draft::Event(text) => drop(resolver.check_event(name, text).await?),
            Draft::Rule(text) => drop(resolver.compile(text).await?),
            _ => {}
        }
        Ok(())
    }
}
