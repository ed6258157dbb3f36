//! The short way from a commit to the action agent of the same process.
//!
//! The commit leases its deliveries as it makes them, which saves a notification and a claim. The lease
//! is in the table like any other, so what is lost on this way goes out when that runs out.

use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;

use super::queue::Claim;
use crate::task::lock;

/// Clones are the same.
#[derive(Clone, Default)]
pub struct Handover(Arc<Mutex<Option<Taker>>>);

/// An action agent that is ready for more.
#[derive(Clone)]
pub struct Taker {
    /// The keys and variables that it has.
    pub holdings: Arc<[String]>,
    claims: mpsc::UnboundedSender<Claim>,
}

/// The action agent's end. It starts shut.
pub struct Inbox {
    handover: Handover,
    taker: Option<Taker>,
    claims: mpsc::UnboundedReceiver<Claim>,
}

impl Handover {
    pub fn taker(&self) -> Option<Taker> {
        lock(&self.0).clone()
    }

    pub fn inbox(&self, holdings: &[String]) -> Inbox {
        let (sender, claims) = mpsc::unbounded_channel();
        let taker = Some(Taker { holdings: holdings.into(), claims: sender });
        Inbox { handover: self.clone(), taker, claims }
    }
}

impl Taker {
    pub fn take(&self, claims: Vec<Claim>) {
        claims.into_iter().for_each(|claim| drop(self.claims.send(claim)));
    }
}

impl Inbox {
    pub fn set_open(&self, is_open: bool) {
        *lock(&self.handover.0) = self.taker.clone().filter(|_| is_open);
    }

    /// For good. [`Self::next`] ends once the commits that are under way have.
    pub fn close(&mut self) {
        self.taker = None;
        self.set_open(false);
    }

    pub async fn next(&mut self) -> Option<Claim> {
        self.claims.recv().await
    }

    pub fn try_next(&mut self) -> Option<Claim> {
        self.claims.try_recv().ok()
    }
}
