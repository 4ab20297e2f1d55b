//! Moves a connection's batches from QUIC to the workers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use eoj_protocol::limits::MAX_BATCH_DATA;
use eoj_protocol::types::RelativePath;
use eoj_protocol::wire::{Batch, CloseCode};
use eoj_transport::{BatchReceiver, Error};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::Peer;
use super::slots::Grant;

/// Returns once the connection has ended and its batches are written.
pub async fn receive(peer: &Arc<Peer>, mut grant: Grant<'_>) {
    let connection = &peer.connection;
    // Under a rate limit, more slots would only make the bursts longer.
    let limit = || {
        let throttles = peer.shared.policies().throttles(&peer.sender.name, &RelativePath::default());
        throttles.iter().filter_map(|throttle| throttle.limit()).min()
    };
    let most = |rtt: std::time::Duration| match limit() {
        Some(rate) => (rate as f64 * (4.0 * rtt.as_secs_f64() + 0.1) / MAX_BATCH_DATA as f64) as u32 + 1,
        None => u32::MAX,
    };
    let mut allowed = grant.start(most(connection.traffic().rtt));
    peer.set_slots(allowed);

    let mut batches = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some((stream, result)) = batches.next() => {
                peer.batch_closed();
                let rtt = connection.traffic().rtt;
                let now_allowed = grant.finish_batch(Instant::now(), rtt, most(rtt));
                if std::mem::replace(&mut allowed, now_allowed) != now_allowed {
                    peer.set_slots(allowed);
                }
                match result {
                    Ok(()) => BatchReceiver::finish(stream),
                    Err(Error::Protocol(why)) => connection.close(CloseCode::BrokeProtocol, &why.0),
                    // Whatever it held is asked for again.
                    Err(_) => {}
                }
            }
            accepted = connection.accept_batch() => {
                let Ok(mut stream) = accepted else { break };
                peer.open_batches.fetch_add(1, Relaxed);
                batches.push(async move {
                    let result = store(peer, &mut stream).await;
                    (stream, result)
                });
            }
        }
    }
    while batches.next().await.is_some() {}
}

async fn store(peer: &Peer, stream: &mut BatchReceiver) -> Result<(), Error> {
    let shared = &peer.shared;
    let mut buffer = shared.buffers.take();
    peer.arriving.fetch_add(1, Relaxed);
    let read = stream.read(&mut buffer, || peer.has_moved.store(true, Relaxed)).await;
    peer.arriving.fetch_sub(1, Relaxed);
    let length = read?;
    if let Some(paid_at) = pay(peer, &buffer[..length]) {
        tokio::select! {
            () = sleep_until(paid_at) => {}
            _ = peer.connection.closed() => {}
        }
    }
    let (working, sender, version) = (shared.clone(), peer.sender.key, peer.connection.version());
    let work = move || {
        let batch = Batch::parse(&buffer[..length], version)?;
        // A job that has ended leaves batches on their way.
        if let Some(assembly) = working.active_jobs.find(batch.index.attempt, sender) {
            assembly.store(&batch);
        }
        Ok(())
    };
    shared.unwritten.fetch_add(1, Relaxed);
    let stored = shared.workers.run(work).await;
    shared.unwritten.fetch_sub(1, Relaxed);
    stored
}

/// When the batch will have been paid for under every rate limit that covers it.
fn pay(peer: &Peer, batch: &[u8]) -> Option<Instant> {
    let policies = peer.shared.policies();
    let version = peer.connection.version();
    let job = || peer.shared.active_jobs.find(Batch::parse(batch, version).ok()?.index.attempt, peer.sender.key);
    let folder = policies.has_exceptions(&peer.sender.name).then(job).flatten().map(|job| job.offer.folder.clone());
    policies
        .throttles(&peer.sender.name, &folder.unwrap_or_default())
        .iter()
        .filter_map(|throttle| throttle.spend(batch.len()))
        .max()
}
