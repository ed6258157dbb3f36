//! `/v1/tahs`, `/v1/concepts` and `/v1/query`.

mod body;
mod concepts;
mod groups;
mod history;
mod query;
mod tahs;

pub(super) use self::body::TahBody;
use super::prelude::*;

pub fn routes() -> Routes {
    let tahs = tahs::routes().merge(history::routes()).merge(groups::routes());
    tahs.merge(concepts::routes()).merge(query::routes())
}
