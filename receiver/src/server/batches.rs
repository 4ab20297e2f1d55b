//! Moves a connection's batches from the transport to the workers of their jobs' volumes.

use std::sync::Arc;
use std::time::Duration;

use eoj_agent::live::LiveStatus;
use eoj_disk::Buffers;
use eoj_protocol::limits::MAX_BATCH_DATA;
use eoj_protocol::types::{RelativePath, Transport};
use eoj_protocol::wire::{Batch, CloseCode};
use eoj_transport::{BatchReceiver, Error};
use futures_util::future::OptionFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::turns::Turns;
use crate::job::ActiveJobs;
use crate::memory::{Renewal, StreamCredit};
use crate::peer::Peer;
use crate::policy::CurrentPolicies;

pub struct BatchStreams {
    active: Arc<ActiveJobs>,
    buffers: Buffers,
    turns: Turns,
    policies: CurrentPolicies,
    live: LiveStatus,
}

impl BatchStreams {
    pub fn new(
        active: Arc<ActiveJobs>,
        buffers: Buffers,
        turns: Turns,
        policies: CurrentPolicies,
        live: LiveStatus,
    ) -> Self {
        Self { active, buffers, turns, policies, live }
    }

    /// Returns once the connection has ended and its batches are written.
    pub async fn serve(&self, peer: &Peer, credit: &mut StreamCredit<'_>) {
        let connection = peer.connection();
        credit.start(self.most_credit(peer, connection.traffic().rtt));
        peer.set_batch_credit(credit.count());
        let shares_socket = connection.transport() == Transport::Quic;
        let mut batches = FuturesUnordered::new();
        let (mut turn_ends, mut next_turn) = (Instant::now(), None);
        loop {
            tokio::select! {
                biased;
                Some((stream, result)) = batches.next() => {
                    peer.batch_closed();
                    let (now, rtt) = (Instant::now(), connection.traffic().rtt);
                    let (other_slots, most) = (peer.offer_credit(), self.most_credit(peer, rtt));
                    credit.renew(Renewal { now, rtt, headroom: headroom(&result), other_slots, most });
                    if shares_socket && now >= turn_ends && next_turn.is_none() && self.turns.are_taken() {
                        next_turn = Some(Box::pin(self.turns.wait(connection.traffic().min_rtt)));
                    }
                    peer.set_batch_credit(if next_turn.is_some() { 0 } else { credit.count() });
                    // After any other error, whatever it held is asked for again.
                    if let Err(Error::Protocol(why)) = result {
                        connection.close(CloseCode::BrokeProtocol, &why.0);
                    }
                    // This gives its credit back, so it must follow the change of the limit.
                    drop(stream);
                }
                Some(ends) = OptionFuture::from(next_turn.as_mut()) => {
                    turn_ends = ends;
                    next_turn = None;
                    peer.set_batch_credit(credit.count());
                }
                accepted = connection.accept_batch() => {
                    let Ok(mut stream) = accepted else { break };
                    peer.batch_opened();
                    batches.push(async move {
                        let result = self.store(peer, &mut stream).await;
                        (stream, result)
                    });
                }
            }
        }
        drop(next_turn);
        while batches.next().await.is_some() {}
    }

    /// For when no connection is left.
    pub fn release_buffers(&self) {
        self.buffers.release_idle();
    }

    /// Under a rate limit, more credit would only make the bursts longer.
    fn most_credit(&self, peer: &Peer, rtt: Duration) -> u32 {
        let throttles = self.policies.get().throttles(&peer.partner().name, &RelativePath::default());
        match throttles.iter().filter_map(|throttle| throttle.limit()).min() {
            Some(rate) => (rate as f64 * (4.0 * rtt.as_secs_f64() + 0.1) / MAX_BATCH_DATA as f64) as u32 + 1,
            None => u32::MAX,
        }
    }

    /// Returns the batch's length.
    async fn store(&self, peer: &Peer, stream: &mut BatchReceiver) -> Result<usize, Error> {
        let partner = peer.partner();
        let read = stream.read(|| peer.batch_moved()).await;
        peer.batch_arrived();
        let (buffer, length) = read?;
        let (index, data) = Batch::parse(&buffer[..length], peer.connection().version())?.into_parts();
        let data = length - data.len()..length;

        // A job that has ended leaves batches on their way.
        let find_job = || self.active.find(index.attempt, partner.key);
        let folder = find_job().map(|partials| partials.plan().offer.folder.clone()).unwrap_or_default();
        let throttles = self.policies.get().throttles(&partner.name, &folder);
        if let Some(paid_at) = throttles.iter().filter_map(|throttle| throttle.spend(length)).max() {
            tokio::select! {
                () = sleep_until(paid_at) => {}
                _ = peer.connection().closed() => {}
            }
        }
        if let Some(partials) = find_job() {
            self.live.count_bytes(&partner.name, peer.connection().transport(), data.len() as u64);
            let volume = partials.plan().staging.volume.clone();
            volume.run(move || partials.store(&Batch::from_parts(index, &buffer[data]))).await;
        }
        Ok(length)
    }
}

/// Slots for each batch that finishes in a round trip. A rate that is still climbing needs credit a round trip ahead,
/// and under loss most batches of many packets take several.
fn headroom(stored: &Result<usize, Error>) -> u32 {
    const FEW_PACKETS: usize = 16 << 10;
    if matches!(stored, Ok(..FEW_PACKETS)) { 2 } else { 5 }
}
