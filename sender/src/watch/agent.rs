//! What a caller holds while folders are watched.

use std::net::SocketAddr;
use std::sync::Arc;

use eoj_agent::blocking;
use eoj_agent::live::TroubleKind;
use eoj_transport::Throttle;
use futures_util::future::join_all;

use super::config::WatchedFolder;
use super::probe::Probe;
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
    /// Puts in the live status which of the routes' partners are away. Not part of the stable interface.
    #[doc(hidden)]
    pub async fn probe_partners(&self) {
        let Ok((tuning, transport)) = self.config.tuning() else { return };
        let (routes, state) = (self.routes.clone(), self.routes.state());
        let destinations = blocking(move || routes.destinations()).await;
        let is_wanted = |name| destinations.iter().any(|(destination, _)| destination.name == name);
        state.live.retain_troubles(|trouble| trouble.kind != TroubleKind::Away || is_wanted(trouble.partner.clone()));
        let probe = Probe { state, tuning: &tuning, transport };
        join_all(destinations.iter().map(|(destination, has_called)| probe.run(destination, *has_called))).await;
    }

    /// No transfer is dropped: a route that is left out finishes what it has queued. After an error the old routes stay.
    ///
    /// Of `config`, only the rate limit can change. Any other change needs a restart, and is reported as a warning.
    pub async fn reload(&self, config: Config, folders: Vec<WatchedFolder>) -> Result<(), Error> {
        let Self { routes, config: at_start, throttle } = self.clone();
        blocking(move || {
            config.check()?;
            routes.set(&folders)?;
            throttle.set_limit(config.bandwidth_limit, config.bandwidth_timetable.as_ref());
            let (bandwidth_limit, bandwidth_timetable) =
                (at_start.bandwidth_limit, at_start.bandwidth_timetable.clone());
            if (Config { bandwidth_limit, bandwidth_timetable, ..config }) != *at_start {
                routes.warn("of the settings for all routes, only the rate limit changes before the next start");
            }
            Ok(())
        })
        .await
    }
}
