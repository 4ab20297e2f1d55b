/// Tells the loss that we cause from the loss that the link has anyway. Counts are in packets.
///
/// The link's own loss is learned only while we send less than it was seen to carry. Learning it
/// at any other time would take our own overflow for the link's.
#[derive(Debug, Clone, Copy, Default)]
pub struct Loss {
    calm: Count,
    /// Since loss was last no worse than expected.
    suspect: Count,
}

#[derive(Debug, Clone, Copy, Default)]
struct Count {
    sent: f64,
    lost: f64,
}

/// More than this is treated as congestion, whatever its cause.
const MOST_TOLERATED: f64 = 0.2;
/// How many standard deviations above the link's own loss count as ours.
const SIGNIFICANT: f64 = 3.0;
/// Old evidence fades once there is this much, so that the estimate follows a link that changes.
const ENOUGH: Count = Count { sent: 20_000.0, lost: 300.0 };

impl Loss {
    /// The share of packets that the link loses by itself.
    pub fn background(&self) -> f64 {
        (self.calm.lost / self.calm.sent.max(1.0)).min(MOST_TOLERATED)
    }

    pub fn learn(&mut self, sent: f64, lost: f64) {
        let keep = (ENOUGH.sent / self.calm.sent).min(ENOUGH.lost / self.calm.lost).min(1.0);
        self.calm = Count { sent: self.calm.sent * keep + sent, lost: self.calm.lost * keep + lost };
        self.suspect = Count::default();
    }

    /// Whether loss up to and including these packets is more than chance explains.
    pub fn is_ours(&mut self, sent: f64, lost: f64) -> bool {
        let suspect = Count { sent: self.suspect.sent + sent, lost: self.suspect.lost + lost };
        let ours = self.stands_out(suspect.sent, suspect.lost);
        let still_suspect = !ours && suspect.lost > self.background() * suspect.sent;
        self.suspect = if still_suspect { suspect } else { Count::default() };
        ours
    }

    pub fn stands_out(&self, sent: f64, lost: f64) -> bool {
        let expected = self.background() * sent;
        // The estimate has an error of its own, which matters when it rests on few packets.
        let variance = expected * (1.0 + sent / self.calm.sent.max(1.0));
        lost > expected + SIGNIFICANT * variance.sqrt()
    }
}
