//! `ETag` and `If-Match`, so that two editors do not overwrite each other.

use std::convert::Infallible;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, Utc};
use serde::Serialize;

use super::problem::Problem;
use crate::definitions::{Error, Precondition};

pub struct Etag(String);

impl Etag {
    /// The time of creation tells a resource from an earlier one of the same name.
    pub fn new(version: i64, created_at: DateTime<Utc>) -> Self {
        Self(format!("\"{version}-{:x}\"", created_at.timestamp_micros()))
    }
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
    pub fn check(&self, current: Option<Etag>) -> Result<(), Problem> {
        match self.0.is_empty() || current.as_ref().is_some_and(|current| self.allows(current)) {
            true => Ok(()),
            false => Err(Error::OtherVersion { exists: current.is_some() }.into()),
        }
    }

    /// The same check, for a change set to make.
    pub fn precondition(&self) -> Option<Precondition> {
        let tags = Some(self.clone()).filter(|tags| !tags.0.is_empty())?;
        Some(Box::new(move |version| tags.allows(&Etag::new(version.number, version.created_at))))
    }

    fn allows(&self, Etag(current): &Etag) -> bool {
        self.0.iter().any(|tag| tag == "*" || tag == current)
    }
}

/// A resource as a reply: 201 if this request created it, else 200.
pub struct Tagged<T> {
    pub created: bool,
    pub etag: Etag,
    pub body: T,
}

impl<T: Serialize> IntoResponse for Tagged<T> {
    fn into_response(self) -> Response {
        let status = if self.created { StatusCode::CREATED } else { StatusCode::OK };
        (status, [(header::ETAG, self.etag.0)], Json(self.body)).into_response()
    }
}
