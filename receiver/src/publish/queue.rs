//! Whose turn it is, among one partner's jobs that are ready. There is no I/O here.

use std::collections::{HashMap, HashSet};

use eoj_protocol::types::{JobId, QueueId};
use eoj_protocol::wire::{Refusal, RefusalCode, Sequence};

use crate::error::Failure;

/// From one queue. A longer batch would hold its receipts back until the sender had run out of jobs to offer.
const MOST_ENTRIES_AT_ONCE: usize = 4000;

pub struct PublishQueue<T> {
    ready: Vec<Queued<T>>,
}

pub struct Queued<T> {
    pub id: JobId,
    pub sequence: Option<Sequence>,
    pub entries: usize,
    /// Its sender has said that it need not wait for earlier jobs.
    pub is_head: bool,
    pub job: T,
}

pub struct Taken<T> {
    /// In order.
    pub due: Vec<T>,
    /// A later job of their queue has been published.
    pub overtaken: Vec<T>,
    /// Whether more may be due once these are published.
    pub has_more: bool,
}

impl<T> PublishQueue<T> {
    pub fn new() -> Self {
        Self { ready: Vec::new() }
    }

    pub fn push(&mut self, job: Queued<T>) {
        self.ready.push(job);
    }

    pub fn make_head(&mut self, id: JobId) {
        if let Some(queued) = self.ready.iter_mut().find(|queued| queued.id == id) {
            queued.is_head = true;
        }
    }

    /// `None` if its turn has come already.
    pub fn withdraw(&mut self, id: JobId) -> Option<T> {
        let index = self.ready.iter().position(|queued| queued.id == id)?;
        Some(self.ready.remove(index).job)
    }

    pub fn take_all(&mut self) -> Vec<T> {
        self.ready.drain(..).map(|queued| queued.job).collect()
    }

    pub fn queues(&self) -> HashSet<QueueId> {
        self.ready.iter().filter_map(|queued| queued.sequence).map(|sequence| sequence.queue).collect()
    }

    /// `published` has the number of each queue's last published job. Jobs of other queues wait.
    pub fn take_due(&mut self, mut published: HashMap<QueueId, u32>) -> Taken<T> {
        self.ready.sort_by_key(|queued| queued.sequence.map(|sequence| sequence.number));
        let mut taken = Taken { due: Vec::new(), overtaken: Vec::new(), has_more: false };
        let mut entries = HashMap::<QueueId, usize>::new();
        for queued in std::mem::take(&mut self.ready) {
            let Some(Sequence { queue, number }) = queued.sequence else {
                taken.due.push(queued.job);
                continue;
            };
            let entries = entries.entry(queue).or_default();
            let is_full = *entries >= MOST_ENTRIES_AT_ONCE;
            taken.has_more |= is_full;
            match published.get_mut(&queue).filter(|_| !is_full) {
                Some(last) if number <= *last => taken.overtaken.push(queued.job),
                Some(last) if queued.is_head || number == *last + 1 => {
                    *last = number;
                    *entries += queued.entries;
                    taken.due.push(queued.job);
                }
                _ => self.ready.push(queued),
            }
        }
        taken
    }
}

pub fn out_of_order() -> Failure {
    Failure(Refusal::permanent(RefusalCode::OUT_OF_ORDER, "a later job of its queue has been published"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUE: QueueId = QueueId([1; 16]);

    fn queue_of(numbers: &[u8], entries: usize) -> PublishQueue<u8> {
        let mut queue = PublishQueue::new();
        for &number in numbers {
            let sequence = Some(Sequence { queue: QUEUE, number: number.into() });
            queue.push(Queued { id: JobId([number; 16]), sequence, entries, is_head: false, job: number });
        }
        queue
    }

    #[test]
    fn jobs_go_in_order_and_wait_at_a_gap_until_one_is_the_head() {
        let mut queue = queue_of(&[7, 4, 2, 3, 6], 1);
        let taken = queue.take_due([(QUEUE, 2)].into());
        assert_eq!((taken.due, taken.overtaken, taken.has_more), (vec![3, 4], vec![2], false));
        assert_eq!(queue.take_due([(QUEUE, 4)].into()).due, [0; 0]);
        queue.make_head(JobId([6; 16]));
        assert_eq!(queue.take_due([(QUEUE, 4)].into()).due, [6, 7]);
    }

    #[test]
    fn a_turn_ends_once_it_has_many_entries() {
        let taken = queue_of(&[1, 2, 3], MOST_ENTRIES_AT_ONCE / 2).take_due([(QUEUE, 0)].into());
        assert_eq!((taken.due, taken.has_more), (vec![1, 2], true));
    }
}
