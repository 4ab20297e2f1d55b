//! Finds out whether a partner is there. A route that has nothing to send keeps no connection that would tell.

use std::time::Duration;

use eoj_agent::State;
use eoj_agent::live::TroubleKind;
use eoj_transport::{Transports, Tuning};

use crate::Transport;
use crate::destination::Destination;

const LONGEST_WAIT: Duration = Duration::from_secs(4);

pub struct Probe<'a> {
    pub state: &'a State,
    pub tuning: &'a Tuning,
    pub transport: Option<Transport>,
}

impl Probe<'_> {
    /// It makes a handshake and no more, and leaves what it finds in the live status.
    pub async fn run(&self, destination: &Destination, has_called: bool) {
        let (live, name) = (&self.state.live, &destination.name);
        // A job's own tries say more, as when the partner answers and turns this host away.
        if live.has_job_for(name) {
            return;
        }
        let transports = self.transport.map_or(Transports::Prefer(Transport::Quic), Transports::Only);
        let fault = match destination.direct(self.state) {
            _ if has_called => None,
            Err(_) => Some("it has not called; check that `eoj receive --call` runs there".into()),
            Ok(direct) => match direct.connect(self.tuning, transports, LONGEST_WAIT).await {
                Ok(connection) => {
                    connection.hang_up("it was only a probe").await;
                    None
                }
                Err(why) => Some(why.to_string()),
            },
        };
        match fault {
            _ if live.has_job_for(name) => {}
            Some(why) => live.set_trouble(name, TroubleKind::Away, format!("cannot reach {name}: {why}")),
            None => live.clear_trouble(name, TroubleKind::Away),
        }
    }
}
