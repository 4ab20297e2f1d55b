//! What `verify` prints.

use eoj_protocol::signed::Content;
use eoj_protocol::types::{Printable, PublicKey};
use serde_json::json;

use super::json::with_path;
use super::{Output, count, size, time};
use crate::proof::{Document, Finding};

/// The names are this host's for the two keys.
pub fn signatures(output: &Output, document: &Document, sender: Option<&str>, signer: Option<&str>) {
    let Document { manifest, receipt, .. } = document;
    let files = || document.delivered().filter(|(entry, _)| matches!(entry.content, Content::File { .. }));
    let bytes = files().fold(0, |sum: u64, (entry, _)| sum.saturating_add(entry.content.size()));
    let (published, left_out) = (time(receipt.published.into()), manifest.entries.len() - document.delivered().count());
    let host = |key: PublicKey, name: Option<&str>| name.map_or(key.to_string(), |name| format!("{key} ({name})"));
    let text = || {
        let mut lines = vec![
            format!("job {} has a good receipt", manifest.job),
            format!("  signed by  {}", host(manifest.receiver, signer)),
            format!("  for        {}", host(manifest.sender, sender)),
            format!("  published  {published}"),
            format!("  delivered  {} ({})", count(files().count(), "file"), size(bytes)),
        ];
        let deleted = document.delivered().filter(|(entry, _)| entry.content == Content::Deleted);
        lines.extend(deleted.map(|(entry, _)| format!("  deleted    {}", entry.path)));
        let undelivered = document.entries().filter(|(_, outcome)| !outcome.is_delivered());
        lines.extend(undelivered.map(|(entry, _)| format!("  left out   {}", entry.path)));
        let meta = manifest.meta.pairs().iter();
        lines.extend(
            meta.map(|(key, value)| format!("  meta       {}={}", Printable::text(key), Printable::text(value))),
        );
        lines.join("\n")
    };
    output.result(text, || {
        json!({
            "event": "verified", "job": manifest.job.to_string(), "published": published,
            "signed_by": manifest.receiver.to_string(), "signer_name": signer,
            "sender": manifest.sender.to_string(), "sender_name": sender,
            "files": files().count(), "bytes": bytes, "left_out": left_out,
        })
    });
}

pub fn finding(output: &Output, Finding { path, verdict }: &Finding) {
    let shown = Printable::path(path);
    match verdict {
        Ok(named) => output.result(
            || format!("{shown} is {named} in the receipt"),
            || with_path(with_path(json!({"event": "matched"}), "source", path), "path", named.as_path()),
        ),
        Err(reason) => output.problem(format!("{shown}: {reason}"), || {
            with_path(json!({"event": "failed", "reason": reason}), "source", path)
        }),
    }
}
