//! Stored definitions, by kind and name.

use std::collections::BTreeMap;

use crate::store::actions::StoredAction;
use crate::store::concepts::StoredConcept;
use crate::store::events::StoredEvent;
use crate::store::profiles::StoredProfile;
use crate::store::rules::StoredRule;
use crate::store::sources::StoredSource;
use crate::store::streams::StoredStream;
use crate::store::tahs::StoredTah;

#[derive(Default)]
pub struct Stored {
    pub sources: BTreeMap<String, StoredSource>,
    pub actions: BTreeMap<String, StoredAction>,
    pub profiles: BTreeMap<String, StoredProfile>,
    pub tahs: BTreeMap<String, StoredTah>,
    pub concepts: BTreeMap<String, StoredConcept>,
    pub events: BTreeMap<String, StoredEvent>,
    pub streams: BTreeMap<String, StoredStream>,
    pub rules: BTreeMap<String, StoredRule>,
}
