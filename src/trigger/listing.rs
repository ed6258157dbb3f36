//! A page of what a detector holds. The shard that runs a rule reads it off between two turns, so
//! that nobody has to restore a large state for it.

use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot};
use watchword_engine::Detector;
use watchword_engine::detect::Interrupted;
use watchword_engine::limits::TRACE_ENTRIES;

use crate::store::rules::StoredRule;
use crate::task::lock;

#[derive(Clone, Serialize, Deserialize)]
pub enum Listing {
    Partial {
        skip: usize,
        most: usize,
    },
    /// The events that wait, the next first.
    Waiting {
        skip: usize,
        most: usize,
    },
    /// Of those that will be judged last, the ones that concern a key.
    LastWaiting {
        key: Option<Vec<Value>>,
        most: usize,
    },
}

impl Listing {
    /// An array of the items as users see them.
    pub(super) fn of(&self, detector: &Detector) -> Result<Value, Interrupted> {
        Ok(match *self {
            Listing::Partial { skip, most } => json!(detector.partials(skip, most)?),
            Listing::Waiting { skip, most } => {
                json!(Vec::from_iter(detector.waiting().skip(skip).take(most)))
            }
            Listing::LastWaiting { ref key, most } => {
                let last = detector.waiting().rev().take(TRACE_ENTRIES);
                json!(Vec::from_iter(last.filter(|it| it.concerns(key.as_deref())).take(most)))
            }
        })
    }
}

pub(super) struct Request {
    question: i64,
    /// As it is now, which its shard may have yet to reach.
    pub rule: StoredRule,
    pub listing: Listing,
    pub answer: oneshot::Sender<Value>,
}

/// Those that wait for one shard.
#[derive(Default)]
pub(super) struct Requests {
    open: Mutex<Vec<Request>>,
    pub added: Notify,
}

impl Requests {
    /// `None` if the question is here already.
    pub fn add(
        &self,
        question: i64,
        rule: StoredRule,
        listing: Listing,
    ) -> Option<oneshot::Receiver<Value>> {
        let mut open = lock(&self.open);
        open.retain(|request| !request.answer.is_closed());
        if open.iter().any(|request| request.question == question) {
            return None;
        }
        let (answer, answered) = oneshot::channel();
        open.push(Request { question, rule, listing, answer });
        self.added.notify_one();
        Some(answered)
    }

    /// Takes out those that somebody still waits for, and that `is_ready` picks.
    pub fn take(&self, is_ready: impl Fn(&Request) -> bool) -> Vec<Request> {
        let mut open = lock(&self.open);
        open.retain(|request| !request.answer.is_closed());
        open.extract_if(.., |request| is_ready(request)).collect()
    }
}
