//! Values that are given outright or read from the agent's environment.

use serde::{Deserialize, Serialize};
use url::Url;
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
    pub fn validate<T>(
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

    pub fn resolve<T>(
        &self,
        field: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, String> {
        match self {
            Self::Text(text) => parse(text),
            Self::Env { env } => check_name(env).and_then(|()| match std::env::var(env) {
                Ok(text) => parse(text.trim()).map_err(|reason| format!("{env} {reason}")),
                Err(_) => Err(format!("{env} is not set where the agent runs")),
            }),
        }
        .map_err(|reason| format!("{field}: {reason}"))
    }
}

/// For a setting that may hold anything.
pub fn text(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}

/// A URL that is only a scheme, a host and perhaps a port. It is shown, so it holds no secret.
pub fn server_url(text: &str, schemes: &[&str]) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| {
        schemes.contains(&url.scheme())
            && url.host_str().is_some_and(|host| !host.is_empty())
            && matches!(url.path(), "" | "/")
            && !text.contains(|c: char| c.is_control() || "@?#".contains(c))
    });
    url.ok_or_else(|| {
        let forms = Vec::from_iter(schemes.iter().map(|scheme| format!("{scheme}://HOST:PORT")));
        format!("must look like {}, with no user or password in it", forms.join(" or "))
    })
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
