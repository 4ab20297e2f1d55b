//! A model of a wide-area link. `benches/lab` runs this same file between two network namespaces,
//! so it uses nothing but the standard library.
//!
//! Each direction is a queue or a policer in front of a wire, then the link's own loss, then a delay.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// The links that the benchmarks use.
pub const NAMED: [(&str, &str); 11] = [
    ("wan", "1000 100 0 50"),                             // between continents, clean
    ("lossy", "1000 100 1 50"),                           // the same with loss
    ("harsh", "100 300 5 100"),                           // a bad satellite link
    ("shallow", "200 40 0 5"),                            // a small router queue
    ("wifi", "200 20 0.1 60 jitter=10 slot=4"),           // a branch office on Wi-Fi
    ("mobile", "60 50 0.2 200 jitter=20 slot=5 vary=60"), // 4G or 5G
    ("orbit", "150 40 1 80 jitter=15 burst=20 vary=40"),  // a low-orbit satellite
    ("policed", "200 60 0 0 police=250"),                 // a carrier's or a cloud's rate limit
    ("bonded", "500 40 0 40 reorder=2"),                  // several lines as one
    ("cable", "500 30 0 40 back=5"),                      // a thin way back
    ("managed", "100 30 0 200 codel=5"),                  // a router that keeps its queue short
];

/// Ethernet's header, checksum, preamble and gap, which every packet takes up on the wire.
pub const FRAMING: usize = 38;

/// Written as a name, or as `MBIT RTT_MS LOSS_PERCENT QUEUE_MS [TRAIT=VALUE...]`.
///
/// The traits are the fields from `jitter` on, and zero turns each off. Times are in milliseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Shape {
    pub megabits: f64,
    pub rtt: f64,
    /// The percentage of packets that is lost each way.
    pub loss: f64,
    pub queue: f64,
    /// Each way, an extra delay of up to this, drawn anew every 20 to 100 ms. Order is kept.
    pub jitter: f64,
    /// Packets are held and handed over together at this interval, as radios do.
    pub slot: f64,
    /// This percentage of packets comes 3 ms late, behind later ones.
    pub reorder: f64,
    /// Loss comes in runs of this many packets on average.
    pub burst: f64,
    /// The rate is enforced by a token bucket of this many KB, which drops and never queues.
    pub police: f64,
    /// Every half second the rate is drawn anew, up to this percentage lower.
    pub vary: f64,
    /// The rate of the way back, in Mbit/s.
    pub back: f64,
    /// The queue is managed by CoDel (RFC 8289), with this target.
    pub codel: f64,
    /// Every 3 s all packets are lost for this long, as in a handover.
    pub outage: f64,
    /// If 1, CoDel marks the packets that claim ECN, and drops only the others.
    pub ecn: f64,
}

impl Shape {
    fn traits(&mut self) -> [(&'static str, &mut f64); 10] {
        [
            ("jitter", &mut self.jitter),
            ("slot", &mut self.slot),
            ("reorder", &mut self.reorder),
            ("burst", &mut self.burst),
            ("police", &mut self.police),
            ("vary", &mut self.vary),
            ("back", &mut self.back),
            ("codel", &mut self.codel),
            ("outage", &mut self.outage),
            ("ecn", &mut self.ecn),
        ]
    }

    pub fn reversed(self) -> Self {
        if self.back > 0.0 { Self { megabits: self.back, ..self } } else { self }
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = NAMED.iter().find(|(name, _)| *name == text).map_or(text, |(_, shape)| shape);
        let words: Vec<&str> = text.split_whitespace().collect();
        let [megabits, rtt, loss, queue, traits @ ..] = &words[..] else {
            return Err(format!("'{text}' is neither a link's name nor MBIT RTT_MS LOSS_PERCENT QUEUE_MS"));
        };
        let number = |word: &str| word.parse::<f64>().map_err(|_| format!("'{word}' is not a number"));
        let mut shape = Self {
            megabits: number(megabits)?,
            rtt: number(rtt)?,
            loss: number(loss)?,
            queue: number(queue)?,
            ..Self::default()
        };
        for setting in traits {
            let (name, value) = setting.split_once('=').ok_or("a trait is NAME=VALUE")?;
            let field = shape.traits().into_iter().find(|(known, _)| *known == name);
            *field.ok_or(format!("there is no trait '{name}'"))?.1 = number(value)?;
        }
        Ok(shape)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {} {} {}", self.megabits, self.rtt, self.loss, self.queue)?;
        let mut copy = *self;
        for (name, value) in copy.traits() {
            if *value > 0.0 {
                write!(f, " {name}={value}")?;
            }
        }
        Ok(())
    }
}

/// One direction of a link. Times count from its start.
pub struct Direction<Packet> {
    pub shape: Shape,
    pub offered: u64,
    /// The packets that the queue or the policer dropped.
    pub overflowed: u64,
    wire_free_at: Duration,
    bucket: TokenBucket,
    codel: Codel,
    is_losing: bool,
    random: Random,
    rate_cut: Changing,
    extra_delay: Changing,
    last_due: Duration,
    in_flight: VecDeque<(Duration, Packet)>,
}

/// A packet has got through the queue.
#[derive(Debug, Clone, Copy)]
pub struct Departure {
    pub at: Duration,
    pub is_marked: bool,
}

impl<Packet> Direction<Packet> {
    pub fn new(shape: Shape, seed: u64) -> Self {
        let mut random = Random(seed);
        Self {
            shape,
            offered: 0,
            overflowed: 0,
            wire_free_at: Duration::ZERO,
            bucket: TokenBucket::default(),
            codel: Codel::default(),
            is_losing: false,
            rate_cut: Changing::new(random.next(), 500.0, 500.0),
            extra_delay: Changing::new(random.next(), 20.0, 100.0),
            random,
            last_due: Duration::ZERO,
            in_flight: VecDeque::new(),
        }
    }

