//! Memory that a sender's transfers divide equally among those of them that are using some.
//!
//! None waits for another to give memory back, so a partner that is away or a volume that hangs holds up no other. One
//! that has more than its part, because others have begun since, gets no more until it is within it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

pub struct FairBudget {
    bytes: u64,
    /// Shares that have a charge.
    users: AtomicU64,
}

/// What one user has taken.
pub struct BudgetShare {
    budget: Arc<FairBudget>,
    used: Mutex<u64>,
    has_fallen: Notify,
}

/// Given back when dropped.
pub struct Charge {
    share: Arc<BudgetShare>,
    bytes: u64,
}

impl FairBudget {
    pub fn new(bytes: u64) -> Arc<Self> {
        Arc::new(Self { bytes, users: AtomicU64::new(0) })
    }

    pub fn share(self: &Arc<Self>) -> Arc<BudgetShare> {
        Arc::new(BudgetShare { budget: self.clone(), used: Mutex::default(), has_fallen: Notify::new() })
    }
}

impl BudgetShare {
    pub fn whole_budget(&self) -> u64 {
        self.budget.bytes
    }

    /// Always, if it has no charge: what is too large for its part runs alone rather than never.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        let used = self.used.lock();
        *used == 0 || *used + bytes <= self.budget.bytes / self.budget.users.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        !self.has_room_for(1)
    }

    /// For one caller at a time.
    pub async fn wait_until_not_full(&self) {
        while self.is_full() {
            self.has_fallen.notified().await;
        }
    }

    /// Whether or not there is room.
    pub fn charge(self: &Arc<Self>, bytes: u64) -> Charge {
        // A share counts as a user for as long as it has bytes.
        let bytes = bytes.max(1);
        let mut used = self.used.lock();
        if *used == 0 {
            self.budget.users.fetch_add(1, Relaxed);
        }
        *used += bytes;
        Charge { share: self.clone(), bytes }
    }
}

impl Charge {
    /// Such a job leaves no room for the free memory that the allocator keeps.
    pub fn is_past_budget(&self) -> bool {
        self.bytes > self.share.budget.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut used = self.share.used.lock();
        *used -= self.bytes;
        if *used == 0 {
            self.share.budget.users.fetch_sub(1, Relaxed);
        }
        self.share.has_fallen.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_shares_that_are_in_use_divide_it() {
        let budget = FairBudget::new(100);
        let [first, second, _idle] = [(); 3].map(|()| budget.share());
        let _held = first.charge(10);
        assert!(first.has_room_for(90) && !first.has_room_for(91));
        let other = second.charge(1);
        assert!(first.has_room_for(40) && !first.has_room_for(41));
        drop(other);
        assert!(first.has_room_for(90));
    }

    #[test]
    fn empty_charges_count_their_share_once() {
        let budget = FairBudget::new(100);
        let (first, second) = (budget.share(), budget.share());
        let _held = first.charge(10);
        let empty = [second.charge(0), second.charge(0)];
        assert!(first.has_room_for(40) && !first.has_room_for(41));
        drop(empty);
        assert!(first.has_room_for(90));
    }

    #[test]
    fn a_share_that_keeps_everything_holds_up_only_itself() {
        let budget = FairBudget::new(100);
        let (stuck, other) = (budget.share(), budget.share());
        assert!(stuck.has_room_for(1000));
        let (much, _little) = (stuck.charge(1000), stuck.charge(10));
        let _held = other.charge(10);
        assert!(other.has_room_for(40));
        let mut waiting = Box::pin(stuck.wait_until_not_full());
        assert!(waiting.as_mut().now_or_never().is_none());
        drop(much);
        assert!(waiting.now_or_never().is_some());
    }
}
