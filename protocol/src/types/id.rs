use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Hash, Invalid, Timestamp};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $generate:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub [u8; 16]);

        impl $name {
            pub fn generate() -> Self {
                Self($generate.into_bytes())
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                text.parse().map(|id: Uuid| Self(id.into_bytes())).map_err(|_| Invalid::new("give the whole id, of 36 characters"))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                Uuid::from_bytes(self.0).fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

id!(
    /// Names a job for good. Ids sort by the time they were made.
    JobId,
    Uuid::now_v7()
);
id!(
    /// Names a run of jobs that are published in order.
    QueueId,
    Uuid::new_v4()
);
id!(
    /// Names one ledger, so that a sender can tell when a receiver has lost its history.
    LedgerId,
    Uuid::new_v4()
);
id!(
    /// Names a partner in one ledger for good, whatever becomes of its name and key.
    PartnerId,
    Uuid::new_v4()
);

id!(
    /// Names one request of a caller, so that a new line can take the place of one that was lost.
    CallId,
    Uuid::new_v4()
);

impl JobId {
    /// It sorts before every id that is made from that time on.
    pub fn first_at(time: Timestamp) -> Self {
        let milliseconds = time.seconds().clamp(0, (1 << 48) / 1000 - 1) as u128 * 1000;
        Self((milliseconds << 80).to_be_bytes())
    }

    /// When it was made, to the second before.
    pub fn time(self) -> Timestamp {
        Timestamp::new((u128::from_be_bytes(self.0) >> 80) as i64 / 1000, 0)
    }
}

impl PartnerId {
    /// For what is no row among the partners, and must have the same id at each run.
    pub fn derive<'a>(purpose: &'static str, parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let hash = Hash::of_parts(purpose, parts);
        Self(std::array::from_fn(|i| hash.0[i]))
    }
}

/// Bytes fit for a secret.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("AWS-LC aborts rather than report a lack of entropy");
    bytes
}
