//! `/v1/tokens`.

use super::auth;
use super::prelude::*;
use crate::definitions::Precondition;
use crate::store::locks;
use crate::store::named::Named;
use crate::store::tokens::{self, KIND, Role, Token};

pub fn routes() -> Routes {
    serve!(list_tokens, get_token, put_token, delete_token)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TokenBody {
    role: Role,
}

impl Input for TokenBody {
    const READ_ONLY: &[&str] = &["name", "version", "created_at", "token"];
}

#[derive(Serialize, ToSchema)]
struct TokenReply {
    #[serde(flatten)]
    stored: Token,
    /// The token's text. Only the reply that creates it has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

/// List tokens by name
#[utoipa::path(get, path = "/v1/tokens", tag = "tokens", params(Paging),
    responses((status = 200, description = "A page of tokens", body = Page<Token>)))]
async fn list_tokens(state: AppState, paging: Paging) -> Paged<Token> {
    let rows = tokens::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    paging.by_name(rows, Ok)
}

/// Get a token's role
#[utoipa::path(get, path = "/v1/tokens/{name}", tag = "tokens", params(("name" = String, Path)),
    responses((status = 200, description = "The token, without its text", body = Token)))]
async fn get_token(state: AppState, Name(name): Name) -> Versioned<Token> {
    Tagged::new(found(tokens::get(&state.pool, &name).await?, &name)?, false, Ok)
}

/// Create a token, or change its role
///
/// The token's text is shown once, when it is created.
#[utoipa::path(put, path = "/v1/tokens/{name}", tag = "tokens", request_body = TokenBody,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 201, description = "Created", body = TokenReply),
        (status = 200, description = "It has this role, and the same text as before", body = TokenReply)))]
async fn put_token(
    state: AppState,
    Name(name): Name,
    if_match: Precondition,
    Body(TokenBody { role }): Body<TokenBody>,
) -> Versioned<TokenReply> {
    let mut tx = state.pool.begin().await?;
    locks::resource(&mut tx, KIND, &name).await?;
    let before = tokens::get(&mut *tx, &name).await?;
    if_match.check(before.as_ref().map(Named::version))?;
    let (created, text) = (before.is_none(), auth::generate());
    let stored = tokens::put(&mut tx, &name, role, &auth::hash(&text)).await?;
    tx.commit().await?;
    Tagged::new(stored, created, |stored| Ok(TokenReply { stored, token: created.then_some(text) }))
}

/// Delete a token
///
/// It stops working at once.
#[utoipa::path(delete, path = "/v1/tokens/{name}", tag = "tokens",
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "Deleted")))]
async fn delete_token(
    state: AppState,
    Name(name): Name,
    if_match: Precondition,
) -> Result<StatusCode, Problem> {
    let mut tx = state.pool.begin().await?;
    locks::resource(&mut tx, KIND, &name).await?;
    let token = found(tokens::get(&mut *tx, &name).await?, &name)?;
    if_match.check(Some(token.version()))?;
    tokens::delete(&mut tx, &name).await?;
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
