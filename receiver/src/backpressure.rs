//! What the receiver is short of, which a sender gives as the limit of its rate.

use std::sync::{Arc, Weak};

use eoj_agent::NetworkLoad;
use eoj_protocol::types::{PartnerName, RelativePath};
use eoj_protocol::wire::BackpressureCause;
use eoj_transport::ReceiveBuffer;
use parking_lot::Mutex;

use crate::memory::CreditPool;
use crate::policy::CurrentPolicies;

pub struct BackpressureGauge {
    policies: CurrentPolicies,
    credit: Arc<CreditPool>,
    load: Mutex<NetworkLoad>,
    /// Weak, so that the port is free as soon as the receiver has stopped.
    receive_buffer: Weak<ReceiveBuffer>,
}

impl BackpressureGauge {
    pub fn new(policies: CurrentPolicies, credit: Arc<CreditPool>, receive_buffer: &Arc<ReceiveBuffer>) -> Self {
        let load = Mutex::new(NetworkLoad::new(&tokio::runtime::Handle::current()));
        Self { policies, credit, load, receive_buffer: Arc::downgrade(receive_buffer) }
    }

    pub fn cause(&self, partner: &PartnerName, folder: &RelativePath, is_disk_behind: bool) -> BackpressureCause {
        // Asked every time, since drops have no time of their own.
        let has_small_buffer = self.receive_buffer.upgrade().is_some_and(|buffer| buffer.is_too_small());
        let throttles = self.policies.get().throttles(partner, folder);
        if throttles.iter().any(|throttle| throttle.blocked_until().is_some()) {
            BackpressureCause::BANDWIDTH_LIMIT
        } else if is_disk_behind {
            BackpressureCause::DISK
        } else if self.load.lock().is_saturated(self.credit.connections()) {
            BackpressureCause::CPU
        } else if has_small_buffer {
            BackpressureCause::SOCKET_BUFFER
        } else {
            BackpressureCause::NONE
        }
    }
}
