//! Lists, a page at a time.

use std::str::FromStr;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::extract::Params;
use super::problem::Problem;
use crate::store::named::Named;

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

/// Which page is asked for.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The most items to give.
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

/// One page of a list.
#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    items: Vec<T>,
    /// Pass it as `after` for the next page. Null on the last.
    next: Option<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Paging {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Params(mut paging) = Params::<Self>::from_request_parts(parts, state).await?;
        if !(1..=MAX_LIMIT).contains(&paging.limit()) {
            return Err(Problem::bad_request(format!("limit must be from 1 to {MAX_LIMIT}")));
        }
        paging.after.take_if(|after| after.is_empty());
        Ok(paging)
    }
}

impl Paging {
    /// The cursor, for a list whose cursors are not plain text.
    pub fn cursor<C: FromStr>(&self) -> Result<Option<C>, Problem> {
        let cursor = self.after.as_deref().map(str::parse).transpose();
        cursor.map_err(|_| Problem::bad_request("after must be the `next` of an earlier page"))
    }

    /// How many rows to fetch: one more than is shown, to learn whether a page follows.
    pub fn fetch(&self) -> i64 {
        i64::from(self.limit()) + 1
    }

    /// Makes the page from up to [`Self::fetch`] rows.
    pub fn page<R, T>(
        &self,
        mut rows: Vec<R>,
        cursor: impl Fn(&R) -> String,
        item: impl FnMut(R) -> Result<T, Problem>,
    ) -> Result<Json<Page<T>>, Problem> {
        let more = rows.len() > self.limit() as usize;
        rows.truncate(self.limit() as usize);
        let next = rows.last().filter(|_| more).map(cursor);
        Ok(Json(Page { items: rows.into_iter().map(item).collect::<Result<_, _>>()?, next }))
    }

    /// The same for a list whose cursors are names.
    pub fn by_name<R: Named, T>(
        &self,
        rows: Vec<R>,
        item: impl FnMut(R) -> Result<T, Problem>,
    ) -> Result<Json<Page<T>>, Problem> {
        self.page(rows, |row| row.name().to_owned(), item)
    }

    fn limit(&self) -> u32 {
        self.limit.unwrap_or(DEFAULT_LIMIT)
    }
}
