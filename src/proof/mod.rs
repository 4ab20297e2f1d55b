//! A receipt as a file that stands alone.
//!
//! It is JSON: the two signed statements, and beside them what they say, for people and programs. To check it is to
//! check the signatures and write it out again, so every byte counts. Format 1 must therefore never change.

mod files;

use data_encoding::{BASE64, HEXLOWER};
use eoj_ledger::Proof;
use eoj_protocol::signed::{Content, Manifest, ManifestEntry, Outcome, Receipt};
use eoj_protocol::types::{Invalid, Printable, RelativePath};
use eoj_protocol::wire::{decode, encode};
pub use files::Finding;
use serde::Deserialize;
use serde_json::{Value, json};

const FORMAT: u64 = 1;

/// Its signatures hold.
pub struct Document {
    pub manifest: Manifest,
    pub receipt: Receipt,
    proof: Proof,
}

/// All the rest follows from these.
#[derive(Deserialize)]
struct Essence {
    format: u64,
    signed_manifest: String,
    signed_receipt: String,
}

impl Document {
    pub fn new(proof: Proof) -> Result<Self, Invalid> {
        proof.open().map(|(manifest, receipt)| Self { manifest, receipt, proof })
    }

    /// Its encoding and its line ends may be those of another system.
    pub fn read(bytes: &[u8]) -> Result<Self, Invalid> {
        let text = eoj_disk::text::decode(bytes)?.replace("\r\n", "\n");
        let essence: Essence = serde_json::from_str(&text).map_err(|why| {
            Invalid(format!(
                "it is not what `eoj receipt` prints ({}); give the receipt first, and then the files",
                Printable::text(&why.to_string())
            ))
        })?;
        if essence.format != FORMAT {
            return Err(Invalid(format!("it has format {}, and this eoj reads {FORMAT}; upgrade eoj", essence.format)));
        }
        let signed =
            |text: &str| BASE64.decode(text.as_bytes()).map_err(|_| Invalid::new("a signed part has been changed"));
        let (manifest, receipt) =
            (decode(&signed(&essence.signed_manifest)?)?, decode(&signed(&essence.signed_receipt)?)?);
        let document = Self::new(Proof { manifest, receipt })?;

        let text = text.trim_end_matches('\n');
        let right =
            if text.contains('\n') { format!("{:#}", document.to_json()) } else { document.to_json().to_string() };
        if text != right {
            let line = 1 + text.split('\n').zip(right.split('\n')).take_while(|(found, right)| found == right).count();
            return Err(Invalid(format!(
                "line {line} is not as it was written; a receipt cannot be edited or reformatted"
            )));
        }
        Ok(document)
    }

    pub fn to_json(&self) -> Value {
        let Self { manifest, receipt, proof } = self;
        json!({
            "event": "signed_receipt",
            "format": FORMAT,
            "job": manifest.job.to_string(),
            "sender": manifest.sender.to_string(),
            "signed_by": manifest.receiver.to_string(),
            "published": humantime::format_rfc3339_seconds(receipt.published.into()).to_string(),
            "meta": manifest.meta.pairs().iter().cloned().collect::<Value>(),
            "entries": self.entries().map(|(entry, outcome)| self.describe(entry, outcome)).collect::<Value>(),
            "signed_manifest": BASE64.encode(&encode(&proof.manifest)),
            "signed_receipt": BASE64.encode(&encode(&proof.receipt)),
        })
    }

    pub fn delivered(&self) -> impl Iterator<Item = (&ManifestEntry, &Outcome)> {
        self.entries().filter(|(_, outcome)| outcome.is_delivered())
    }

    pub fn entries(&self) -> impl Iterator<Item = (&ManifestEntry, &Outcome)> {
        self.manifest.entries.iter().zip(&self.receipt.outcomes)
    }

    fn final_path(&self, entry: &ManifestEntry, outcome: &Outcome) -> RelativePath {
        outcome.full_path(&self.manifest, entry).unwrap_or_else(|_| entry.path.clone())
    }

    fn describe(&self, entry: &ManifestEntry, outcome: &Outcome) -> Value {
        let path = self.final_path(entry, outcome);
        let mut value = json!({"path": String::from_utf8_lossy(path.as_bytes()), "delivered": outcome.is_delivered()});
        if path.as_path().to_str().is_none() {
            value["path_hex"] = HEXLOWER.encode(path.as_bytes()).into();
        }
        match &entry.content {
            Content::File { size, hash } => (value["size"], value["hash"]) = ((*size).into(), hash.to_string().into()),
            Content::Link(target) => value["link"] = String::from_utf8_lossy(target.as_bytes()).into(),
            Content::Folder => value["folder"] = true.into(),
            Content::HardLink(to) => value["hard_link"] = String::from_utf8_lossy(to.as_bytes()).into(),
            Content::Deleted => value["deleted"] = true.into(),
            Content::Withdrawn => {}
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_changed_byte_of_a_receipt_fails() {
        let pretty =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/1/receipt.json")).unwrap();
        let one_line = serde_json::from_str::<Value>(&pretty).unwrap().to_string() + "\n";
        for form in [pretty, one_line] {
            assert!(Document::read(form.as_bytes()).is_ok());
            for (at, &old) in form.as_bytes().iter().enumerate() {
                let others = [old ^ 1, old ^ 0x20, old ^ 0x80, b' ', b'\t', b'\r', b'\n', b'0'];
                for new in others.into_iter().filter(|&new| new != old) {
                    let mut bytes = form.clone().into_bytes();
                    bytes[at] = new;
                    assert!(Document::read(&bytes).is_err(), "{}", String::from_utf8_lossy(&bytes));
                }
            }
        }
    }
}
