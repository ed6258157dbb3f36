//! Values that are given outright or read from the agent's environment.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Whoever defines actions may read only the variables that were set aside for them.
const PREFIX: &str = "WATCHWORD_SECRET_";

/// A text, or the name of the environment variable that holds it.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"expected a string or {"env": "WATCHWORD_SECRET_NAME"}"#
)]
pub enum Setting {
    Text(String),
    Env {
        /// Starts with `WATCHWORD_SECRET_`.
        env: String,
    },
}

impl Setting {
    /// Checks what can be checked here: the variable may be set only where the agent runs.
    pub(super) fn validate<T>(
        &self,
        field: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<(), String> {
        match self {
            Self::Text(text) => parse(text).map(drop),
            Self::Env { env } => check_name(env),
        }
        .map_err(|reason| format!("{field}: {reason}"))
    }

    pub(super) fn resolve<T>(
        &self,
        field: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, String> {
        match self {
            Self::Text(text) => parse(text),
            Self::Env { env } => check_name(env).and_then(|()| match std::env::var(env) {
                Ok(text) => parse(text.trim()).map_err(|reason| format!("{env} {reason}")),
                Err(_) => Err(format!("{env} is not set where the action agent runs")),
            }),
        }
        .map_err(|reason| format!("{field}: {reason}"))
    }
}

fn check_name(name: &str) -> Result<(), String> {
    if name.starts_with(PREFIX)
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        Ok(())
    } else {
        Err(format!(
            "the variable's name must start with {PREFIX} and hold only letters, digits and _"
        ))
    }
}
