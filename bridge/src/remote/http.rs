//! What WebDAV and S3 have in common: an HTTP client, and waiting for it from a thread that blocks.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{Remote, tls};
use crate::Error;

/// Answers are a few lines of XML, or an error page.
pub const LARGEST_ANSWER: usize = 1 << 20;

pub struct Http {
    pub client: reqwest::Client,
    pub runtime: Handle,
    pub stop: CancellationToken,
    pub timeout: Duration,
}

impl Http {
    /// It must be called on one of tokio's blocking threads.
    pub fn new(remote: &Remote, stop: &CancellationToken) -> Result<Self, Error> {
        let timeout = remote.access.timeout;
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::config(remote)?)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("eoj/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(timeout)
            .tcp_user_timeout(timeout)
            .build();
        let client = client.map_err(|why| Error::config(format!("cannot set up a client for {remote}: {why}")))?;
        Ok(Self { client, runtime: Handle::current(), stop: stop.clone(), timeout })
    }

    /// For what a server should do at once. `what` says which request it is.
    pub fn wait<T>(&self, what: &str, call: impl Future<Output = T>) -> Result<T, Error> {
        self.wait_for(self.timeout, what, call)
    }

    /// For a call that moves or stores much data. The kernel sees to a connection that has stalled.
    pub fn wait_long<T>(&self, what: &str, call: impl Future<Output = T>) -> Result<T, Error> {
        self.wait_for(self.timeout * 10, what, call)
    }

    fn wait_for<T>(&self, limit: Duration, what: &str, call: impl Future<Output = T>) -> Result<T, Error> {
        match self.runtime.block_on(self.stop.run_until_cancelled(async { tokio::time::timeout(limit, call).await })) {
            Some(Ok(value)) => Ok(value),
            Some(Err(_)) => Err(Error::temporary(format!("cannot {what}: the server did not answer in time"))),
            None => Err(Error::stopped()),
        }
    }

    /// For clearing up, which is worth a moment even when we are stopping, and no error. `true` if it worked.
    pub fn try_briefly<T, E>(&self, call: impl Future<Output = Result<T, E>>) -> bool {
        matches!(self.runtime.block_on(async { tokio::time::timeout(Duration::from_secs(3), call).await }), Ok(Ok(_)))
    }
}

/// The innermost error, since the outer ones only say that a request failed.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    let words = innermost.downcast_ref().map_or_else(|| innermost.to_string(), eoj_disk::explain);
    if words.contains("certificate") { format!("{words}; {}", tls::REMEDY) } else { words }
}
