//! `ETag` and `If-Match`, so that two editors do not overwrite each other.

use std::convert::Infallible;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::problem::Problem;
use crate::definitions::{Error, Precondition};
use crate::store::named::{Named, Version};

fn etag(Version { number, created_at }: Version) -> String {
    format!("\"{number}-{:x}\"", created_at.timestamp_micros())
}

/// The request's `If-Match`, if it has one.
#[derive(Clone)]
pub struct IfMatch(Vec<String>);

impl<S: Send + Sync> FromRequestParts<S> for IfMatch {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let values = parts.headers.get_all(header::IF_MATCH).iter();
        let tags = values.flat_map(|value| value.to_str().unwrap_or_default().split(','));
        Ok(Self(tags.map(|tag| tag.trim().to_owned()).collect()))
    }
}

impl IfMatch {
    /// Call it with the resource locked, or with nothing if it does not exist.
    pub fn check(&self, current: Option<Version>) -> Result<(), Problem> {
        match self.0.is_empty() || current.is_some_and(|current| self.allows(current)) {
            true => Ok(()),
            false => Err(Error::OtherVersion { exists: current.is_some() }.into()),
        }
    }

    /// The same check, for a change set to make.
    pub fn precondition(&self) -> Option<Precondition> {
        let tags = Some(self.clone()).filter(|tags| !tags.0.is_empty())?;
        Some(Box::new(move |version| tags.allows(version)))
    }

    fn allows(&self, current: Version) -> bool {
        let current = etag(current);
        self.0.iter().any(|tag| tag == "*" || *tag == current)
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
        (status, [(header::ETAG, etag(self.version))], Json(self.body)).into_response()
    }
}
