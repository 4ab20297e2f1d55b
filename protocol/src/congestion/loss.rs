/// Tells the loss that we cause from the loss that the link has anyway. Counts are in packets.
///
/// The link's own loss is learned only from rounds in which we sent well below what it was seen to
/// carry. Learning it at any other time would take our own overflow for the link's.
#[derive(Debug, Clone, Copy, Default)]
pub struct Loss {
    calm: Count,
    /// Since loss was last no worse than expected.
    suspect: Count,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Count {
    pub sent: f64,
    pub lost: f64,
}

/// More than this is treated as congestion, whatever its cause.
const MOST_TOLERATED: f64 = 0.2;
/// How many standard deviations from the link's own loss are more than chance.
const SIGNIFICANT: f64 = 3.5;
/// Old evidence fades once there is this much, so that the estimate follows a link that changes.
const ENOUGH: Count = Count { sent: 20_000.0, lost: 300.0 };

impl Loss {
    /// The share of packets that the link loses by itself.
    pub fn background(&self) -> f64 {
        (self.calm.lost / self.calm.sent.max(1.0)).min(MOST_TOLERATED)
    }

    pub fn learn(&mut self, calm: Count) {
        let has_changed =
            self.deviation(calm).abs() > SIGNIFICANT && calm.lost.max(self.background() * calm.sent) >= 10.0;
        let keep =
            if has_changed { 0.0 } else { (ENOUGH.sent / self.calm.sent).min(ENOUGH.lost / self.calm.lost).min(1.0) };
        self.calm = Count { sent: self.calm.sent * keep + calm.sent, lost: self.calm.lost * keep + calm.lost };
    }

    /// The loss up to and including this round, if it is more than chance explains.
    pub fn ours(&mut self, round: Count) -> Option<Count> {
        // However much we send, the link loses no less by itself.
        if self.deviation(round) < -SIGNIFICANT {
            self.learn(round);
        }
        let suspect = Count { sent: self.suspect.sent + round.sent, lost: self.suspect.lost + round.lost };
        // An estimate that is a little low must not make every long run of rounds stand out.
        let tolerated = (0.25 * self.background()).min(0.003) * round.sent;
        let suspect = Count { lost: suspect.lost - tolerated, ..suspect };
        let ours = self.stands_out(suspect);
        let still_suspect = !ours && self.deviation(suspect) > 0.0;
        self.suspect = if still_suspect { suspect } else { Count::default() };
        ours.then_some(suspect)
    }

    pub fn stands_out(&self, count: Count) -> bool {
        self.deviation(count) > SIGNIFICANT
    }

    pub fn explains(&self, count: Count) -> bool {
        self.deviation(count) < SIGNIFICANT / 2.0 && self.calm.lost >= 3.0
    }

    fn deviation(&self, count: Count) -> f64 {
        // Having seen no loss in a few packets does not show that there is none.
        let expected = self.background().max(0.2 / self.calm.sent.max(20.0)) * count.sent;
        // The estimate has an error of its own, which matters when it rests on few packets.
        let variance = expected * (1.0 + count.sent / self.calm.sent.max(1.0)).min(3.0);
        (count.lost - expected) / variance.sqrt().max(1e-9)
    }
}
