//! Measures the way to a partner: first idle, and then filled with batches that the receiver drops.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use eoj_protocol::limits::MAX_BATCH_DATA;
use eoj_protocol::types::{Hash, Invalid, PartnerName};
use eoj_protocol::wire::{self, AttemptId, BatchIndex, Encoding, Message, Slice};
use eoj_transport::{ControlReceiver, ControlSender};
use tokio::time::{Instant, sleep, timeout};

use crate::bottleneck::{BottleneckTracker, Gauges, Wait};
use crate::session::{AttemptError, Dialer, InFlightPermit, RetryPolicy, Session};
use crate::{Bottleneck, Config, Error, ErrorKind};

/// The idle link is measured for this long, or for [`FEWEST_PINGS`] if they take longer.
const IDLE_TIME: Duration = Duration::from_secs(1);
/// Enough for a median that a lost one does not move.
const FEWEST_PINGS: usize = 7;
const BETWEEN_PINGS: Duration = Duration::from_millis(40);
/// Far longer than a live receiver takes, on any link that QUIC itself does not give up.
const LONGEST_PING: Duration = Duration::from_secs(30);
/// The default is the longer of these two. Only the last two thirds count, so that the start does not.
const USUAL_TIME: Duration = Duration::from_secs(5);
const USUAL_ROUND_TRIPS: u32 = 40;

/// What a speed test has found. Not part of the stable interface.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq)]
pub struct SpeedTest {
    /// How long data was sent for.
    pub time: Duration,
    /// Bytes of data a second, once the rate had settled.
    pub rate: u64,
    /// The median, with no data on the way.
    pub idle_rtt: Duration,
    /// The median change of that from one ping to the next.
    pub jitter: Duration,
    /// With the queue that the data made.
    pub loaded_rtt: Duration,
    /// The share of packets that were lost, once the rate had settled.
    pub loss: f64,
    /// The largest packet that gets through, with its headers.
    pub mtu: u16,
    /// `None` if it was too short to tell.
    pub bottleneck: Option<Bottleneck>,
}

pub async fn run(dialer: &Dialer, config: &Config, time: Option<Duration>) -> Result<SpeedTest, Error> {
    connect_and_measure(dialer, config, time).await.map_err(|error| match dialer.explain(error, false) {
        Ok(reason) => Error::new(ErrorKind::Temporary, reason),
        Err(error) => error,
    })
}

async fn connect_and_measure(
    dialer: &Dialer,
    config: &Config,
    time: Option<Duration>,
) -> Result<SpeedTest, AttemptError> {
    let limit = RetryPolicy::new(config).connect_timeout();
    let no_room = || temporary(format!("{} has no room for another connection just now", dialer.partner()));
    // With several connections it dials, waits for the first one's welcome, and dials again.
    let session = timeout(limit.saturating_mul(3), dialer.open(limit)).await.map_err(|_| no_room())??;
    let result = match timeout(limit, session.welcomed()).await {
        Ok(Ok(_)) => measure(&session, dialer.partner(), BottleneckTracker::new(config.bandwidth_limit), time).await,
        Ok(Err(error)) => Err(error.into()),
        Err(_) => Err(no_room()),
    };
    session.close("the speed test is over").await;
    result
}

