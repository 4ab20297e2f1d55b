//! Which failures are worth another try, and for how long.

use std::time::Duration;

use eoj_protocol::types::{Invalid, Printable};
use eoj_protocol::wire::{CloseCode, Refusal, RefusalCode};
use eoj_transport::DialError;
use tokio::time::{Instant, sleep};

use crate::route::Route;
use crate::{Error, ErrorKind};

/// Why a job came back unsettled.
#[derive(Debug)]
pub enum AttemptError {
    Dial(DialError),
    Transport(eoj_transport::Error),
    /// The receiver said to try again.
    Refused(Refusal),
    /// The same, for a job behind the head.
    OfferedTooSoon,
    /// It has ended, but later jobs must not go on until its queue has taken that in.
    SetAside,
    Fatal(Error),
}

impl From<eoj_transport::Error> for AttemptError {
    fn from(error: eoj_transport::Error) -> Self {
        Self::Transport(error)
    }
}

impl From<Invalid> for AttemptError {
    fn from(why: Invalid) -> Self {
        Self::Transport(why.into())
    }
}

impl From<eoj_disk::Error> for AttemptError {
    fn from(error: eoj_disk::Error) -> Self {
        Self::Fatal(Error::storage(error))
    }
}

impl AttemptError {
    /// When one job fails, the others mostly just see the connection close.
    pub fn says_more_than(&self, other: &Self) -> bool {
        let weight = |failure: &Self| match failure {
            Self::Fatal(_)
            | Self::SetAside
            | Self::Transport(eoj_transport::Error::Protocol(_) | eoj_transport::Error::PeerTooOld(_)) => 2,
            Self::Refused(_) | Self::Transport(eoj_transport::Error::Closed { .. }) => 1,
            Self::Dial(_) | Self::Transport(_) | Self::OfferedTooSoon => 0,
        };
        weight(self) > weight(other)
    }

    /// For work that is not tried again.
    pub fn into_error(self, route: &Route) -> Error {
        self.judge(route, false).map_or_else(|error| error, |reason| Error::new(ErrorKind::Temporary, reason))
    }

    /// `Ok` with the reason if another try may help.
    fn judge(self, route: &Route, waits_for_room: bool) -> Result<String, Error> {
        let (partner, state) = (&route.partner, Printable::path(&route.shared.state.folder));
        let (kind, message) = match self {
            Self::Fatal(error) => return Err(error),
            Self::SetAside => (ErrorKind::Interrupted, "a job was set aside".into()),
            Self::Dial(error @ DialError::WrongKey { .. }) => (
                ErrorKind::NotTrusted,
                format!(
                    "cannot trust {partner}: {error} in {state}; if `eoj id` there shows that key, run `eoj untrust {partner}` and pair again"
                ),
            ),
            Self::Transport(eoj_transport::Error::Closed { code: CloseCode::NotTrusted, .. }) => (
                ErrorKind::NotTrusted,
                format!(
                    "{partner} does not trust this host's key, from {state}; on {partner}, run `eoj trust NAME {}`",
                    route.shared.state.key.public()
                ),
            ),
            Self::Transport(eoj_transport::Error::Closed { code: CloseCode::BrokeProtocol, reason }) => {
                (ErrorKind::NotDelivered, format!("{partner} says that this host broke the protocol: {reason}"))
            }
            Self::Transport(eoj_transport::Error::Protocol(why)) => {
                (ErrorKind::NotDelivered, format!("{partner} broke the protocol: {why}"))
            }
            Self::Transport(eoj_transport::Error::PeerTooOld(why)) => {
                (ErrorKind::NotDelivered, format!("cannot ask this of {partner}: {why}"))
            }
            Self::Refused(refusal) if refusal.code == RefusalCode::NO_SPACE && !waits_for_room => {
                (ErrorKind::Temporary, format!("on {partner}: {refusal}, and the same command goes on from here"))
            }
            Self::OfferedTooSoon => return Ok(format!("{partner} has no room for jobs ahead of their turn")),
            Self::Refused(refusal) => return Ok(format!("on {partner}: {refusal}")),
            Self::Dial(error) => return Ok(format!("cannot reach {partner}: {error}")),
            Self::Transport(error) => return Ok(format!("lost the connection to {partner}: {error}")),
        };
        Err(Error::new(kind, message))
    }
}