    /// How long a packet that came now would wait.
    pub fn queue(&self, now: Duration) -> Duration {
        self.wire_free_at.saturating_sub(now)
    }

    /// Offers one IP packet. `None` if it is lost.
    pub fn admit(&mut self, length: usize, claims_ecn: bool, now: Duration) -> Option<Departure> {
        let (shape, bytes, queue) = (self.shape, (length + FRAMING) as f64, self.queue(now));
        let bytes_per_second = shape.megabits * 125_000.0 * (1.0 - self.rate_cut.at(now) * shape.vary / 100.0);
        self.offered += 1;
        let is_policed = shape.police > 0.0;
        let fits = match is_policed {
            true => self.bucket.take(bytes, bytes_per_second, shape.police * 1e3, now),
            false => queue <= millis(shape.queue),
        };
        let is_marked = fits && shape.codel > 0.0 && self.codel.signals(queue >= millis(shape.codel), now + queue);
        if !fits || (is_marked && !(claims_ecn && shape.ecn > 0.0)) {
            self.overflowed += 1;
            return None;
        }
        self.wire_free_at = now + queue;
        if !is_policed {
            self.wire_free_at += Duration::from_secs_f64(bytes / bytes_per_second);
        }
        let is_out = (self.wire_free_at.as_millis() % 3000) as f64 >= 3000.0 - shape.outage;
        (!self.loses() && !is_out).then_some(Departure { at: self.wire_free_at, is_marked })
    }

    fn loses(&mut self) -> bool {
        let (loss, run) = (self.shape.loss / 100.0, self.shape.burst);
        let chance = match (run > 1.0, self.is_losing) {
            (false, _) => loss,
            (true, true) => 1.0 - 1.0 / run,
            (true, false) => loss / run / (1.0 - loss),
        };
        self.is_losing = self.random.fraction() < chance;
        self.is_losing
    }

    /// Schedules the arrival of what left the wire at `departure`.
    pub fn propagate(&mut self, packet: Packet, departure: Duration) {
        let shape = self.shape;
        let delay = millis(shape.rtt / 2.0 + self.extra_delay.at(departure) * shape.jitter);
        let mut due = self.last_due.max(departure + delay);
        if shape.slot > 0.0 {
            let slot = millis(shape.slot);
            due = slot * due.as_nanos().div_ceil(slot.as_nanos()) as u32;
        }
        self.last_due = due;
        if self.random.fraction() < shape.reorder / 100.0 {
            due += millis(3.0);
        }
        let later = self.in_flight.iter().rev().take_while(|(other, _)| *other > due).count();
        self.in_flight.insert(self.in_flight.len() - later, (due, packet));
    }

    pub fn arrival(&mut self, now: Duration) -> Option<Packet> {
        self.in_flight.pop_front_if(|(due, _)| *due <= now).map(|(_, packet)| packet)
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }
}

pub fn millis(count: f64) -> Duration {
    Duration::from_nanos((count * 1e6) as u64)
}

#[derive(Default)]
struct TokenBucket {
    spent: f64,
    updated: Duration,
}

impl TokenBucket {
    fn take(&mut self, bytes: f64, bytes_per_second: f64, size: f64, now: Duration) -> bool {
        self.spent = (self.spent - (now - self.updated).as_secs_f64() * bytes_per_second).max(0.0);
        self.updated = now;
        let fits = self.spent + bytes <= size;
        if fits {
            self.spent += bytes;
        }
        fits
    }
}

#[derive(Default)]
struct Codel {
    /// Set while the queue stands above the target.
    next_signal: Option<Duration>,
    count: u32,
    last_signal: Duration,
}

impl Codel {
    const INTERVAL: Duration = Duration::from_millis(100);

    /// Whether to drop or mark a packet that leaves the queue at `now`.
    fn signals(&mut self, is_above_target: bool, now: Duration) -> bool {
        match self.next_signal {
            _ if !is_above_target => self.next_signal = None,
            None => {
                let is_recent = now - self.last_signal < 16 * Self::INTERVAL;
                self.count = if is_recent { self.count.saturating_sub(2) } else { 0 };
                self.next_signal = Some(now + Self::INTERVAL);
            }
            Some(due) if now >= due => {
                self.count += 1;
                self.last_signal = now;
                self.next_signal = Some(due + Self::INTERVAL.div_f64(f64::from(self.count).sqrt()));
                return true;
            }
            Some(_) => {}
        }
        false
    }
}

/// A fraction that is drawn anew from time to time. Its course does not depend on the traffic, so
/// every tool meets the same link.
struct Changing {
    random: Random,
    shortest_ms: f64,
    longest_ms: f64,
    value: f64,
    until: Duration,
}

impl Changing {
    fn new(seed: u64, shortest_ms: f64, longest_ms: f64) -> Self {
        Self { random: Random(seed), shortest_ms, longest_ms, value: 0.0, until: Duration::ZERO }
    }

    fn at(&mut self, now: Duration) -> f64 {
        while now >= self.until {
            self.value = self.random.fraction();
            self.until += millis(self.shortest_ms + self.random.fraction() * (self.longest_ms - self.shortest_ms));
        }
        self.value
    }
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    fn fraction(&mut self) -> f64 {
        (self.next() >> 11) as f64 / (1u64 << 53) as f64
    }
}
