//! Who is calling, and whether their role allows the route.

use anyhow::anyhow;
use axum::extract::{FromRequestParts, MatchedPath, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use rand::distributions::{Alphanumeric, DistString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::AppState;
use super::problem::Problem;
use crate::catalog::Reach;
use crate::definitions::action::Reader;
use crate::postgres::PgPool;
use crate::store;
use crate::store::tokens::Role::{self, Admin, Ingest, Operator, Viewer};

/// The least role for each route. The first line that fits decides, and any other route needs
/// `admin`. `*` is one segment, and `**` any number.
const ROUTES: &[(&[&str], &str, Role)] = &[
    (&["GET"], "/metrics", Viewer),
    (&["GET"], "/v1/actions/*/secret", Admin),
    (&["GET"], "/v1/actions/**", Viewer),
    (&["GET"], "/v1/alerts/**", Viewer),
    (&["GET"], "/v1/backtests/**", Viewer),
    (&["GET"], "/v1/concepts/**", Viewer),
    (&["GET"], "/v1/deliveries/**", Viewer),
    (&["GET"], "/v1/events/**", Viewer),
    (&["GET"], "/v1/export", Viewer),
    (&["GET"], "/v1/firings/**", Viewer),
    (&["GET"], "/v1/me", Viewer),
    (&["GET"], "/v1/profiles/**", Viewer),
    (&["GET"], "/v1/rules/**", Viewer),
    (&["GET"], "/v1/silences/**", Viewer),
    (&["GET"], "/v1/sources/**", Viewer),
    (&["GET"], "/v1/status", Viewer),
    (&["GET"], "/v1/streams/**", Viewer),
    (&["GET"], "/v1/tables", Viewer),
    (&["GET"], "/v1/tahs/**", Viewer),
    (&["POST"], "/v1/check", Viewer),
    (&["POST"], "/v1/rules/*/explain", Viewer),
    (&["POST"], "/v1/rules/*/try", Viewer),
    (&["POST"], "/v1/sync", Viewer),
    (&["PUT", "POST", "DELETE"], "/v1/concepts/**", Operator),
    (&["PUT", "POST", "DELETE"], "/v1/profiles/**", Operator),
    (&["PUT", "POST", "DELETE"], "/v1/tahs/**", Operator),
    (&["PUT", "DELETE"], "/v1/silences/**", Operator),
    (&["POST"], "/v1/actions/*/pause", Operator),
    (&["POST"], "/v1/actions/*/resume", Operator),
    (&["POST"], "/v1/alerts/*/ack", Operator),
    (&["POST"], "/v1/alerts/*/unack", Operator),
    (&["POST"], "/v1/deliveries/retry", Operator),
    (&["POST"], "/v1/deliveries/*/retry", Operator),
    (&["POST"], "/v1/firings/dismiss", Operator),
    (&["POST"], "/v1/firings/replay", Operator),
    (&["POST"], "/v1/firings/*/replay", Operator),
    (&["POST"], "/v1/rules/*/pause", Operator),
    (&["POST"], "/v1/rules/*/resume", Operator),
    (&["POST"], "/v1/query", Operator),
    (&["POST", "DELETE"], "/v1/backtests/**", Operator),
    (&["POST"], "/v1/streams/*/messages", Ingest),
];

/// Lets a request through if its token's role allows its route.
pub async fn require(
    State(state): State<AppState>,
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Response {
    let token = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let Some((_, token)) = token else {
        return unauthorized("send a token in the header `Authorization: Bearer TOKEN`");
    };
    let caller = Caller(hash(token.trim()));
    let needed = least_role(request.method().as_str(), route.as_str());
    let role = caller.role(&state).await;
    if let Ok(Some(Viewer | Operator | Ingest)) = role
        && let Some(refusal) = state.limits.throttle(&caller.0)
    {
        return refusal;
    }
    match role {
        Ok(Some(role)) if role.includes(needed) => {
            request.extensions_mut().insert(caller);
            request.extensions_mut().insert(role);
            next.run(request).await
        }
        Ok(Some(role)) => {
            let detail = format!("this needs the role {needed}, and the token has the role {role}");
            Problem::new(StatusCode::FORBIDDEN, detail).into_response()
        }
        Ok(None) => unauthorized("the token is not valid"),
        Err(error) => Problem::from(error).into_response(),
    }
}

/// `route` is as the router has it, such as `/v1/rules/{name}`, so a caller's text never decides.
pub fn least_role(method: &str, route: &str) -> Role {
    let method = if method == "HEAD" { "GET" } else { method };
    let line = ROUTES
        .iter()
        .find(|(methods, pattern, _)| methods.contains(&method) && fits(pattern, route));
    line.map_or(Admin, |(_, _, role)| *role)
}

fn fits(pattern: &str, route: &str) -> bool {
    let mut segments = route.split('/');
    for part in pattern.split('/') {
        if part == "**" {
            return true;
        }
        if !segments.next().is_some_and(|segment| part == "*" || part == segment) {
            return false;
        }
    }
    segments.next().is_none()
}

fn unauthorized(detail: &str) -> Response {
    ([(header::WWW_AUTHENTICATE, "Bearer")], Problem::new(StatusCode::UNAUTHORIZED, detail))
        .into_response()
}

impl<S: Sync> FromRequestParts<S> for Reader {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        Ok(if parts.extensions.get() == Some(&Admin) { Reader::Admin } else { Reader::Other })
    }
}

/// The hash of a request's token, for a handler that lasts long enough to ask again.
#[derive(Clone)]
pub struct Caller(Vec<u8>);

impl Caller {
    /// The name of its token. The one that the server is started with is `admin`.
    pub async fn name(&self, state: &AppState) -> sqlx::Result<String> {
        Ok(store::tokens::name_of(&state.pool, &self.0).await?.unwrap_or_else(|| Admin.to_string()))
    }

    /// Nothing is cached, so a deleted token stops working at once in every process.
    pub async fn role(&self, state: &AppState) -> sqlx::Result<Option<Role>> {
        if state.admin.0.ct_eq(&self.0).into() {
            return Ok(Some(Admin));
        }
        store::tokens::role_of(&state.pool, &self.0).await
    }
}

/// What limits the data of a caller below `admin`. A handler that takes a table's name or SQL asks it first.
pub struct Limited(pub Option<Reach>);

impl FromRequestParts<AppState> for Limited {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Problem> {
        Ok(Limited(match parts.extensions.get() {
            Some(Admin) => None,
            _ => Some(Reach::load(&state.pool, &state.sources).await?),
        }))
    }
}

/// The hash of the token that a process is started with. It works without the database.
#[derive(Clone)]
pub struct AdminToken(Vec<u8>);

impl AdminToken {
    pub fn given(token: &str) -> Self {
        Self(hash(token))
    }

    /// Makes it the token of a database that has none, and gives the one that this then has.
    pub async fn keep_in(&self, pool: &PgPool) -> anyhow::Result<Self> {
        let kept = store::tokens::keep_admin(pool, &self.0).await;
        kept.map(Self)
            .map_err(|error| anyhow!("cannot store the admin token: {}", store::reason(&error)))
    }

    /// The database's token, and its text if this call made it.
    pub async fn stored(pool: &PgPool) -> anyhow::Result<(Self, Option<String>)> {
        let token = generate();
        let kept = Self::given(&token).keep_in(pool).await?;
        let made = (kept.0 == hash(&token)).then_some(token);
        Ok((kept, made))
    }
}

/// A new token. It holds 238 random bits, so a fast hash is enough to protect it.
pub fn generate() -> String {
    format!("ww_{}", Alphanumeric.sample_string(&mut rand::rngs::OsRng, 40))
}

pub fn hash(token: &str) -> Vec<u8> {
    Sha256::digest(token).to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_that_the_table_does_not_know_needs_admin() {
        for (method, route, role) in [
            ("GET", "/v1/rules", Viewer),
            ("HEAD", "/v1/rules/{name}/partial", Viewer),
            ("POST", "/v1/rules/{name}/pause", Operator),
            ("POST", "/v1/streams/{name}/messages", Ingest),
            ("POST", "/v1/rules/{name}/pause/all", Admin),
            ("POST", "/v1/rules/{name}", Admin),
            ("PATCH", "/v1/tahs/{name}", Admin),
            ("GET", "/v1/rulesets", Admin),
            ("GET", "/v1/tokens", Admin),
        ] {
            assert_eq!(least_role(method, route), role, "{method} {route}");
        }
    }
}
