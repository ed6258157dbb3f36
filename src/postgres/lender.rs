//! Holds all of a process's connections to one database, and lends them within the budget.
//!
//! Connections differ in their driver and their settings. When there is no room for one of the
//! [`Kind`] that is wanted, an idle one of another kind is closed first.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tokio::task;
use tokio::time::{sleep, timeout};

use super::budget::{Group, max_connections};
use super::dial::{Failure, REPLACED};
use super::{Address, Error, Purpose};
use crate::task::lock;

/// A connection that nobody has asked for in this time is closed.
const IDLE: Duration = Duration::from_secs(10);
/// One that has been idle for this long makes way at once.
const SPARE: Duration = Duration::from_secs(1);
/// Any other does only for a kind that has not come back in this time, as connecting costs more.
const STALLED: Duration = Duration::from_millis(50);
/// How long the server takes to end a session that is closed, and one that is closed in the middle
/// of a statement. Until then it still counts.
const ENDING: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(500)];
/// How soon a server that had no room is asked again.
const PROBE_AFTER: Duration = Duration::from_secs(2);
/// How long that is reported.
const REPORTED_FOR: Duration = Duration::from_secs(60);
/// The longest wait of those whose callers cannot wait for ever.
const PATIENCE: Duration = Duration::from_secs(15);

/// By hosts and database, so that two sources in one database share a budget.
static LENDERS: Mutex<BTreeMap<(String, String), Weak<Lender>>> = Mutex::new(BTreeMap::new());

pub(super) trait Connection: Any + Send + Sync {
    fn is_closed(&self) -> bool;
    fn close(self: Box<Self>) -> BoxFuture<'static, ()>;
}

type Opening = BoxFuture<'static, Result<Box<dyn Connection>, Failure>>;

/// Connections that can stand in for each other. They are closed when it is dropped.
pub(super) struct Kind {
    id: u64,
    lender: Arc<Lender>,
    address: Arc<Address>,
    open: Box<dyn Fn(Arc<Address>) -> Opening + Send + Sync>,
    /// Whether one stays open however idle.
    keeps_one: bool,
    returned_at: Mutex<Instant>,
}

/// A connection on loan, which goes back when this is dropped.
pub(super) struct Loan {
    id: u64,
    kind: Arc<Kind>,
    /// Taken only by `drop`.
    connection: Option<Box<dyn Connection>>,
    pub idle_for: Duration,
    /// Whether it is closed instead.
    pub is_spoilt: bool,
}

struct Lender {
    state: Mutex<State>,
    /// Wakes the task that acts on the passing of time.
    alarm: Arc<Notify>,
}

#[derive(Default)]
struct State {
    /// The longest idle first.
    idle: Vec<Idle>,
    lent: Vec<Lent>,
    /// The kinds of which one is being opened.
    opening: Vec<u64>,
    closing: usize,
    /// Each queue is in the order of asking.
    waiting: BTreeMap<Request, VecDeque<Waiter>>,
    shortage: Option<Shortage>,
    is_watched: bool,
}

struct Idle {
    kind: Weak<Kind>,
    kind_id: u64,
    is_kept: bool,
    connection: Box<dyn Connection>,
    since: Instant,
}

struct Lent {
    id: u64,
    kind: u64,
    purpose: Purpose,
    task: Option<task::Id>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    is_urgent: bool,
    purpose: Purpose,
    kind: u64,
}

struct Waiter {
    kind: Arc<Kind>,
    task: Option<task::Id>,
    since: Instant,
    answer: oneshot::Sender<Result<Loan, Error>>,
}

/// The server has refused a connection for lack of room.
struct Shortage {
    /// How many it has let us have.
    most: usize,
    why: String,
    at: Instant,
}

fn next_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed)
}

