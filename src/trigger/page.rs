//! A run of changes, ready for rules.

use std::collections::HashSet;
use std::sync::Arc;

use watchword_engine::Change;

use crate::source::Omission;
use crate::source::database::Audience;

/// A mark says where something stands among the revisions of a shard's rules: it is a sequence
/// number of the home log, or a time if the shard reads more than that.
#[derive(Default)]
pub(super) struct Page {
    pub changes: Vec<Arc<Change>>,
    /// The mark of each change.
    pub marks: Vec<i64>,
    pub tables: HashSet<Arc<str>>,
    /// Whether the changes may be of several tables or operations.
    pub is_mixed: bool,
    /// Each with its mark.
    pub omissions: Vec<(i64, Omission)>,
    /// The places of the changes that are for only some rules, in order.
    copies: Vec<(usize, Arc<Audience<String>>)>,
}

impl Page {
    pub fn with_room(changes: usize) -> Page {
        let (changes, marks) = (Vec::with_capacity(changes), Vec::with_capacity(changes));
        Page { changes, marks, ..Page::default() }
    }

    pub fn push(&mut self, mark: i64, change: Arc<Change>, only: Option<Arc<Audience<String>>>) {
        self.copies.extend(only.map(|audience| (self.changes.len(), audience)));
        if self.changes.last().is_none_or(|last| !Arc::ptr_eq(&last.table, &change.table)) {
            self.tables.insert(change.table.clone());
        }
        let differs = |last: &Arc<Change>| last.op != change.op || self.tables.len() > 1;
        self.is_mixed |= self.changes.last().is_some_and(differs);
        self.marks.push(mark);
        self.changes.push(change);
    }

    /// Whether all rules get the same changes.
    pub fn is_for_all(&self) -> bool {
        self.copies.is_empty()
    }

    /// The page for a rule that names these tables, unless all rules get the same.
    pub fn narrowed(&self, named: &[String]) -> Option<Page> {
        let mut copies = (!self.is_for_all()).then(|| self.copies.iter().peekable())?;
        let mut own = Page {
            omissions: self.omissions.clone(),
            tables: self.tables.clone(),
            ..Page::default()
        };
        for (at, (change, mark)) in self.changes.iter().zip(&self.marks).enumerate() {
            if copies.next_if(|copy| copy.0 == at).is_none_or(|copy| copy.1.includes(named)) {
                own.push(*mark, change.clone(), None);
            }
        }
        Some(own)
    }

    pub fn omit(&mut self, mark: i64, omission: Omission) {
        self.tables.insert(omission.table.clone());
        self.omissions.push((mark, omission));
    }
}
