use std::ops::{Add, AddAssign, Div, Mul};
use std::time::Duration;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

/// In bytes a second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bandwidth(pub u64);

impl Bytes {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// As a multiple of `whole`.
    pub fn ratio(self, whole: Self) -> f64 {
        self.0 as f64 / whole.0.max(1) as f64
    }
}

impl Add for Bytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Bytes {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Mul<f64> for Bytes {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }
}

impl Div<Duration> for Bytes {
    type Output = Bandwidth;

    fn div(self, time: Duration) -> Bandwidth {
        Bandwidth((self.0 as f64 / time.as_secs_f64().max(1e-6)) as u64)
    }
}

impl Div<Bandwidth> for Bytes {
    type Output = Duration;

    /// At most an hour, so that even with no rate yet it can be added to a time.
    fn div(self, rate: Bandwidth) -> Duration {
        Duration::from_secs_f64((self.0 as f64 / rate.0.max(1) as f64).min(3600.0))
    }
}

impl Mul<Duration> for Bandwidth {
    type Output = Bytes;

    fn mul(self, time: Duration) -> Bytes {
        Bytes((self.0 as f64 * time.as_secs_f64()) as u64)
    }
}

impl Add for Bandwidth {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Mul<f64> for Bandwidth {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }
}