/// Says which databases have lately had no room for all the connections that we wanted.
pub fn shortages() -> Vec<String> {
    let all = lock(&LENDERS).clone();
    let describe = |((place, database), lender): ((String, String), Weak<Lender>)| {
        let lender = lender.upgrade()?;
        let state = lock(&lender.state);
        let Shortage { most, why, .. } =
            state.shortage.as_ref().filter(|it| it.at.elapsed() < REPORTED_FOR)?;
        Some(format!(
            "the database {database} at {place} allows only {most} of our {} connections, so work is slower: {why}",
            max_connections()
        ))
    };
    all.into_iter().filter_map(describe).collect()
}

impl Kind {
    pub fn new<C: Connection, F: Future<Output = Result<C, Failure>> + Send + 'static>(
        address: Arc<Address>,
        keeps_one: bool,
        open: impl Fn(Arc<Address>) -> F + Send + Sync + 'static,
    ) -> Arc<Kind> {
        let open = Box::new(move |address| -> Opening {
            let opening = open(address);
            Box::pin(async move { Ok(Box::new(opening.await?) as Box<dyn Connection>) })
        });
        let (lender, returned_at) = (Lender::of(&address), Mutex::new(Instant::now()));
        Arc::new(Kind { id: next_id(), lender, address, open, keeps_one, returned_at })
    }

    pub async fn lend(self: &Arc<Self>, purpose: Purpose) -> Result<Loan, Error> {
        if self.address.replaced.is_cancelled() {
            return Err(Error::Connection(REPLACED.into()));
        }
        let ((answer, answered), task) = (oneshot::channel(), task::try_id());
        let is_urgent = self.lender.change(|state| {
            let holds = |it: &Lent| task.is_some() && it.task == task && it.purpose != Purpose::Own;
            let is_urgent = purpose.is_urgent(state.lent.iter().any(holds));
            let queue =
                state.waiting.entry(Request { is_urgent, purpose, kind: self.id }).or_default();
            queue.push_back(Waiter { kind: self.clone(), task, since: Instant::now(), answer });
            is_urgent
        });
        let answer = match is_urgent || purpose == Purpose::Store {
            true => timeout(PATIENCE, answered).await.ok().and_then(Result::ok),
            false => answered.await.ok(),
        };
        answer.unwrap_or_else(|| {
            let why = lock(&self.lender.state).shortage.as_ref().map(|it| format!(": {}", it.why));
            let why = format!("no connection became free in time{}", why.unwrap_or_default());
            Err(Error::Connection(why))
        })
    }

    /// Whether one more for `purpose` could be had without waiting for another to be given back.
    pub fn has_room(&self, purpose: Purpose) -> bool {
        let state = lock(&self.lender.state);
        state.admits(Request { is_urgent: false, purpose, kind: self.id })
    }

    /// Whether someone waits who could go on if a connection for `purpose` were given back.
    pub fn is_wanted(&self, purpose: Purpose) -> bool {
        let state = lock(&self.lender.state);
        state.waiting.keys().any(|it| it.purpose.group() == purpose.group() && !state.admits(*it))
    }
}

impl Drop for Kind {
    fn drop(&mut self) {
        // This may run under the lender's lock.
        self.lender.alarm.notify_one();
    }
}

impl Loan {
    pub fn get<C: Connection>(&self) -> &C {
        let connection = self.connection.as_deref().and_then(|it| (it as &dyn Any).downcast_ref());
        connection.expect("a loan has a connection of its kind until it is dropped")
    }

    pub fn get_mut<C: Connection>(&mut self) -> &mut C {
        let connection =
            self.connection.as_deref_mut().and_then(|it| (it as &mut dyn Any).downcast_mut());
        connection.expect("a loan has a connection of its kind until it is dropped")
    }

    /// Says that the task which borrowed it has passed it on.
    pub fn disown(&self) {
        let mut state = lock(&self.kind.lender.state);
        state.lent.iter_mut().filter(|it| it.id == self.id).for_each(|it| it.task = None);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let (Some(connection), lender) = (self.connection.take(), &self.kind.lender) else {
            return;
        };
        lender.change(|state| {
            state.lent.retain(|it| it.id != self.id);
            match self.is_spoilt {
                true => lender.close(state, connection, true),
                false => state.put(&self.kind, connection),
            }
        });
    }
}

