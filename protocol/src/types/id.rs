use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Invalid;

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

/// Bytes fit for a secret.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("AWS-LC aborts rather than report a lack of entropy");
    bytes
}
