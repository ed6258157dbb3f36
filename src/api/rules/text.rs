//! A rule's or an event's text as a request body: in JSON, or by itself.

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::header::CONTENT_TYPE;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::api::extract::{Body, Input};
use crate::api::problem::Problem;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceBody {
    /// The text.
    pub source: String,
}

impl Input for SourceBody {
    const READ_ONLY: &[&str] = &[
        "name",
        "version",
        "exact",
        "state",
        "problem",
        "warnings",
        "terms",
        "hidden_columns",
        "stats",
        "generated_tahs",
        "created_at",
        "updated_at",
    ];
}

pub struct Text(pub String);

impl<S: Send + Sync> FromRequest<S> for Text {
    type Rejection = Problem;

    /// No rule starts with `{`, so `curl -d` works for both forms whatever type it declares.
    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let declared = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let is_json =
            declared.is_some_and(|declared| declared.to_ascii_lowercase().contains("json"));
        let bytes = Bytes::from_request(request, state).await?;
        let text = crate::text::decode(&bytes).map_err(Problem::invalid)?;
        if !is_json && !text.trim_start().starts_with('{') {
            return Ok(Self(text));
        }
        if is_json && !text.trim().is_empty() && !text.trim_start().starts_with(['{', '[', '"']) {
            return Err(Problem::bad_request(
                "the body is not JSON; send a rule's own text as Content-Type: text/plain",
            ));
        }
        let Body(SourceBody { source }) =
            Body::from_request(Request::new(text.into()), state).await?;
        Ok(Self(source))
    }
}
