//! Values that are given outright or read from the agent's environment.

use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{ObjectBuilder, OneOfBuilder, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

/// Whoever defines actions may read only the variables that were set aside for them.
pub const PREFIX: &str = "WATCHWORD_SECRET_";
/// Stands for a secret in replies. Put back, it keeps that secret.
pub const MASK: &str = "********";

/// A text, or the name of the environment variable that holds it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"expected a string or {"env": "WATCHWORD_SECRET_NAME"}"#
)]
pub enum Setting {
    Text(String),
    Env {
        env: String,
    },
    /// A text as it is stored, under the [key](crate::keyring) of this id. No request or reply has it.
    Sealed {
        key: String,
        sealed: String,
    },
}

impl ToSchema for Setting {}

impl PartialSchema for Setting {
    fn schema() -> RefOr<Schema> {
        let text = || ObjectBuilder::new().schema_type(Type::String);
        let name = text().description(Some(format!("Starts with `{PREFIX}`.")));
        let env = ObjectBuilder::new().property("env", name).required("env");
        let about = "A text, or the name of the environment variable that holds it.";
        Schema::OneOf(OneOfBuilder::new().item(text()).item(env).description(Some(about)).build())
            .into()
    }
}

impl Setting {
    pub fn is_sealed(&self) -> bool {
        matches!(self, Self::Sealed { .. })
    }

    pub fn is_given_outright(&self) -> bool {
        !matches!(self, Self::Env { .. })
    }

    /// Checks what can be checked here: the variable may be set only where the agent runs.
    pub fn validate<T>(
        &self,
        field: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<(), String> {
        match self {
            Self::Text(text) => parse(text).map(drop),
            Self::Env { env } => check_name(env),
            Self::Sealed { .. } => Ok(()),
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
            Self::Sealed { .. } => {
                Err("the stored one is encrypted under a key that this process lacks".into())
            }
        }
        .map_err(|reason| format!("{field}: {reason}"))
    }
}

/// The names of the variables that settings can read. A blank one counts as unset, as that is how
/// a shell or Compose passes on one that it lacks.
pub fn variables() -> impl Iterator<Item = String> {
    let set = std::env::vars_os().filter(|(_, value)| !value.to_string_lossy().trim().is_empty());
    set.filter_map(|(name, _)| name.into_string().ok()).filter(|name| check_name(name).is_ok())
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

/// Whether a URL leads to this machine alone.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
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
