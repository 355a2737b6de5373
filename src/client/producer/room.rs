//! Waiting until the unconfirmed bytes are below their bound.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::driver::Shared;

pub struct Room<'a> {
    shared: &'a Shared,
    /// Its entry among the waiters.
    key: Option<usize>,
}

impl<'a> Room<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self { shared, key: None }
    }
}

impl Future for Room<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut state = self.shared.lock();
        if state.fleet.has_room() {
            return Poll::Ready(());
        }
        let key = *self.key.get_or_insert_with(|| state.room_waiters.insert(None));
        let stale = state.room_waiters[key].replace(context.waker().clone());
        // Dropping a waker may run anything, so the lock goes first.
        drop((state, stale));
        Poll::Pending
    }
}

impl Drop for Room<'_> {
    fn drop(&mut self) {
        let stale = self.key.map(|key| self.shared.lock().room_waiters.remove(key));
        drop(stale);
    }
}
