//! A message as a device or a relay posts it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use watchword_engine::align::{Id, Kind};

const LONGEST_SOURCE: usize = 200;
const LARGEST_DATA: usize = 64 << 10;

/// Which message.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MessageId {
    source: String,
    seq: i64,
}

impl From<Id> for MessageId {
    fn from(Id { source, seq }: Id) -> Self {
        Self { source, seq }
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a message with source, seq and kind")]
#[schema(as = StreamMessage)]
pub struct Message {
    /// The device that made it.
    pub(super) source: String,
    /// Its place among that device's messages, from 1.
    #[schema(minimum = 1)]
    pub(super) seq: i64,
    /// `begin`, `data`, `end` or `discrete`.
    #[schema(value_type = String, example = "data")]
    pub(super) kind: Kind,
    /// Messages that must be delivered before it.
    pub(super) history: Option<Vec<MessageId>>,
    /// Where it was made, as `[x, y]`.
    #[schema(value_type = Option<Vec<f64>>, min_items = 2, max_items = 2)]
    pub(super) location: Option<[f64; 2]>,
    /// How many links it has crossed. The default is 1.
    pub(super) hops: Option<u16>,
    /// Any JSON of up to 64 KB.
    #[serde(default)]
    pub(super) data: Value,
}

impl Message {
    /// An error names the field.
    pub fn validate(&self) -> Result<(), String> {
        validate_id(&self.source, self.seq)?;
        for (index, MessageId { source, seq }) in self.history.iter().flatten().enumerate() {
            validate_id(source, *seq).map_err(|why| format!("history[{index}].{why}"))?;
            if *source == self.source && *seq >= self.seq {
                return Err(format!(
                    "history[{index}]: can never be met, as a message cannot follow itself or a \
                     later one of its source"
                ));
            }
        }
        match self.data.to_string().len() {
            0..=LARGEST_DATA => Ok(()),
            size => Err(format!("data: has {size} bytes, and the limit is {LARGEST_DATA}")),
        }
    }

    pub(super) fn id(&self) -> Id {
        Id { source: self.source.clone(), seq: self.seq }
    }

    pub(super) fn history(&self) -> Vec<Id> {
        let history = self.history.iter().flatten().cloned();
        history.map(|MessageId { source, seq }| Id { source, seq }).collect()
    }

    pub(super) fn hops(&self) -> u16 {
        self.hops.unwrap_or(1)
    }
}

fn validate_id(source: &str, seq: i64) -> Result<(), String> {
    if source.is_empty() || source.len() > LONGEST_SOURCE || source.contains(char::is_control) {
        return Err(format!(
            "source: must hold 1 to {LONGEST_SOURCE} bytes and no control character"
        ));
    }
    if seq < 1 { Err(format!("seq: each source counts from 1, and this is {seq}")) } else { Ok(()) }
}