pub struct RetryPolicy {
    connect_timeout: Duration,
    retry_for: Duration,
    waits_for_room: bool,
    has_connected: bool,
    connected_at: Option<Instant>,
    spell: Option<Spell>,
}

/// A run of setbacks with no progress between them.
struct Spell {
    began: Instant,
    gains: u64,
    pause: Duration,
    reported: String,
}

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// Small files show no progress until their job ends, so a connection that held for this long counts as some.
const LONG_CONNECTION: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Each refusal is a line in the receiver's log, and a full disk can last for days.
const LONGEST_PAUSE_IF_REFUSED: Duration = Duration::from_secs(30);

impl RetryPolicy {
    pub fn new(route: &Route) -> Self {
        let config = &route.shared.config;
        // Longer than anyone waits, and short enough to add to any instant.
        let connect_timeout = config.connect_timeout.min(Duration::from_secs(1 << 30));
        Self {
            connect_timeout,
            retry_for: config.retry_for.unwrap_or(Duration::from_secs(600)),
            waits_for_room: config.retry_for.is_some(),
            has_connected: false,
            connected_at: None,
            spell: None,
        }
    }

    pub fn endless() -> Self {
        Self {
            connect_timeout: Duration::MAX,
            retry_for: Duration::MAX,
            waits_for_room: true,
            has_connected: true,
            connected_at: None,
            spell: None,
        }
    }

    pub fn connected(&mut self) {
        self.has_connected = true;
        self.connected_at.get_or_insert_with(Instant::now);
    }

    /// Later tries are short, since a handshake waits ever longer between its packets.
    pub fn for_connecting(&self) -> Duration {
        if self.has_connected { self.connect_timeout.min(Duration::from_secs(4)) } else { self.connect_timeout }
    }

    /// Returns when it is time for another try, or fails if there is to be none.
    ///
    /// `announce` gets the reason for the wait, and whether that differs from the last.
    pub async fn wait(
        &mut self,
        route: &Route,
        failure: AttemptError,
        announce: impl FnOnce(&str, bool),
    ) -> Result<(), Error> {
        if matches!(failure, AttemptError::OfferedTooSoon) {
            return Ok(());
        }
        // A dial that had no answer has done its waiting.
        let has_waited = matches!(failure, AttemptError::Dial(DialError::NoAnswer { .. }));
        let was_idle =
            matches!(failure, AttemptError::Transport(eoj_transport::Error::Closed { code: CloseCode::Done, .. }));
        let lasted = self.connected_at.take().is_some_and(|at| at.elapsed() > LONG_CONNECTION);
        self.spell.take_if(|_| lasted && matches!(failure, AttemptError::Transport(_)));
        let longest =
            if matches!(failure, AttemptError::Refused(_)) { LONGEST_PAUSE_IF_REFUSED } else { LONGEST_PAUSE };
        let reason = failure.judge(route, self.waits_for_room)?;
        if !self.has_connected {
            return Err(Error::new(ErrorKind::Temporary, reason));
        }
        let gains = route.tally.gains();
        let is_new = self.spell.take_if(|spell| spell.gains != gains).is_some() || self.spell.is_none();
        let spell = self.spell.get_or_insert_with(|| Spell {
            began: Instant::now(),
            gains,
            pause: FIRST_PAUSE,
            reported: String::new(),
        });
        if was_idle && is_new {
            return Ok(());
        }
        let left = self.retry_for.saturating_sub(spell.began.elapsed());
        if left.is_zero() {
            let tried = self.retry_for.as_secs();
            return Err(Error::new(ErrorKind::Temporary, format!("{reason}; gave up after {tried}s without progress")));
        }
        announce(&reason, spell.reported != reason);
        spell.reported = reason;
        if !has_waited {
            sleep(spell.pause.min(longest).min(left)).await;
            spell.pause = (spell.pause * 2).min(longest);
        }
        Ok(())
    }
}
