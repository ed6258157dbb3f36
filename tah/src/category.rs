//! One value of a categorical column.

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

/// A string, number or boolean in a node's `values`. It is served as it was written, and
/// compared by its text.
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub struct Category(Value);

impl Category {
    /// The value as the column's text.
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Value::String(text) => text,
            Value::Number(number) => number.as_str(),
            Value::Bool(true) => "true",
            _ => "false",
        }
    }
}

impl From<&str> for Category {
    fn from(text: &str) -> Category {
        Category(text.into())
    }
}

impl PartialEq for Category {
    fn eq(&self, other: &Category) -> bool {
        self.as_str() == other.as_str()
    }
}

impl<'de> Deserialize<'de> for Category {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Category, D::Error> {
        match Value::deserialize(deserializer)? {
            value @ (Value::String(_) | Value::Number(_) | Value::Bool(_)) => Ok(Category(value)),
            _ => Err(de::Error::custom("each of `values` is a string, a number or a boolean")),
        }
    }
}
