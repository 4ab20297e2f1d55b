//! Hosts that have a TCP connection, and have not yet shown themselves to be partners.
//!
//! Each holds a socket, so they must be few. A newcomer takes the place of one that has had its chance, or a crowd that
//! says nothing could keep everyone out.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

/// A sender's first bytes come with its connection.
const TIME_TO_BEGIN: Duration = Duration::from_millis(50);
/// The rest of the handshake and the hello take one round trip.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);

pub struct TcpStrangers {
    most: usize,
    places: Mutex<Places>,
    left: Notify,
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
        Self { most, places: Mutex::default(), left: Notify::new() }
    }

    pub async fn admit(self: &Arc<Self>, host: IpAddr) -> Place {
        loop {
            let left = self.left.notified();
            match self.try_admit(host) {
                Ok(place) => return place,
                Err(next_try) => _ = timeout_at(next_try, left).await,
            }
        }
    }

    fn try_admit(self: &Arc<Self>, host: IpAddr) -> Result<Place, Instant> {
        let (now, mut places) = (Instant::now(), self.places.lock());
        if places.taken.len() >= self.most
            && let Some((number, stranger)) = places.next_to_go()
        {
            if now < stranger.safe_until {
                return Err(stranger.safe_until);
            }
            stranger.evicted.cancel();
            places.taken.remove(&number);
        }
        places.last_number += 1;
        let (number, evicted) = (places.last_number, CancellationToken::new());
        places.taken.insert(number, Stranger { host, safe_until: now + TIME_TO_BEGIN, evicted: evicted.clone() });
        Ok(Place { strangers: self.clone(), number, evicted })
    }
}

impl Places {
    /// Of the host that has the most places, the one whose time is up first.
    fn next_to_go(&self) -> Option<(u64, &Stranger)> {
        let mut counts = HashMap::<IpAddr, usize>::new();
        for stranger in self.taken.values() {
            *counts.entry(stranger.host).or_default() += 1;
        }
        let rank = |stranger: &Stranger| (std::cmp::Reverse(counts[&stranger.host]), stranger.safe_until);
        self.taken.iter().map(|(&number, stranger)| (number, stranger)).min_by_key(|(_, stranger)| rank(stranger))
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
        self.strangers.left.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_newcomer_takes_the_place_of_a_silent_one_from_the_host_that_has_the_most() {
        let strangers = Arc::new(TcpStrangers::new(4));
        let [lone, crowd] = [1, 2].map(|last| IpAddr::from([10, 0, 0, last]));
        let mut places = Vec::new();
        for host in [lone, crowd, crowd, crowd] {
            places.push(strangers.admit(host).await);
        }
        places[1].note_begun();
        places.push(strangers.admit(lone).await);
        assert_eq!(
            Vec::from_iter(places.iter().map(|place| place.evicted.is_cancelled())),
            [false, false, true, false, false]
        );
    }
}
