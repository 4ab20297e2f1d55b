//! What `eoj status` and `eoj log` are told of a job.

use std::path::PathBuf;

use eoj_agent::live::JobProgress;
use eoj_ledger::{JobKey, Listing, Role};

use super::pump::Pump;
use super::{Job, Plan};
use crate::route::Route;

impl Job {
    pub fn show(&mut self, route: &Route) {
        let (listing, state) = (self.plan.listing(route), &route.shared.state);
        let reason = format!("it has not been offered to {} yet", route.partner);
        self.status_entry = Some(state.live.open(listing.key.clone(), listing.label.clone(), route.identity, &reason));
        state.ledger.list(listing);
    }

    pub fn wait_for(&self, reason: &str) {
        self.status_entry.iter().for_each(|status_entry| status_entry.wait_for(reason));
    }

    pub(super) fn show_progress(&self, pump: &Pump, is_head: bool) {
        let waits_for = match is_head {
            _ if pump.awaits_send_lock() => Some("an earlier job is being sent"),
            true if pump.is_drained() => Some("all of it has been sent, and the receipt has not come yet"),
            false if pump.is_drained() => Some("all of it has been sent, and an earlier job must be published first"),
            _ => None,
        };
        let (bytes, chunks) = pump.at_receiver(self);
        self.status_entry.iter().for_each(|status_entry| {
            status_entry.advance(JobProgress::new(bytes, &chunks, self.hashes.len() as u32), waits_for)
        });
    }
}

impl Plan {
    pub fn listing(&self, route: &Route) -> Listing {
        let (key, here) = (
            JobKey { role: Role::Sender, partner: route.partner.clone(), job: self.offer.job },
            std::env::current_dir().unwrap_or_default(),
        );
        let paths = self.sources.iter().map(|source| here.join(source.path()).components().collect::<PathBuf>());
        let size = |index| if self.layout.is_open_ended() { 0 } else { self.layout.size_of(index) };
        Listing::new(key, paths.zip((0..).map(size)))
    }
}
