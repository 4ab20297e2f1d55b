use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

/// Each time that its task is woken, this lets the tasks that are ready go first.
///
/// tokio runs a task that has just been woken next. A connection's task would then make a packet and a system call of
/// each message, while a hundred more jobs are about to write theirs.
pub async fn last_in_line<F: Future>(future: F) -> F::Output {
    let (mut future, mut has_waited) = (pin!(future), false);
    poll_fn(|cx| {
        has_waited = !has_waited;
        if has_waited {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        future.as_mut().poll(cx)
    })
    .await
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn what_many_ready_tasks_write_is_taken_at_once() {
        const WRITERS: usize = 20;
        let (write, mut written) = mpsc::unbounded_channel();
        let reader = tokio::spawn(last_in_line(async move {
            for _ in 0..WRITERS {
                let write = write.clone();
                tokio::spawn(async move { write.send(()) });
            }
            written.recv_many(&mut Vec::new(), WRITERS).await
        }));
        assert_eq!(reader.await.unwrap(), WRITERS);
    }
}
