//! What a caller holds while folders are watched.

use std::net::SocketAddr;
use std::sync::Arc;

use eoj_agent::blocking;
use eoj_transport::Throttle;

use super::config::WatchedFolder;
use super::routes::Routes;
use crate::{Config, Error, Transport};

/// Routes that are being watched, from [`Sender::watch`](crate::Sender::watch). Dropping it stops them.
pub struct Watcher(Reloader);

/// Changes a [`Watcher`]'s routes while it runs.
#[derive(Clone)]
pub struct Reloader {
    routes: Arc<Routes>,
    config: Arc<Config>,
    throttle: Arc<Throttle>,
}

impl Watcher {
    pub(crate) async fn start(
        routes: Routes,
        config: Arc<Config>,
        throttle: Arc<Throttle>,
        folders: Vec<WatchedFolder>,
    ) -> Result<Self, Error> {
        let routes = Arc::new(routes);
        let watcher = Self(Reloader { routes: routes.clone(), config, throttle });
        blocking(move || routes.set(&folders).and_then(|()| routes.warn_of_backlogs())).await?;
        Ok(watcher)
    }

    /// Every address that it listens on, once for each transport that it has there.
    pub fn ports(&self) -> &[(SocketAddr, Transport)] {
        self.0.routes.ports()
    }

    /// A handle that can change the routes.
    pub fn reloader(&self) -> Reloader {
        self.0.clone()
    }

    /// Watches until `stop` is ready, then finishes the steps in hand. What is queued stays queued.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        self.0.routes.run_until(stop).await;
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.routes.stop();
    }
}

impl Reloader {
    /// No transfer is dropped: a route that is left out finishes what it has queued. After an error the old routes stay.
    ///
    /// Of `config`, only the rate limit can change. Any other change needs a restart, and is reported as a warning.
    pub async fn reload(&self, config: Config, folders: Vec<WatchedFolder>) -> Result<(), Error> {
        let Self { routes, config: at_start, throttle } = self.clone();
        blocking(move || {
            config.check()?;
            routes.set(&folders)?;
            throttle.set_limit(config.bandwidth_limit);
            if (Config { bandwidth_limit: at_start.bandwidth_limit, ..config }) != *at_start {
                routes.warn("of the settings for all routes, only the rate limit changes before the next start");
            }
            Ok(())
        })
        .await
    }
}
