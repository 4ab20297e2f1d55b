//! Serves the lines of partners that ask for files.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use eoj_agent::State;
use eoj_agent::network::{Export, ExportRequest, Exports, Greeted, KnownHost};
use eoj_protocol::wire::{Call, CloseCode, FailureKind, FarFailure};
use eoj_transport::Tickets;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::policy::CurrentPolicies;

pub struct Lines {
    pub state: Arc<State>,
    pub root: PathBuf,
    pub policies: CurrentPolicies,
    pub tickets: Tickets,
    /// What sends the files. Without one, nothing is exported.
    pub exports: OnceLock<Arc<dyn Exports>>,
    pub stop: CancellationToken,
}

impl Lines {
    pub async fn serve(&self, line: Greeted, call: Call) {
        let Call::Request(id) = call else {
            let why =
                "a receiver listens on that port; name the port of `eoj watch --listen`, as in --call PARTNER:PORT";
            return line.finish(FarFailure::new(FailureKind::Config, why)).await;
        };
        let (host, connection) = (line.host.clone(), line.connection.clone());
        let Some((exports, export)) = self.exports.get().cloned().zip(self.export_for(&host)) else {
            let why = format!("nothing is exported to {}; that takes `eoj receive --export PATH`", host.name);
            return line.finish(FarFailure::new(FailureKind::NotDelivered, why)).await;
        };
        let (tickets, stop) = (self.tickets.clone(), self.stop.child_token());
        let mut serving =
            exports.serve(ExportRequest { line, id, export: export.clone(), tickets, stop: stop.clone() });
        tokio::select! {
            () = &mut serving => {}
            (code, reason) = self.reason_to_stop(&host, &export) => {
                connection.close(code, reason);
                stop.cancel();
                serving.await;
            }
        }
    }

    fn export_for(&self, host: &KnownHost) -> Option<Export> {
        self.policies.get().export(&self.root, &host.name)
    }

    /// Waits until the host is no longer a partner, or a reload has changed what it may read.
    async fn reason_to_stop(&self, host: &KnownHost, export: &Export) -> (CloseCode, &'static str) {
        loop {
            sleep(Duration::from_secs(1)).await;
            if self.export_for(host).as_ref() != Some(export) {
                return (CloseCode::TryLater, "what is exported has changed");
            }
            if let Some(reason) = host.check_again(&self.state).await {
                return reason;
            }
        }
    }
}
