//! What is known of a call beyond the values of its arguments.

use serde::{Deserialize, Serialize};

use super::{Argument, Expr, Occasion, Plan};
use crate::row::may_read_hidden;

/// It is stored with a delivery.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Signature {
    /// The name of each argument that has one, with its place.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<(usize, String)>,
    /// The places of the arguments that may hold a credential.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hidden: Vec<usize>,
    /// The text of each part of the rule's key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
}

impl Plan {
    /// The text of each part of a firing's key, as the first step that has one writes it.
    pub fn key_names(&self) -> Vec<String> {
        let key = self.steps.iter().map(|step| &step.key).find(|key| !key.is_empty());
        key.into_iter().flatten().map(|(text, _)| text.clone()).collect()
    }

    /// Of each call that a firing makes, in order.
    pub fn signatures(&self, occasion: Option<Occasion>) -> impl Iterator<Item = Signature> {
        let is_hidden = |argument: &Argument| match argument {
            Argument::Value(value) if matches!(value.expr, Expr::Column { .. }) => {
                self.hides(&value.expr)
            }
            Argument::Query(query) if may_read_hidden(&query.sql, &[]) => true,
            _ => self.sends_hidden(argument),
        };
        self.calls_on(occasion).iter().map(move |call| Signature {
            names: call.names.clone(),
            hidden: (0..call.args.len()).filter(|at| is_hidden(&call.args[*at].1)).collect(),
            key: self.key_names(),
        })
    }
}
