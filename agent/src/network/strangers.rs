//! Hosts that have a TCP connection, and have not yet shown themselves to be partners.
//!
//! Each holds a socket, so they must be few. A newcomer takes the place of one that has had its chance, or a crowd that
//! says nothing could keep everyone out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// A sender's first bytes come with its connection.
const TIME_TO_BEGIN: Duration = Duration::from_millis(50);
/// The rest of the handshake and the hello take one round trip.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);

pub struct TcpStrangers {
    most: usize,
    places: Mutex<Places>,
}

#[derive(Default)]
struct Places {
    last_number: u64,
    taken: BTreeMap<u64, Stranger>,
}

struct Stranger {
    host: IpAddr,
    safe_until: Instant,
    evicted: CancellationToken,
}

/// It is given up when dropped.
pub struct Place {
    strangers: Arc<TcpStrangers>,
    number: u64,
    evicted: CancellationToken,
}

impl TcpStrangers {
    pub fn new(most: usize) -> Self {
        Self { most, places: Mutex::default() }
    }

    /// `None` if all the others have a better claim. The host will try again.
    pub fn admit(self: &Arc<Self>, host: IpAddr, now: Instant) -> Option<Place> {
        let mut places = self.places.lock();
        if places.taken.len() >= self.most {
            let number = places.next_to_go(host, now)?;
            places.taken.remove(&number)?.evicted.cancel();
        }
        places.last_number += 1;
        let (number, evicted) = (places.last_number, CancellationToken::new());
        places.taken.insert(number, Stranger { host, safe_until: now + TIME_TO_BEGIN, evicted: evicted.clone() });
        Some(Place { strangers: self.clone(), number, evicted })
    }
}

impl Places {
    /// One that has had its time, or whose host has more places than the newcomer's would. The host with the most goes first.
    fn next_to_go(&self, newcomer: IpAddr, now: Instant) -> Option<u64> {
        let mut counts = HashMap::from([(newcomer, 0)]);
        for stranger in self.taken.values() {
            *counts.entry(stranger.host).or_default() += 1;
        }
        let may_go = |stranger: &Stranger| stranger.safe_until <= now || counts[&stranger.host] > counts[&newcomer] + 1;
        let candidates = self.taken.iter().filter(|(_, stranger)| may_go(stranger));
        let first = candidates.min_by_key(|(_, stranger)| (Reverse(counts[&stranger.host]), stranger.safe_until));
        first.map(|(&number, _)| number)
    }
}

impl Place {
    /// It has sent the first message of its handshake.
    pub fn note_begun(&self) {
        if let Some(stranger) = self.strangers.places.lock().taken.get_mut(&self.number) {
            stranger.safe_until = Instant::now() + TIME_TO_FINISH;
        }
    }

    pub async fn evicted(&self) {
        self.evicted.cancelled().await;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.strangers.places.lock().taken.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newcomer_takes_the_place_of_one_that_has_had_its_time_or_whose_host_has_too_many() {
        let (strangers, now) = (Arc::new(TcpStrangers::new(4)), Instant::now());
        let [lone, crowd, other] = [1, 2, 3].map(|last| IpAddr::from([10, 0, 0, last]));
        let places = [lone, crowd, crowd, crowd].map(|host| strangers.admit(host, now).unwrap());
        let evicted = || places.each_ref().map(|place| place.evicted.is_cancelled());
        places[1].note_begun();
        assert!(strangers.admit(crowd, now).is_none());
        let _other = strangers.admit(other, now).unwrap();
        assert_eq!(evicted(), [false, false, true, false]);
        let _later = strangers.admit(crowd, now + TIME_TO_BEGIN).unwrap();
        assert_eq!(evicted(), [false, false, true, true]);
    }
}
