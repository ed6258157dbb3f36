//! The limits on a request's size, a token's rate, the number of rules and the size of the log.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytesize::ByteSize;
use clap::value_parser;
use futures_util::StreamExt;

use super::problem::Problem;
use crate::source::database::{MAX_LOG, parse_max_log};
use crate::task::{lock, spawn};

const BODY: u32 = 2 * 1024 * 1024;
const RATE: u32 = 1000;
const RULES: u32 = 20_000;
/// A token may use this much of its allowance at once.
const BURST: Duration = Duration::from_secs(1);
/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// The largest request body
    #[arg(long, env = "WATCHWORD_MAX_BODY", value_name = "BYTES", default_value_t = BODY, value_parser = value_parser!(u32).range(1024..))]
    pub max_body: u32,

    /// The requests a second that this process takes from each token. Admin tokens have no limit
    #[arg(long, env = "WATCHWORD_MAX_REQUESTS", value_name = "COUNT", default_value_t = RATE, value_parser = value_parser!(u32).range(1..))]
    max_requests: u32,

    /// The most rules
    #[arg(long, env = "WATCHWORD_MAX_RULES", value_name = "COUNT", default_value_t = RULES)]
    pub max_rules: u32,

    /// Past this size, a database's triggers stop logging once no trigger agent has run for an hour
    #[arg(long, env = "WATCHWORD_MAX_LOG", value_name = "SIZE", default_value = "10GB", value_parser = parse_max_log)]
    pub max_log: i64,

    /// The memory for the records of what became of each rule's latest events. With 0, none is kept
    #[arg(long, env = "WATCHWORD_MAX_TRACE", value_name = "SIZE", default_value = "256MB")]
    pub max_trace: ByteSize,

    /// For each valid token's hash, when all that it has spent will have been earned back.
    #[arg(skip)]
    spent: Arc<Mutex<HashMap<Vec<u8>, Instant>>>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_body: BODY,
            max_requests: RATE,
            max_rules: RULES,
            max_log: MAX_LOG,
            max_trace: ByteSize::mb(256),
            spent: Arc::default(),
        }
    }
}

impl Limits {
    /// Counts a request, or gives the answer to one too many.
    pub(super) fn throttle(&self, token: &[u8]) -> Option<Response> {
        if self.admit(token, Instant::now()) {
            return None;
        }
        let detail = format!(
            "this token is over the limit of {} requests a second; the server's --max-requests sets it",
            self.max_requests
        );
        let problem = Problem::new(StatusCode::TOO_MANY_REQUESTS, detail);
        Some(([(header::RETRY_AFTER, "1")], problem).into_response())
    }

    fn admit(&self, token: &[u8], now: Instant) -> bool {
        let mut spent = lock(&self.spent);
        if !spent.contains_key(token) {
            spent.retain(|_, until| *until > now);
        }
        let until = spent.entry(token.to_vec()).or_insert(now);
        let next = now.max(*until) + Duration::from_secs(1) / self.max_requests;
        let fits = next <= now + BURST;
        if fits {
            *until = next;
        }
        fits
    }
}

/// Refuses a body that says it is too large before it is read, and names the limit.
pub async fn body(State(limit): State<u32>, request: Request, next: Next) -> Response {
    let is_apply = request.uri().path() == "/v1/apply";
    let limit = if is_apply { limit.saturating_mul(super::files::BODIES) } else { limit };
    if request.body().size_hint().lower() <= limit.into() {
        let response = next.run(request).await;
        if response.status() != StatusCode::PAYLOAD_TOO_LARGE {
            return response;
        }
    } else if !request.headers().contains_key(header::EXPECT) {
        // Closing on a client that is still sending would reset the connection and hide the answer.
        let mut rest = request.into_body().into_data_stream();
        let discard = async move { while let Some(Ok(_)) = rest.next().await {} };
        spawn(tokio::time::timeout(LINGER, discard));
    }
    let detail = format!(
        "the body is larger than the limit of {limit} bytes; the server's --max-body sets it"
    );
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_gets_its_rate_and_no_more() {
        let (limits, start) = (Limits { max_requests: 10, ..Limits::default() }, Instant::now());
        let admitted = |token: &[u8], millis| {
            (0..100).filter(|_| limits.admit(token, start + Duration::from_millis(millis))).count()
        };
        assert_eq!([admitted(b"a", 0), admitted(b"b", 0), admitted(b"a", 0)], [10, 10, 0]);
        assert_eq!([admitted(b"a", 300), admitted(b"a", 60_000)], [3, 10]);
    }
}
