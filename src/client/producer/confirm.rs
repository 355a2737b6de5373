//! The outcome of a publish, and the ways to wait for it.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use super::{ProducerError, lock};

/// The outcome of a publish. Either [`wait`](Self::wait) for it, or `.await` it on any runtime.
///
/// It succeeds once every interested worker has given the message its place in that worker's order.
/// Dropping it does not cancel the publish.
///
/// ```
/// async fn announce(producer: &fanfare::Producer) -> Result<(), fanfare::ProducerError> {
///     // Both are on their way before either is waited for.
///     let first = producer.publish("news", "one")?;
///     let second = producer.publish("news", "two")?;
///     first.await.and(second.await)
/// }
/// ```
pub struct Confirm {
    /// Nothing if no worker wanted the message.
    page: Option<Arc<Page>>,
    lines: Lines,
}

/// A set of the messages of one page, with a bit for each.
pub(super) type Lines = u64;

/// The outcomes of consecutive messages, which share it so that none needs an allocation.
#[derive(Default)]
pub(super) struct Page(Mutex<Outcomes>);

#[derive(Default)]
struct Outcomes {
    settled: Lines,
    failures: Vec<(Lines, Arc<ProducerError>)>,
    waiters: Vec<(Lines, Waker)>,
}

impl Page {
    pub(super) fn fail(&self, lines: Lines, error: &Arc<ProducerError>) {
        let failures = &mut lock(&self.0).failures;
        match failures.iter_mut().find(|(_, known)| Arc::ptr_eq(known, error)) {
            Some((failed, _)) => *failed |= lines,
            None => failures.push((lines, error.clone())),
        }
    }

    /// Leaves waking to the caller, since a waker may run anything, and so must find no lock held.
    pub(super) fn settle(&self, settled: Lines, woken: &mut Vec<Waker>) {
        let mut outcomes = lock(&self.0);
        outcomes.settled = settled;
        let done = outcomes.waiters.extract_if(.., |(lines, _)| *lines & !settled == 0);
        woken.extend(done.map(|(_, waker)| waker));
    }
}

impl Confirm {
    pub(super) const UNWANTED: Self = Self { page: None, lines: 0 };

    pub(super) fn new(page: &Arc<Page>, lines: Lines) -> Self {
        Self { page: Some(page.clone()), lines }
    }

    /// Blocks until the outcome is known. A worker that makes no progress for the write timeout
    /// fails the confirm, so this never waits for ever.
    pub fn wait(self) -> Result<(), ProducerError> {
        block_on(self, None).expect("there is no deadline")
    }
}

impl Future for Confirm {
    type Output = Result<(), ProducerError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(page) = &self.page else { return Poll::Ready(Ok(())) };
        let mut outcomes = lock(&page.0);
        if self.lines & !outcomes.settled == 0 {
            let own = outcomes.failures.iter().filter(|(lines, _)| lines & self.lines != 0);
            let error = own.map(|(_, error)| (**error).clone()).reduce(ProducerError::and);
            return Poll::Ready(error.map_or(Ok(()), Err));
        }
        let is_same = |(lines, waker): &(Lines, Waker)| {
            *lines == self.lines && waker.will_wake(context.waker())
        };
        if !outcomes.waiters.iter().any(is_same) {
            outcomes.waiters.push((self.lines, context.waker().clone()));
        }
        Poll::Pending
    }
}

impl fmt::Debug for Confirm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Confirm").finish_non_exhaustive()
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Returns nothing if the deadline comes first.
pub(super) fn block_on<F: Future>(future: F, deadline: Option<Instant>) -> Option<F::Output> {
    fn unparker() -> Waker {
        Arc::new(Unpark(thread::current())).into()
    }
    thread_local!(static UNPARKER: Waker = unparker());

    // The thread's own is gone if this is called while the thread ends.
    let waker = UNPARKER.try_with(Waker::clone).unwrap_or_else(|_| unparker());
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        match deadline {
            Some(deadline) => {
                thread::park_timeout(deadline.checked_duration_since(Instant::now())?)
            }
            None => thread::park(),
        }
    }
}
