//! Bearer tokens.

use anyhow::anyhow;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use rand::distributions::{Alphanumeric, DistString};
use sha2::{Digest, Sha256};
use sqlx::PgPool;
use subtle::ConstantTimeEq;

use super::AppState;
use super::problem::Problem;
use crate::store;

/// The hash of the token that may do everything.
#[derive(Clone)]
pub struct AdminToken(Vec<u8>);

impl AdminToken {
    pub fn given(token: &str) -> Self {
        Self(Sha256::digest(token).to_vec())
    }

    /// The database's token, and its text if this call made it.
    pub async fn stored(pool: &PgPool) -> anyhow::Result<(Self, Option<String>)> {
        let token = format!("ww_{}", Alphanumeric.sample_string(&mut rand::rngs::OsRng, 40));
        let kept = store::tokens::keep_admin(pool, &Self::given(&token).0)
            .await
            .map(Self)
            .map_err(|error| anyhow!("cannot store the admin token: {}", store::reason(&error)))?;
        let made = kept.matches(&token).then_some(token);
        Ok((kept, made))
    }

    /// Hashes are compared, in constant time, so not even the token's length shows.
    fn matches(&self, token: &str) -> bool {
        self.0.ct_eq(&Self::given(token).0).into()
    }
}

pub async fn require(State(state): State<AppState>, request: Request, next: Next) -> Response {
    let token = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let detail = match token {
        Some((_, token)) if state.admin.matches(token.trim()) => return next.run(request).await,
        Some(_) => "the token is not valid",
        None => "send a token in the header `Authorization: Bearer TOKEN`",
    };
    ([(header::WWW_AUTHENTICATE, "Bearer")], Problem::new(StatusCode::UNAUTHORIZED, detail))
        .into_response()
}
