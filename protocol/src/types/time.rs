use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::Invalid;

const NANOS: u32 = 1_000_000_000;

/// Seconds and nanoseconds since 1970, or before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "(i64, u32)", into = "(i64, u32)")]
pub struct Timestamp {
    seconds: i64,
    nanos: u32,
}

impl Timestamp {
    pub fn new(seconds: i64, nanos: u32) -> Self {
        Self { seconds, nanos: nanos.min(NANOS - 1) }
    }

    pub fn seconds(self) -> i64 {
        self.seconds
    }

    pub fn nanos(self) -> u32 {
        self.nanos
    }

    /// How long after `earlier` this is; zero if it is not after.
    pub fn since(self, earlier: Self) -> Duration {
        let nanos = |time: Self| i128::from(time.seconds) * i128::from(NANOS) + i128::from(time.nanos);
        Duration::from_nanos((nanos(self) - nanos(earlier)).clamp(0, u64::MAX.into()) as u64)
    }

    pub fn before(self, time: Duration) -> Self {
        Self::new(self.seconds.saturating_sub_unsigned(time.as_secs()), self.nanos)
    }

    pub fn after(self, wait: Duration) -> Self {
        Self::new(self.seconds.saturating_add_unsigned(wait.as_secs()), self.nanos)
    }
}

impl TryFrom<(i64, u32)> for Timestamp {
    type Error = Invalid;

    // Larger values mean "now" and "leave as it is" to the system call that sets a file's time.
    fn try_from((seconds, nanos): (i64, u32)) -> Result<Self, Invalid> {
        if nanos < NANOS { Ok(Self { seconds, nanos }) } else { Err(Invalid::new("a time has too many nanoseconds")) }
    }
}

impl From<Timestamp> for (i64, u32) {
    fn from(time: Timestamp) -> Self {
        (time.seconds, time.nanos)
    }
}

impl From<SystemTime> for Timestamp {
    /// For the time of day, so a clock set before 1970 reads as 1970.
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self::new(since.as_secs().try_into().unwrap_or(i64::MAX), since.subsec_nanos())
    }
}

impl From<Timestamp> for SystemTime {
    /// For the time of day, so it is held to the years 1970 to 9999, which every date library can print.
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::new(time.seconds.clamp(0, 253_402_300_799) as u64, time.nanos)
    }
}
