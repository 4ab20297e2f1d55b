//! The numbers that the controller is tuned by, with their reasons. Counts of rounds are of [`MIN_ROUND`] or more.

use std::time::Duration;

// Time.

/// Timers and schedulers are no more exact than this, so a shorter delay is no evidence of a queue.
pub const TIMER_NOISE: Duration = Duration::from_millis(1);
/// The longest that a receiver holds an acknowledgement. Less overloads a thin way back, and more makes bursts.
pub const ACK_DELAY: Duration = Duration::from_millis(2);
/// A round is a round trip, but on a short path that would hold too few acknowledgements to measure.
pub const MIN_ROUND: Duration = Duration::from_millis(30);
/// The bandwidth is the best of these rounds: enough to ride out a stall, and few enough to yield within a second.
pub const BANDWIDTH_ROUNDS: usize = 6;
/// What lasts longer than this is not just the bandwidth estimate catching up.
pub const LASTING_ROUNDS: u32 = 2 * BANDWIDTH_ROUNDS as u32;
/// Paths change, so a short queue, a ceiling and the best rate are believed for this long.
pub const MEMORY: Duration = Duration::from_secs(30);

// Startup.

/// In packets. Every halving costs a long link most of a round trip more before it is full.
pub const INITIAL_WINDOW: f64 = 64.0;
/// The window grows by this for each byte acknowledged. More would fill a link sooner, and overshoot it further.
pub const STARTUP_GROWTH: f64 = 1.4;
/// Startup looks this many times in a round trip, since the window more than doubles in one.
pub const STARTUP_LOOKS: u32 = 25;
/// Sending this share more than arrives, as loss or as growing delay, means a full link. No working link loses as much.
pub const OVERLOAD: f64 = 0.125;

// The queue.

/// The queue to keep, as a share of the round trip. It is also how fast the window grows on an idle link.
pub const QUEUE_SHARE: f64 = 0.2;
/// A busy host leaves either end off the processor for this long, and the queue must last that out.
pub const MIN_QUEUE: Duration = Duration::from_millis(6);
/// The share of an overflowing queue to use from then on. The rest takes bursts, ours and others'.
pub const SHORT_QUEUE_SHARE: f64 = 0.4;
/// What every flow adds to the queue, whatever its rate. More evens flows out better, and makes their queue longer.
pub const BONUS_PACKETS: f64 = 16.0;
/// The target grows by this each round for as long as no queue forms, so that a faster link is soon filled.
pub const IDLE_GROWTH: f64 = 1.4;
/// A short queue must be empty for these rounds first. The usual growth takes about ten to fill the room that TCP's backoff leaves.
pub const SHORT_QUEUE_WAIT: i32 = 16;
/// Jitter is judged over these rounds, by medians, so that a single change of the queue does not count.
pub const JITTER_ROUNDS: usize = 40;
/// Jitter as a multiple of the round trip's usual change. Too much costs some queue, but too little costs the rate.
pub const JITTER_GAIN: f64 = 3.5;

// Loss.

/// A packet is lost once it is this many round trips old and a later one has come. Less takes reordering for loss.
pub const LOSS_DELAY: f32 = 1.25;
/// Loss up to this above the link's own is not taken for overflow, so that rare loss need not be learned.
pub const LOSS_MARGIN: f64 = 0.005;
/// Fewer lost packets than this prove nothing.
pub const LOSS_EVIDENCE: f64 = 6.0;
/// The link's own loss is averaged over this many packets, which measures 1% to a fifth of itself.
pub const LOSS_MEMORY: f64 = 3000.0;
/// Loss that is new is not believed to be the link's own until it has gone on for a good part of these rounds.
pub const USUAL_LOSS_ROUNDS: u32 = 200;
/// A probe sends at most this share of what got through, so that any loss it meets is not ours.
pub const PROBE_SHARE: f64 = 0.85;
/// It sends at least this share, whatever the round trip says, to bound its cost.
pub const MIN_PROBE_SHARE: f64 = 0.6;
/// A probe for the base round trip costs about half a round, so it is not made more often.
pub const PROBE_INTERVAL: Duration = Duration::from_secs(3);
/// In packets. A window under this may be too small a part of a queue for a probe to move it.
pub const SMALL_WINDOW: f64 = 40.0;
/// Probes in a silence are its length divided by this apart, so its end is seen that much later. 15 s take under 200.
pub const SILENCE_PROBES: u32 = 32;

// The ceiling.

/// The ceiling, as a share of what got through when the queue overflowed.
pub const CEILING_SHARE: f64 = 0.97;
/// By the end of its hold it has lifted by this share. An overflow within that much confirms it.
pub const CEILING_LIFT: f64 = 0.3;
/// Each confirmation makes the hold this many times longer, so that a firm limit is seldom tested.
pub const HOLD_GROWTH: f64 = 4.0;
/// The longest hold. TCP CUBIC needs about this long without a loss to grow.
pub const MAX_HOLD: Duration = Duration::from_secs(12);
/// Under a ceiling, packets are paced at the window's rate times this, which leaves room to catch up after a delay.
pub const PACING_GAIN: f64 = 1.04;
/// Unused time is kept up to this, so that a late timer does not lower the rate.
pub const PACING_BURST: Duration = Duration::from_millis(4);

// Sharing. Shares are of the best rate that the link has given.

/// A rate under this share has clearly fallen, and is not just noise or the ceiling's margin.
pub const FALLEN_SHARE: f64 = 0.93;
/// Where the CUBIC window starts when other traffic comes: one other flow is the best guess.
pub const FAIR_SHARE: f64 = 0.5;
/// CUBIC grows no further, so that it never fills the queue of an idle link, and leaves BBR over half of its due.
pub const MAX_FLOOR_SHARE: f64 = 0.72;
/// The reserve. It is over half of our due beside BBR, and any number of TCP flows still get 60% of theirs.
pub const RESERVED_SHARE: f64 = 0.4;
/// An overload shrinks the reserve to this. Two BBR flows overload a link by themselves, and this is over half of our due then.
pub const MIN_RESERVED_SHARE: f64 = 0.2;
/// Loss this far above the link's own is heavy. Flows that respond to loss seldom cause as much.
pub const HEAVY_LOSS: f64 = 0.01;
/// The reserve is needed once this share of rounds has heavy loss. A newcomer's start takes fewer.
pub const HEAVY_ROUNDS: f64 = 0.25;
/// The rate must hold for this long without the floor. BBR takes a sixth of it in half as many.
pub const TRIAL_ROUNDS: u32 = 5 * LASTING_ROUNDS;
/// What we keep of a policer that others use. The rest is enough for TCP, whose own bursts hold it back there.
pub const POLICER_SHARE: f64 = 0.76;

/// `--congestion background` divides the queue target by this, so that any other queue is too long for it.
pub const BACKGROUND_DIVISOR: u32 = 8;
/// It holds what it concedes for this long. Longer leaves TCP more behind a policer, and a freed link idle for longer.
pub const BACKGROUND_HOLD: Duration = Duration::from_secs(7);
