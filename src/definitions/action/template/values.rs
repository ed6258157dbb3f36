//! JSON into a template's values and back, with every digit of its numbers.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use minijinja::Value;
use minijinja::value::{Object, ObjectRepr, ValueKind};

/// Templates compute with floats. A float that came from the firing is written as it stood there.
#[derive(Default)]
pub struct Numbers(HashMap<u64, String>);

impl Numbers {
    pub fn import(&mut self, json: &serde_json::Value) -> Value {
        match json {
            serde_json::Value::Null => Value::from(()),
            serde_json::Value::Bool(flag) => Value::from(*flag),
            serde_json::Value::String(text) => Value::from(text.as_str()),
            serde_json::Value::Number(number) => match number.as_i64() {
                Some(whole) => Value::from(whole),
                None => Value::from(self.float(number.as_str())),
            },
            serde_json::Value::Array(items) => {
                Value::from(Vec::from_iter(items.iter().map(|item| self.import(item))))
            }
            serde_json::Value::Object(members) => Value::from_pairs(
                members.iter().map(|(name, value)| (name.as_str(), self.import(value))),
            ),
        }
    }

    /// The nearest float that no other number has taken.
    fn float(&mut self, digits: &str) -> f64 {
        let mut float = digits.parse::<f64>().unwrap_or_default().clamp(f64::MIN, f64::MAX);
        let upwards = float < 0.0;
        loop {
            let owner = self.0.entry(float.to_bits()).or_insert_with(|| digits.to_owned());
            if owner == digits
                || owner.parse::<BigDecimal>().is_ok_and(|owner| digits.parse() == Ok(owner))
            {
                return float;
            }
            float = if upwards { float.next_up() } else { float.next_down() };
        }
    }

    /// A string as it is, nothing for null, and anything else as JSON.
    pub fn text(&self, value: &Value) -> String {
        match value.as_str() {
            Some(text) => text.to_owned(),
            None if value.is_none() || value.is_undefined() => String::new(),
            None => self.json(value),
        }
    }

    pub fn json(&self, value: &Value) -> String {
        let quote = |text: String| serde_json::Value::from(text).to_string();
        let items = || value.try_iter().into_iter().flatten();
        if let Some(Json(text)) = value.downcast_object_ref() {
            return text.clone();
        }
        match value.kind() {
            ValueKind::Undefined | ValueKind::None => "null".into(),
            ValueKind::Bool => value.is_true().to_string(),
            ValueKind::Number if value.is_integer() => value.to_string(),
            ValueKind::Number => {
                let float = f64::try_from(value.clone()).unwrap_or(f64::NAN);
                self.0
                    .get(&float.to_bits())
                    .cloned()
                    .unwrap_or_else(|| serde_json::Value::from(float).to_string())
            }
            ValueKind::Seq | ValueKind::Iterable => {
                format!("[{}]", Vec::from_iter(items().map(|item| self.json(&item))).join(","))
            }
            ValueKind::Map => {
                let member = |name: Value| {
                    format!(
                        "{}:{}",
                        quote(self.text(&name)),
                        self.json(&value.get_item(&name).unwrap_or_default())
                    )
                };
                format!("{{{}}}", Vec::from_iter(items().map(member)).join(","))
            }
            _ => quote(value.to_string()),
        }
    }
}

/// What `tojson` gives: text that is JSON already, and is not quoted again.
#[derive(Debug)]
pub struct Json(pub String);

impl Object for Json {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
