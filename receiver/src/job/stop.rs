use eoj_protocol::types::Invalid;

use crate::error::Failure;

/// Why an attempt ends with no receipt.
#[derive(Debug)]
pub enum Stop {
    Failed(Failure),
    Cancelled { keep_partials: bool },
    Gone(eoj_transport::Error),
}

impl Stop {
    pub fn evicted() -> Self {
        Failure::interrupted("a newer attempt took over its files").into()
    }

    pub fn silence() -> Self {
        Failure::interrupted("the sender went silent on this job").into()
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Invalid> for Stop {
    fn from(why: Invalid) -> Self {
        Self::Failed(why.into())
    }
}

impl From<eoj_transport::Error> for Stop {
    fn from(error: eoj_transport::Error) -> Self {
        match error {
            eoj_transport::Error::Protocol(why) => why.into(),
            error => Self::Gone(error),
        }
    }
}
