//! How a watcher's routes stay within its memory, however many they are.

use std::convert::Infallible;

use eoj_protocol::limits::MIB;

use super::scan::ScanLimits;
use crate::Config;
use crate::session::InFlightLimits;

/// What a route takes at the least while it is busy: its threads, its connection, and its scanner's tables.
const ROUTE_BYTES: u64 = 3 * MIB / 2;
/// So much of `--memory` for each route leaves a quarter of the batches' part to the batches.
const MEMORY_FOR_EACH_ROUTE: u64 = 3 * MIB;

pub struct RouteMemory {
    batches: InFlightLimits,
    for_scanners: u64,
    most_routes: usize,
}

impl RouteMemory {
    pub fn new(config: &Config, batches: InFlightLimits) -> Self {
        let most_routes = (config.memory / MEMORY_FOR_EACH_ROUTE) as usize;
        Self { batches, for_scanners: config.memory_for_names() as u64, most_routes }
    }

    pub fn for_scanner(&self, routes: usize) -> ScanLimits {
        ScanLimits::within(self.for_scanners / routes as u64)
    }

    /// Keeps a new route's own memory from the batches, for as long as the future lasts.
    pub fn reserve(&self, earlier_routes: usize) -> impl Future<Output = Infallible> + use<> {
        let bytes = if earlier_routes < self.most_routes { ROUTE_BYTES } else { 0 };
        let reserving = self.batches.clone().reserve(bytes);
        async {
            let _reserved = reserving.await;
            std::future::pending().await
        }
    }

    /// More routes than there is room for still run, since most are idle for most of the time.
    pub fn warning(&self, routes: usize) -> Option<String> {
        let needed = routes as u64 * MEMORY_FOR_EACH_ROUTE / MIB;
        (routes > self.most_routes)
            .then(|| format!("{routes} routes may take more than --memory when all are busy; raise it to {needed}MiB"))
    }
}
