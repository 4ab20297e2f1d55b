//! How a watcher's routes stay within its memory, however many they are.

use std::sync::Arc;

use eoj_protocol::limits::MIB;

use super::scan::ScanLimits;
use crate::Config;
use crate::session::{BatchMemory, BatchPermit};

/// What a route takes at the least while it is busy: its threads, its connection, one batch, and its scanner's tables.
const ROUTE_BYTES: u64 = 3 * MIB / 2;
/// With so much of `--memory` for each route, the batches' part has room for all that the routes reserve.
const MEMORY_FOR_EACH_ROUTE: u64 = 3 * MIB;

pub struct RouteMemory {
    batches: Arc<BatchMemory>,
    for_scanners: u64,
    most_routes: usize,
}

impl RouteMemory {
    pub fn new(config: &Config, batches: Arc<BatchMemory>) -> Self {
        let most_routes = (config.memory / MEMORY_FOR_EACH_ROUTE) as usize;
        Self { batches, for_scanners: config.memory_for_names() as u64, most_routes }
    }

    pub fn for_scanner(&self, routes: usize) -> ScanLimits {
        ScanLimits::within(self.for_scanners / routes as u64)
    }

    /// Keeps one route's own memory from the batches.
    pub fn reserve(&self) -> BatchPermit {
        self.batches.reserve(ROUTE_BYTES)
    }

    /// More routes than there is room for still run, since most are idle for most of the time.
    pub fn warning(&self, routes: usize) -> Option<String> {
        let needed = routes as u64 * MEMORY_FOR_EACH_ROUTE / MIB;
        (routes > self.most_routes)
            .then(|| format!("{routes} routes may take more than --memory when all are busy; raise it to {needed}MiB"))
    }
}
