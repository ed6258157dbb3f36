//! At a site, a part's results go to the parent in place of being stored as firings.

use std::sync::Arc;

use watchword_engine::Time;
use watchword_engine::detect::NoticeKind;

use super::commit::{Commit, Forwarded};
use crate::source::Writers;
use crate::source::site::FRAGMENT;
use crate::source::site::dispatch::{Dispatch, FORMAT, Noted, Sent};

/// Turns a commit's firings into a dispatch, with a copy of its notices. `at` replaces their times,
/// and `sent` is the number of the part's last fragment.
pub(super) fn pack(
    commit: &mut Commit,
    at: Option<Time>,
    writers: Option<Writers>,
    sent: &mut i64,
) -> sqlx::Result<()> {
    let mut dispatch =
        Dispatch { format: FORMAT, writers, has_hidden: true, ..Dispatch::default() };
    if let Some(Forwarded { changes, unlogged, gaps, .. }) = &mut commit.forwarded {
        (dispatch.unlogged, dispatch.gaps) = (std::mem::take(unlogged), std::mem::take(gaps));
        // A row that meets two steps fires twice.
        changes.dedup_by(|a, b| Arc::ptr_eq(a, b));
        changes.drain(..).for_each(|change| dispatch.add_change(&change));
    }
    dispatch.results.extend(
        commit
            .firings
            .drain(..)
            .map(|found| Sent::Firing(found.firing.into_fired(at.unwrap_or(found.at)))),
    );
    dispatch.results.extend(commit.notices.iter().map(|notice| {
        let (step, message, event) =
            (notice.step.clone(), notice.message.clone(), notice.event.clone());
        Sent::Notice(Noted { is_late: notice.kind == NoticeKind::Late, step, message, event })
    }));
    if !dispatch.results.is_empty() || !dispatch.unlogged.is_empty() || !dispatch.gaps.is_empty() {
        let bytes =
            serde_json::to_vec(&dispatch).map_err(|error| sqlx::Error::Encode(error.into()))?;
        let after = std::mem::replace(sent, *sent + bytes.len().div_ceil(FRAGMENT) as i64);
        commit.dispatch = Some((after, bytes));
    }
    Ok(())
}
