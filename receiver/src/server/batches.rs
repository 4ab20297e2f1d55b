//! Moves a connection's batches from the transport to the workers of their jobs' volumes.

use std::sync::Arc;
use std::time::Duration;

use eoj_agent::live::LiveStatus;
use eoj_disk::Buffers;
use eoj_protocol::limits::MAX_BATCH_DATA;
use eoj_protocol::types::{RelativePath, Transport};
use eoj_protocol::wire::{Batch, CloseCode};
use eoj_transport::{BatchReceiver, Error, ReceiveBuffer};
use futures_util::future::OptionFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::turns::{Bottleneck, Turn, Turns};
use crate::job::ActiveJobs;
use crate::memory::{CreditPool, Renewal, StreamCredit};
use crate::peer::Peer;
use crate::policy::CurrentPolicies;

pub struct BatchStreams {
    active: Arc<ActiveJobs>,
    buffers: Buffers,
    quic_turns: Turns,
    tcp_turns: Turns,
    policies: CurrentPolicies,
    live: LiveStatus,
}

struct Stored {
    length: usize,
    /// Whether its volume's workers were behind when it came.
    has_queued: bool,
}

impl BatchStreams {
    pub fn new(
        active: Arc<ActiveJobs>,
        buffers: Buffers,
        credit: &Arc<CreditPool>,
        receive_buffer: &Arc<ReceiveBuffer>,
        policies: CurrentPolicies,
        live: LiveStatus,
    ) -> Self {
        let quic_turns = Turns::new(credit.clone(), Bottleneck::Socket(Arc::downgrade(receive_buffer)));
        let tcp_turns = Turns::new(credit.clone(), Bottleneck::Workers);
        Self { active, buffers, quic_turns, tcp_turns, policies, live }
    }

    /// Returns once the connection has ended and its batches are written.
    pub async fn serve(&self, peer: &Peer, credit: &mut StreamCredit<'_>) {
        let connection = peer.connection();
        credit.start(self.most_credit(peer, connection.traffic().rtt));
        peer.set_batch_credit(credit.count());
        let turns = if connection.transport() == Transport::Quic { &self.quic_turns } else { &self.tcp_turns };
        let mut batches = FuturesUnordered::new();
        let (mut turn, mut turn_ends, mut next_turn) = (None::<Turn>, Instant::now(), None);
        loop {
            tokio::select! {
                biased;
                Some((stream, result)) = batches.next() => {
                    peer.batch_closed();
                    let (now, rtt) = (Instant::now(), connection.traffic().rtt);
                    let has_queued = matches!(result, Ok(Stored { has_queued: true, .. }));
                    let has_used_all_credit = batches.len() + 1 >= credit.count() as usize;
                    let must_wait = turns.after_batch(has_queued, has_used_all_credit);
                    if must_wait && now >= turn_ends && next_turn.is_none() {
                        next_turn = Some(Box::pin(turns.wait(connection.traffic().min_rtt)));
                    }
                    let most = if next_turn.is_some() { 1 } else { self.most_credit(peer, rtt) };
                    credit.renew(Renewal { now, rtt, headroom: headroom(&result), other_slots: peer.offer_credit(), most });
                    peer.set_batch_credit(if next_turn.is_some() { 0 } else { credit.count() });
                    // After any other error, whatever it held is asked for again.
                    if let Err(Error::Protocol(why)) = result {
                        connection.close(CloseCode::BrokeProtocol, &why.0);
                    }
                    // This gives its credit back, so it must follow the change of the limit.
                    drop(stream);
                }
                Some(()) = OptionFuture::from(turn.as_ref().map(|turn| sleep_until(turn.makes_way))) => turn = None,
                Some(begun) = OptionFuture::from(next_turn.as_mut()) => {
                    turn_ends = begun.ends;
                    turn = Some(begun);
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
        drop((turn, next_turn));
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

    async fn store(&self, peer: &Peer, stream: &mut BatchReceiver) -> Result<Stored, Error> {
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
        let mut has_queued = false;
        if let Some(partials) = find_job() {
            self.live.count_bytes(&partner.name, peer.connection().transport(), data.len() as u64);
            let volume = partials.plan().staging.volume.clone();
            has_queued = volume.is_behind();
            volume.run(move || partials.store(&Batch::from_parts(index, &buffer[data]))).await;
        }
        Ok(Stored { length, has_queued })
    }
}

/// Slots for each batch that finishes in a round trip. A rate that is still climbing needs credit a round trip ahead,
/// and under loss most batches of many packets take several.
fn headroom(stored: &Result<Stored, Error>) -> u32 {
    const FEW_PACKETS: usize = 16 << 10;
    if matches!(stored, Ok(Stored { length: ..FEW_PACKETS, .. })) { 2 } else { 5 }
}
