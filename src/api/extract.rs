//! What handlers take from a request: a name, query parameters, a JSON body.

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::problem::Problem;

/// The longest name of a resource, in bytes. `schema.table.column` always fits.
const MAX_NAME: usize = 200;

/// A route's first path parameter, as the name of a resource.
pub struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Path(all) = Path::<Vec<String>>::from_request_parts(parts, state)
            .await
            .map_err(|rejection| Problem::new(rejection.status(), rejection.body_text()))?;
        Name::new(all.into_iter().next().unwrap_or_default())
    }
}

impl Name {
    pub fn new(name: String) -> Result<Name, Problem> {
        if name.is_empty() || name.len() > MAX_NAME {
            return Err(Problem::invalid(format!(
                "a name holds 1 to {MAX_NAME} bytes, and this one {}",
                name.len()
            )));
        }
        if name.contains(char::is_control) {
            return Err(Problem::invalid("a name may hold no control characters"));
        }
        Ok(Self(name))
    }
}

/// Query parameters. Those that `T` does not know are left to other extractors.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        if parts.uri.query().is_some_and(|query| query.contains("%00")) {
            return Err(Problem::bad_request("the query string holds a NUL character"));
        }
        Query::try_from_uri(&parts.uri).map(|Query(params)| Self(params)).map_err(|rejection| {
            let text = rejection.body_text();
            let cause = text.strip_prefix("Failed to deserialize query string: ").unwrap_or(&text);
            Problem::bad_request(format!("bad query parameter: {cause}"))
        })
    }
}

/// A request body. Give it `#[serde(deny_unknown_fields)]`.
pub trait Input: DeserializeOwned {
    /// Members of the reply that are dropped unread, so that a reply can be put back as it is.
    const READ_ONLY: &[&str] = &[];
}

/// For a handler that must look at a body before it knows its type; it then calls [`parse`].
impl Input for Map<String, Value> {}

/// A JSON object of any content type, saved as any editor might. An empty body is `{}`.
pub struct Body<T>(pub T);

impl<T: Input, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let bytes = Bytes::from_request(request, state).await?;
        let text = crate::text::decode(&bytes).map_err(Problem::bad_request)?;
        if text.trim().is_empty() {
            return parse(Map::new()).map(Self);
        }
        match serde_json::from_str(&text) {
            Ok(Value::Object(members)) => parse(members).map(Self),
            Ok(_) => Err(Problem::invalid("the body must be a JSON object")),
            Err(error) => Err(Problem::bad_request(format!("the body is not JSON: {error}"))),
        }
    }
}

impl From<BytesRejection> for Problem {
    fn from(rejection: BytesRejection) -> Self {
        Problem::new(rejection.status(), rejection.body_text())
    }
}

/// Reads an object as `T`. An error names the field.
pub fn parse<T: Input>(mut members: Map<String, Value>) -> Result<T, Problem> {
    members.retain(|name, _| !T::READ_ONLY.contains(&name.as_str()));
    crate::json::parse(members).map_err(Problem::invalid)
}
