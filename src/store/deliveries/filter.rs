//! Which deliveries are meant, in the same terms for a list, a retry and a discard.

use super::State;
use crate::store::Span;

#[derive(Default)]
pub struct Filter<'a> {
    pub id: Option<&'a str>,
    pub state: Option<State>,
    pub action: Option<&'a str>,
    /// A firing's id.
    pub firing: Option<&'a str>,
    /// By when they were made.
    pub span: Span,
    pub rule: Option<&'a str>,
    /// As a person writes it. No digest has one.
    pub key: Option<&'a str>,
    pub newest_first: bool,
}

/// A filter's conditions on the delivery `d`. Pending ones are split over two indexes by `held_by`.
macro_rules! own_conditions {
    () => {
        "($1::text IS NULL OR d.id = $1)
         AND ($2::text IS NULL OR d.state = $2 AND ($2 <> 'pending' OR d.held_by IS NULL OR d.held_by IS NOT NULL))
         AND ($3::text IS NULL OR d.action = $3)
         AND ($4::text IS NULL OR d.seq = ANY (ARRAY(
                 SELECT seq FROM watchword.deliveries WHERE firing = (SELECT seq FROM watchword.firings WHERE id = $4)
                 UNION ALL
                 SELECT delivery FROM watchword.digested WHERE firing = (SELECT seq FROM watchword.firings WHERE id = $4))))
         AND ($5::timestamptz IS NULL OR d.created_at >= $5)
         AND ($6::timestamptz IS NULL OR d.created_at < $6)
         AND ($8::bytea[] IS NULL OR d.digest_size IS NULL)"
    };
}

/// Those on its firing `f`.
macro_rules! firings_conditions {
    () => {
        "($7::text IS NULL OR f.rule = $7) AND ($8::bytea[] IS NULL OR f.key_hash = ANY ($8))"
    };
}

/// A statement with those conditions, whose own arguments start at `$9`.
macro_rules! filtered {
    ($filter:expr, $sql:expr $(, $argument:expr)*) => {{
        let Filter { id, state, action, firing, span, rule, key, .. } = *$filter;
        let key = key.map($crate::store::key::readings);
        query_as!($sql, id, state, action, firing, span.since, span.until, rule, key $(, $argument)*)
    }};
}
