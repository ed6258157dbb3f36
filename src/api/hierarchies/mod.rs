//! `/v1/tahs`, `/v1/concepts` and `/v1/query`.

mod body;
mod concepts;
mod history;
mod query;
mod tahs;

pub(super) use self::body::TahBody;
use super::prelude::*;

pub fn routes() -> Routes {
    tahs::routes().merge(history::routes()).merge(concepts::routes()).merge(query::routes())
}
