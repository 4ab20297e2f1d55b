use std::time::Instant;

use parking_lot::Mutex;

/// Lets a congestion controller have its connection polled at a given time. quinn has no timer for that.
///
/// The controller sets it when it hears of a send, and the socket takes it for that same send.
#[derive(Debug)]
pub struct Alarm {
    at: Mutex<Option<Instant>>,
    /// quinn does not pass the time when it asks for the window.
    pub clock: fn() -> Instant,
}

impl Alarm {
    pub fn with_clock(clock: fn() -> Instant) -> Self {
        Self { at: Mutex::new(None), clock }
    }

    pub fn set(&self, at: Instant) {
        *self.at.lock() = Some(at);
    }

    pub fn take(&self) -> Option<Instant> {
        self.at.lock().take()
    }
}

impl Default for Alarm {
    fn default() -> Self {
        Self::with_clock(Instant::now)
    }
}
