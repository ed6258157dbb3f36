//! A run of changes, ready for rules.

use std::collections::HashSet;
use std::sync::Arc;

use watchword_engine::Change;

use crate::source::Omission;

/// A mark says where something stands among the revisions of a shard's rules: it is a sequence
/// number of the home log, or a time if the shard reads more than that.
#[derive(Default)]
pub(super) struct Page {
    pub changes: Vec<Arc<Change>>,
    /// The mark of each change.
    pub marks: Vec<i64>,
    pub tables: HashSet<Arc<str>>,
    /// Each with its mark.
    pub omissions: Vec<(i64, Omission)>,
}

impl Page {
    pub fn push(&mut self, mark: i64, change: Arc<Change>) {
        if self.changes.last().is_none_or(|last| !Arc::ptr_eq(&last.table, &change.table)) {
            self.tables.insert(change.table.clone());
        }
        self.marks.push(mark);
        self.changes.push(change);
    }

    pub fn omit(&mut self, mark: i64, omission: Omission) {
        self.tables.insert(omission.table.clone());
        self.omissions.push((mark, omission));
    }
}
