//! `ETag`, `If-Match` and `If-None-Match`, so that two editors do not overwrite each other.

use std::convert::Infallible;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::problem::Problem;
use crate::definitions::Precondition;
use crate::store::named::{Named, Version};

/// The request's `If-Match` and `If-None-Match`, if it has them.
impl<S: Send + Sync> FromRequestParts<S> for Precondition {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let [one_of, none_of] = [header::IF_MATCH, header::IF_NONE_MATCH].map(|name| {
            let values = parts.headers.get_all(name).iter();
            let tags = values.flat_map(|value| value.to_str().unwrap_or_default().split(','));
            tags.map(|tag| tag.trim().to_owned()).collect()
        });
        Ok(Self { one_of, none_of })
    }
}

/// A resource as a reply: 201 if this request created it, else 200.
pub struct Tagged<T> {
    created: bool,
    version: Version,
    pub body: T,
}

impl<T> Tagged<T> {
    pub fn new<R: Named>(
        row: R,
        created: bool,
        reply: impl FnOnce(R) -> Result<T, Problem>,
    ) -> Result<Self, Problem> {
        Ok(Tagged { created, version: row.version(), body: reply(row)? })
    }
}

impl<T: Serialize> IntoResponse for Tagged<T> {
    fn into_response(self) -> Response {
        let status = if self.created { StatusCode::CREATED } else { StatusCode::OK };
        (status, [(header::ETAG, self.version.tag())], Json(self.body)).into_response()
    }
}
