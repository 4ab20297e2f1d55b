//! The JSON that both sides share. Programs depend on these fields: add, but never rename or remove.

use std::path::Path;

use data_encoding::HEXLOWER;
use eoj_protocol::types::Printable;
use eoj_sender::{Delivery, DeliveryKind, Receipt};
use serde_json::{Map, Value, json};

/// JSON cannot hold a name that is not UTF-8. Such a name is escaped, and its exact bytes go in `<field>_hex`.
pub fn with_path(mut event: Value, field: &str, path: &Path) -> Value {
    event[field] = path.to_str().map_or_else(|| Printable::path(path).to_string(), Into::into).into();
    if path.to_str().is_none() {
        event[format!("{field}_hex")] = HEXLOWER.encode(path.as_os_str().as_encoded_bytes()).into();
    }
    event
}

/// `path` is the delivery's final path, as this side knows it.
pub fn delivery(receipt: &Receipt, delivery: &Delivery, path: &Path) -> Value {
    let (job, partner) = (&receipt.job, &receipt.partner);
    let event = match &delivery.kind {
        DeliveryKind::File { size, hash, .. } => {
            json!({"event": "delivered", "job": job, "partner": partner, "size": size, "hash": hash, "unchanged": delivery.unchanged})
        }
        DeliveryKind::Link => json!({"event": "link", "job": job, "partner": partner}),
        DeliveryKind::Deletion => json!({"event": "deleted", "job": job, "partner": partner}),
        _ => json!({"event": "folder", "job": job, "partner": partner}),
    };
    let event = with_path(event, "path", path);
    delivery.source.iter().fold(event, |event, source| with_path(event, "source", source))
}

pub fn receipt(receipt: &Receipt) -> Value {
    let meta: Map<_, _> = receipt.meta.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect();
    json!({
        "event": "receipt",
        "job": receipt.job,
        "partner": receipt.partner,
        "signed_by": receipt.signed_by,
        "published": super::time(receipt.published),
        "entries": receipt.deliveries.len(),
        "meta": meta,
    })
}
