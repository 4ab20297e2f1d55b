//! Measures the way to a partner: first idle, and then filled with batches that the receiver drops.

use std::convert::Infallible;
use std::time::Duration;

use eoj_protocol::types::{Invalid, PartnerName, Transport};
use eoj_protocol::wire::{self, Message};
use eoj_transport::{ControlReceiver, ControlSender};
use tokio::time::{Instant, sleep, timeout};

use crate::bottleneck::{BottleneckTracker, Gauges, Wait};
use crate::session::{AttemptError, Dialer, DiscardBatch, RetryPolicy, Session};
use crate::{Bottleneck, Config, Error, ErrorKind};

/// The idle link is measured for this long, or for [`FEWEST_PINGS`] if they take longer.
const IDLE_TIME: Duration = Duration::from_secs(1);
/// Enough for a median that a lost one does not move.
const FEWEST_PINGS: usize = 7;
const BETWEEN_PINGS: Duration = Duration::from_millis(40);
/// Far longer than a live receiver takes, on any link that the transport itself does not give up.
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
    /// What carried it in the end.
    pub transport: Transport,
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
    let mut has_changed = false;
    loop {
        let session = dialer.open(limit).await?;
        let tracker = BottleneckTracker::new(config.throttle());
        let result = match timeout(limit, session.welcomed()).await {
            Ok(Ok(_)) => measure(&session, dialer.partner(), tracker, time).await,
            Ok(Err(error)) => Err(error.into()),
            Err(_) => Err(temporary(format!("{} has no room for another connection just now", dialer.partner()))),
        };
        let error = match result {
            Ok(test) => {
                session.close("the speed test is over").await;
                return Ok(test);
            }
            Err(error) => session.close_for(error).await,
        };
        // A send would go on over the other transport, so that is what counts.
        if has_changed || !matches!(error, AttemptError::GaveUp(..)) {
            return Err(error);
        }
        has_changed = true;
    }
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
            loaded.push(session.carrier().traffic().rtt);
        }
    };
    let (usage, elapsed) = tokio::select! {
        measured = settled => measured,
        never = watch => match never as Infallible {},
        Err(error) = fill(session) => return Err(error.into()),
        Err(failure) = pinger.follow_backpressure() => return Err(failure),
    };

    let carrier = session.carrier();
    let traffic = carrier.traffic();
    Ok(SpeedTest {
        time,
        transport: carrier.transport(),
        rate: (usage.acked as f64 * traffic.data_share / elapsed.as_secs_f64().max(1e-3)) as u64,
        idle_rtt,
        jitter,
        loaded_rtt: median(loaded),
        loss: usage.lost as f64 / (usage.acked + usage.lost).max(1) as f64,
        mtu: traffic.mtu,
        bottleneck: tracker.verdict(),
    })
}

/// Within the same limits as a job's batches.
async fn fill(session: &Session) -> Result<Infallible, eoj_transport::Error> {
    let batch = DiscardBatch::new();
    loop {
        let (connection, permit) = session.room_for_batch().await;
        let _waiting = session.gauges().wait(Wait::Credit);
        batch.send(&connection, permit).await?;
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