impl Lender {
    fn of(address: &Address) -> Arc<Lender> {
        let mut all = lock(&LENDERS);
        all.retain(|_, lender| lender.strong_count() > 0);
        let known = all.entry((address.place(), address.database.clone())).or_default();
        known.upgrade().unwrap_or_else(|| {
            let lender = Arc::new(Lender { state: Mutex::default(), alarm: Arc::default() });
            *known = Arc::downgrade(&lender);
            tokio::spawn(Lender::watch(known.clone(), lender.alarm.clone()));
            lender
        })
    }

    /// Closes what lies idle, and looks again at those who wait.
    async fn watch(lender: Weak<Lender>, alarm: Arc<Notify>) {
        while let Some(pause) = lender.upgrade().map(|lender| lender.sweep()) {
            let _ = timeout(pause, alarm.notified()).await;
        }
    }

    /// Gives the time until the next.
    fn sweep(self: &Arc<Self>) -> Duration {
        self.change(|state| {
            let is_over = |state: &State, it: &Idle| {
                let is_unneeded =
                    it.since.elapsed() > IDLE && !(it.is_kept && state.count(it.kind_id) == 1);
                is_unneeded || it.kind.strong_count() == 0
            };
            while let Some(at) = state.idle.iter().position(|it| is_over(state, it)) {
                let connection = state.idle.remove(at).connection;
                self.close(state, connection, false);
            }
            state.is_watched = !state.waiting.is_empty();
            if state.is_watched { STALLED / 2 } else { IDLE / 5 }
        })
    }

    /// Makes a change, and then serves all who can be served.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let outcome = change(&mut state);
        let served = Vec::from_iter(std::iter::from_fn(|| self.serve_next(&mut state)));
        if !state.waiting.is_empty() && !std::mem::replace(&mut state.is_watched, true) {
            self.alarm.notify_one();
        }
        // A loan that nobody waits for any more comes back at once, which takes the lock.
        drop(state);
        for (answer, loan) in served {
            let _ = answer.send(Ok(loan));
        }
        outcome
    }

    /// Serves the first who can be, and gets connections under way for those who are ahead.
    fn serve_next(
        self: &Arc<Self>,
        state: &mut State,
    ) -> Option<(oneshot::Sender<Result<Loan, Error>>, Loan)> {
        state.waiting.retain(|_, queue| {
            while queue.pop_front_if(|waiter| waiter.answer.is_closed()).is_some() {}
            !queue.is_empty()
        });
        while let Some(at) = state.idle.iter().position(|it| it.connection.is_closed()) {
            state.idle.remove(at);
        }
        let firsts = state.waiting.iter().filter_map(|(it, queue)| Some((*it, queue.front()?)));
        let mut firsts =
            Vec::from_iter(firsts.map(|(it, first)| (it, first.since, first.kind.clone())));
        firsts.sort_by_key(|(request, since, _)| (!request.is_urgent, *since));
        for (request, since, kind) in firsts {
            // The last one returned is lent first, so those that are not needed fall idle.
            let idle = state.idle.iter().rposition(|it| it.kind_id == kind.id);
            let (is_admitted, total) = (state.admits(request), state.total());
            if let Some(at) = idle.filter(|_| is_admitted) {
                let Waiter { task, answer, .. } = state.waiting.get_mut(&request)?.pop_front()?;
                let (Idle { connection, since, .. }, id) = (state.idle.remove(at), next_id());
                state.lent.push(Lent { id, kind: kind.id, purpose: request.purpose, task });
                let (connection, idle_for) = (Some(connection), since.elapsed());
                return Some((answer, Loan { id, kind, connection, idle_for, is_spoilt: false }));
            }
            let may_probe = state.shortage.as_ref().is_some_and(|it| it.at.elapsed() > PROBE_AFTER)
                && (state.opening.is_empty() && total < max_connections());
            if state.opening.contains(&kind.id) {
                continue;
            } else if may_probe || is_admitted && total < state.most() {
                state.opening.push(kind.id);
                spawn(self.clone().open(kind));
            } else if let Some(at) = state.to_close_for(&kind, since).filter(|_| is_admitted) {
                let connection = state.idle.remove(at).connection;
                self.close(state, connection, false);
            }
        }
        None
    }

    /// The new connection goes to whoever is first by then.
    async fn open(self: Arc<Self>, kind: Arc<Kind>) {
        let opened = (kind.open)(kind.address.clone()).await;
        self.change(|state| {
            state.opening.retain(|id| *id != kind.id);
            let failure = match opened {
                Ok(connection) => {
                    state.put(&kind, connection);
                    let total = state.total();
                    state.shortage.iter_mut().for_each(|it| it.most = it.most.max(total));
                    state.shortage.take_if(|it| it.most >= max_connections());
                    return;
                }
                Err(failure) => failure,
            };
            if let Failure::Full(why) = &failure {
                let (most, why) = (state.total(), why.clone());
                let is_news = state.shortage.as_ref().is_none_or(|it| it.at.elapsed() > REPORTED_FOR);
                state.shortage = Some(Shortage { most, why: why.clone(), at: Instant::now() });
                // As long as one of ours will come free, the work is only slower.
                if most > state.lent.iter().filter(|it| it.purpose.group() == Group::Own).count() {
                    if is_news {
                        let (database, wanted) = (&kind.address.database, max_connections());
                        tracing::warn!(
                            database,
                            why,
                            "the server's connection limit leaves us {most} of {wanted} connections, so work is slower; \
                             raise that limit, or lower --max-connections"
                        );
                    }
                    return;
                }
            }
            let error = match failure {
                Failure::Unfit(error) => error,
                other => kind.address.unreachable(other.reason()),
            };
            let failed = state.waiting.extract_if(.., |request, _| request.kind == kind.id);
            for waiter in failed.flat_map(|(_, queue)| queue) {
                let _ = waiter.answer.send(Err(error.clone()));
            }
        });
    }

    fn close(self: &Arc<Self>, state: &mut State, connection: Box<dyn Connection>, is_busy: bool) {
        state.closing += 1;
        let lender = self.clone();
        spawn(async move {
            let _ = timeout(ENDING[0], connection.close()).await;
            sleep(ENDING[usize::from(is_busy)]).await;
            lender.change(|state| state.closing -= 1);
        });
    }
}