async fn measure(
    session: &Session,
    partner: &PartnerName,
    mut tracker: BottleneckTracker,
    time: Option<Duration>,
) -> Result<SpeedTest, AttemptError> {
    let (sender, receiver) = session.connection().open_control().await?;
    let gauges = session.gauges();
    let mut pinger = Pinger { partner, gauges, sender, receiver };
    let idle = pinger.idle_round_trips().await?;
    let idle_rtt = median(idle.iter().copied());
    let jitter = median(idle.windows(2).map(|pair| pair[0].abs_diff(pair[1])));

    let time = time.unwrap_or(USUAL_TIME.max(idle_rtt * USUAL_ROUND_TRIPS));
    let mut loaded = Vec::new();
    let settled = async {
        sleep(time / 3).await;
        let (began, before) = (Instant::now(), gauges.usage());
        sleep(time - time / 3).await;
        (gauges.usage().since(before), began.elapsed())
    };
    let watch = async {
        loop {
            sleep(BottleneckTracker::INTERVAL).await;
            tracker.look(gauges);
            loaded.push(session.connection().traffic().rtt);
        }
    };
    let (usage, elapsed) = tokio::select! {
        measured = settled => measured,
        never = watch => match never as Infallible {},
        Err(error) = fill(session) => return Err(error.into()),
        Err(failure) = pinger.follow_backpressure() => return Err(failure),
        error = session.connection_lost() => return Err(error.into()),
    };

    let traffic = session.connection().traffic();
    Ok(SpeedTest {
        time,
        rate: (usage.acked as f64 * traffic.data_share / elapsed.as_secs_f64().max(1e-3)) as u64,
        idle_rtt,
        jitter,
        loaded_rtt: median(loaded),
        loss: usage.lost as f64 / (usage.acked + usage.lost).max(1) as f64,
        mtu: traffic.mtu,
        bottleneck: tracker.verdict(),
    })
}

/// Within the same limits as a job's batches. They are encrypted, so nothing on the way can tell that they are zeros.
async fn fill(session: &Session) -> Result<Infallible, eoj_transport::Error> {
    let length = MAX_BATCH_DATA as u32;
    let slice = Slice { chunk: 0, index: 0, hash: Hash::default(), encoding: Encoding::Raw, length };
    let index = BatchIndex { attempt: AttemptId::DISCARD, stream_length: None, slices: vec![slice] };
    let zeros = Bytes::from(vec![0; MAX_BATCH_DATA]);
    loop {
        let (connection, mut permit) = session.room_for_batch().await;
        permit.set_bytes(length.into());
        let data = Bytes::from_owner(Payload { zeros: zeros.clone(), _permit: permit });
        let _waiting = session.gauges().wait(Wait::Credit);
        connection.open_batch().await?.send(index.to_header(connection.version())?, data).await?;
    }
}

struct Payload {
    zeros: Bytes,
    _permit: InFlightPermit,
}

impl AsRef<[u8]> for Payload {
    fn as_ref(&self) -> &[u8] {
        &self.zeros
    }
}

struct Pinger<'a> {
    partner: &'a PartnerName,
    gauges: &'a Gauges,
    sender: ControlSender,
    receiver: ControlReceiver,
}

impl Pinger<'_> {
    /// One at a time, since those behind a lost one would wait for it.
    async fn idle_round_trips(&mut self) -> Result<Vec<Duration>, AttemptError> {
        let (began, mut round_trips) = (Instant::now(), Vec::new());
        while round_trips.len() < FEWEST_PINGS || began.elapsed() < IDLE_TIME {
            let rtt = self.ping().await?;
            round_trips.push(rtt);
            sleep(BETWEEN_PINGS.saturating_sub(rtt)).await;
        }
        Ok(round_trips)
    }

    async fn follow_backpressure(&mut self) -> Result<Infallible, AttemptError> {
        loop {
            sleep(BottleneckTracker::INTERVAL).await;
            self.ping().await?;
        }
    }

    async fn ping(&mut self) -> Result<Duration, AttemptError> {
        let began = Instant::now();
        let exchange = async {
            self.sender.send(&Message::SpeedTest(wire::SpeedTest)).await?;
            self.receiver.receive().await
        };
        let late = |_| temporary(format!("{} has stopped answering the speed test", self.partner));
        match timeout(LONGEST_PING, exchange).await.map_err(late)?? {
            Message::Backpressure(backpressure) => self.gauges.set_backpressure(backpressure.cause),
            Message::Refuse(refusal) => return Err(AttemptError::Refused(refusal)),
            other => return Err(Invalid(format!("it answered a speed test with {}", other.name())).into()),
        }
        Ok(began.elapsed())
    }
}

fn temporary(message: String) -> AttemptError {
    AttemptError::Fatal(Error::new(ErrorKind::Temporary, message))
}

fn median(times: impl IntoIterator<Item = Duration>) -> Duration {
    let mut times = Vec::from_iter(times);
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}
