//! Errors as RFC 9457 problem documents.

use std::fmt::Display;

use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::definitions::{Error, Key, Kind};
use crate::store::named::Named;
use crate::{catalog, postgres, store};

pub const MEDIA_TYPE: &str = "application/problem+json";
const INTERNAL: &str = "something went wrong on our side; the server's log has the cause";

/// What went wrong. Some problems have further members, such as `diagnostics` or `users`.
#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
    #[serde(flatten)]
    #[schema(ignore)]
    extensions: Box<Map<String, Value>>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or("Error"),
            status: status.as_u16(),
            detail: detail.into(),
            extensions: Box::default(),
        }
    }

    /// Adds an extension member.
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.extensions.insert(name.to_owned(), serde_json::to_value(value).unwrap_or_default());
        self
    }

    /// Says which part of the request it is about.
    pub fn about(self, part: &str) -> Self {
        Self { detail: format!("{part}: {}", self.detail), ..self }
    }

    /// Says which definition it is about.
    pub fn within(self, key: &Key) -> Self {
        self.about(&key.to_string()).with("kind", key.kind).with("name", &key.name)
    }

    /// 400: the request cannot be read.
    pub fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// 422: it can be read, but what it says is wrong.
    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    pub fn not_found(kind: &str, name: &str) -> Self {
        let kind = if kind == store::tahs::KIND { "TAH" } else { kind };
        Self::new(StatusCode::NOT_FOUND, format!("there is no {kind} {name:?}"))
    }

    pub fn conflict(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    pub fn unavailable(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    /// 500. The cause goes to the log, not to the caller.
    pub fn internal(cause: impl Display) -> Self {
        tracing::error!(%cause, "a request failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, INTERNAL)
    }
}

/// The row that was looked up by `name`, or a 404.
pub fn found<R: Named>(row: Option<R>, name: &str) -> Result<R, Problem> {
    row.ok_or_else(|| Problem::not_found(R::KIND, name))
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let detail = error.to_string();
        match error {
            Error::Refused(diagnostics) => Self::invalid(detail).with("diagnostics", diagnostics),
            Error::WouldBreak { all, diagnostics } => {
                let rule = all.first().filter(|key| key.kind == Kind::Rule).map(|key| &key.name);
                let problem = Self::conflict(detail).with("rule", rule).with("users", &all);
                problem.with("diagnostics", diagnostics)
            }
            Error::WouldDiscard { rule, count } => {
                Self::conflict(detail).with("rule", rule).with("partial_matches", count)
            }
            Error::Used { users, .. } => Self::conflict(detail).with("users", users),
            Error::Conflict(_) | Error::Outdated => Self::conflict(detail),
            Error::Forbidden(_) => Self::new(StatusCode::FORBIDDEN, detail),
            Error::Missing(key) => Self::not_found(key.kind.word(), &key.name),
            Error::OtherVersion(_) => Self::new(StatusCode::PRECONDITION_FAILED, detail),
            Error::In { key, error, others } => {
                let lists_others = key.kind == Kind::Rule && matches!(*error, Error::Refused(_));
                let problem = Self::from(*error).within(&key);
                let others = others.into_iter().map(Self::from);
                if lists_others { problem.with("others", Vec::from_iter(others)) } else { problem }
            }
            Error::Invalid(_)
            | Error::Source(postgres::Error::Refused(_) | postgres::Error::Statement { .. }) => {
                Self::invalid(detail)
            }
            Error::Unavailable(_) | Error::Source(_) => Self::unavailable(detail),
            Error::Store(error) => error.into(),
        }
    }
}

impl From<catalog::Error> for Problem {
    fn from(error: catalog::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<postgres::Error> for Problem {
    fn from(error: postgres::Error) -> Self {
        Error::Source(error).into()
    }
}

impl From<sqlx::Error> for Problem {
    fn from(error: sqlx::Error) -> Self {
        let reason = store::reason(&error);
        let code = error.as_database_error().and_then(|error| error.code());
        if store::is_transient(&error) {
            Self::unavailable(format!("the database is not available: {reason}"))
        } else if matches!(code.as_deref(), Some("42P01" | "3F000")) {
            Self::unavailable(format!(
                "the schema watchword has been dropped or changed: {reason}; if it is gone, Watchword \
                 sets itself up again in a moment"
            ))
        } else if matches!(code.as_deref(), Some("22021" | "22P05")) {
            // A NUL, or a character that the database's encoding lacks.
            Self::invalid(format!(
                "the request holds text that the database cannot store: {reason}"
            ))
        } else {
            Self::internal(reason)
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(self)).into_response()
    }
}

/// Rewrites the errors that the router, a layer or one of axum's extractors made by itself.
pub async fn for_every_error(request: Request, next: Next) -> Response {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let response = next.run(request).await;
    let status = response.status();
    tracing::debug!(%method, path = uri.path(), status = status.as_u16(), "request");
    if status.as_u16() < 400
        || response.headers().get(header::CONTENT_TYPE)
            == Some(&HeaderValue::from_static(MEDIA_TYPE))
    {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let detail = match status {
        StatusCode::NOT_FOUND => {
            format!("there is nothing at {}; /docs lists the routes", uri.path())
        }
        StatusCode::METHOD_NOT_ALLOWED => format!("{} does not take {method}", uri.path()),
        _ if status.is_server_error() => INTERNAL.to_owned(),
        _ => String::from_utf8_lossy(&axum::body::to_bytes(body, 4096).await.unwrap_or_default())
            .into_owned(),
    };
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts.headers, Problem::new(status, detail)).into_response()
}
