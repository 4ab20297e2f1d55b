use eoj_protocol::types::Printable;
use eoj_sender::{Delivery, DeliveryKind, Event};
use serde_json::json;

use super::Output;
use super::json::with_path;

/// Shows in a receiver's log what its partners have fetched. Their failures are theirs to see.
pub struct ExportView(Output);

impl ExportView {
    pub fn new(output: Output) -> Self {
        Self(output)
    }

    pub fn show(&self, event: Event) {
        let Event::Receipt(receipt) = event else { return };
        let (job, partner) = (&receipt.job, &receipt.partner);
        let files = receipt.deliveries.iter().filter_map(|Delivery { kind, source, .. }| match kind {
            DeliveryKind::File { size, hash, .. } => Some((eoj_sender::without_claim(source.as_ref()?), size, hash)),
            _ => None,
        });
        self.0.results(
            &files.collect::<Vec<_>>(),
            |(source, ..)| Some(format!("job {job}: {partner} has got {}", Printable::path(source))),
            |(source, size, hash)| {
                with_path(
                    json!({"event": "exported", "job": job, "partner": partner, "size": size, "hash": hash}),
                    "source",
                    source,
                )
            },
        );
    }
}
