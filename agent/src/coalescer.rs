use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::spawn_blocking;

/// Makes one blocking call for many items. Those that come while a call is under way share the next, and its thread.
pub struct Coalescer<I, O> {
    call: Box<dyn Fn(Vec<I>) -> Vec<O> + Send + Sync>,
    /// `None` while it has no thread.
    waiting: Mutex<Option<Vec<Request<I, O>>>>,
}

type Request<I, O> = (I, oneshot::Sender<O>);

impl<I: Send + 'static, O: Send + 'static> Coalescer<I, O> {
    /// `call` gives an answer for each item, in their order.
    pub fn new(call: impl Fn(Vec<I>) -> Vec<O> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { call: Box::new(call), waiting: Mutex::default() })
    }

    /// The call begins after this one. `None` if it has panicked.
    pub async fn run(self: &Arc<Self>, item: I) -> Option<O> {
        let (answer, answered) = oneshot::channel();
        self.add((item, answer));
        answered.await.ok()
    }

    fn add(self: &Arc<Self>, request: Request<I, O>) {
        let mut waiting = self.waiting.lock();
        if waiting.is_none() {
            let coalescer = self.clone();
            spawn_blocking(move || coalescer.work());
        }
        waiting.get_or_insert_default().push(request);
    }

    fn work(&self) {
        while let Some(requests) = self.take_waiting() {
            let (items, callers): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
            // Later items must still get their answers.
            let Ok(answers) = catch_unwind(AssertUnwindSafe(|| (self.call)(items))) else { continue };
            for (caller, answer) in callers.into_iter().zip(answers) {
                _ = caller.send(answer);
            }
        }
    }

    fn take_waiting(&self) -> Option<Vec<Request<I, O>>> {
        let mut waiting = self.waiting.lock();
        let requests = waiting.take().filter(|requests| !requests.is_empty())?;
        *waiting = Some(Vec::new());
        Some(requests)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn items_that_come_during_a_call_share_the_next_even_if_that_call_panics() {
        let first_call = Arc::new(Barrier::new(2));
        let in_call = first_call.clone();
        let coalescer = Coalescer::new(move |items: Vec<u32>| {
            if items == [0] {
                in_call.wait();
                in_call.wait();
                panic!("in the first call");
            }
            items.iter().map(|&item| (item, items.len())).collect()
        });
        let mut runs = [0, 1, 2].map(|item| Box::pin(coalescer.run(item)));
        assert_eq!((&mut runs[0]).now_or_never(), None);
        first_call.wait();
        assert_eq!(((&mut runs[1]).now_or_never(), (&mut runs[2]).now_or_never()), (None, None));
        first_call.wait();
        assert_eq!(futures_util::future::join_all(runs).await, [None, Some((1, 2)), Some((2, 2))]);
    }
}