impl State {
    fn most(&self) -> usize {
        self.shortage.as_ref().map_or(usize::MAX, |it| it.most).min(max_connections())
    }

    fn total(&self) -> usize {
        self.idle.len() + self.lent.len() + self.opening.len() + self.closing
    }

    fn count(&self, kind: u64) -> usize {
        let kinds = self.idle.iter().map(|it| it.kind_id).chain(self.lent.iter().map(|it| it.kind));
        kinds.filter(|id| *id == kind).count()
    }

    fn admits(&self, request: Request) -> bool {
        request.is_urgent
            || request.purpose.has_room(self.lent.iter().map(|it| it.purpose), self.most())
    }

    fn put(&mut self, kind: &Arc<Kind>, connection: Box<dyn Connection>) {
        let since = Instant::now();
        *lock(&kind.returned_at) = since;
        let (kind_id, is_kept) = (kind.id, kind.keeps_one);
        self.idle.push(Idle { kind: Arc::downgrade(kind), kind_id, is_kept, connection, since });
    }

    /// The idle connection that should make way for one of `kind`, which is wanted since then.
    fn to_close_for(&self, kind: &Kind, since: Instant) -> Option<usize> {
        let is_stalled =
            self.count(kind.id) == 0 || since.max(*lock(&kind.returned_at)).elapsed() > STALLED;
        let may_go = |(_, it): &(usize, &Idle)| is_stalled || it.since.elapsed() > SPARE;
        let all = self.idle.iter().enumerate().filter(may_go).filter(|_| self.closing == 0);
        // The last of its kind would soon be wanted again.
        all.min_by_key(|(_, it)| (self.count(it.kind_id) == 1, it.since)).map(|(at, _)| at)
    }
}

/// Does nothing once the runtime is gone.
pub(super) fn spawn(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(work);
    }
}
