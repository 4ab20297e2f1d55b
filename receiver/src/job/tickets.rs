use std::collections::HashMap;
use std::sync::Arc;

use eoj_protocol::types::PublicKey;
use eoj_protocol::wire::Ticket;
use parking_lot::Mutex;

use super::Assembly;

/// Finds the job that a batch belongs to.
#[derive(Default)]
pub struct Tickets(Mutex<(u64, HashMap<Ticket, Arc<Assembly>>)>);

/// The ticket is void once this is dropped.
pub struct Issued<'a> {
    pub ticket: Ticket,
    tickets: &'a Tickets,
}

impl Tickets {
    pub fn issue(&self, assembly: Arc<Assembly>) -> Issued<'_> {
        let (last, jobs) = &mut *self.0.lock();
        *last += 1;
        jobs.insert(Ticket(*last), assembly);
        Issued { ticket: Ticket(*last), tickets: self }
    }

    /// A ticket is good only for the partner that it was given to.
    pub fn find(&self, ticket: Ticket, sender: PublicKey) -> Option<Arc<Assembly>> {
        self.0.lock().1.get(&ticket).filter(|assembly| assembly.sender.key == sender).cloned()
    }
}

impl Drop for Issued<'_> {
    fn drop(&mut self) {
        self.tickets.0.lock().1.remove(&self.ticket);
    }
}
