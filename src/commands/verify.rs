use std::path::PathBuf;

use clap::Args;
use eoj_agent::State;
use eoj_disk::Context;
use eoj_disk::source::read_whole;
use eoj_protocol::types::{Printable, PublicKey, Timestamp};

use crate::config::Common;
use crate::failure::{Exit, Failure};
use crate::output::{self, Output, count, time};
use crate::proof::Document;

/// The largest job's manifest, and all that again in words.
const LARGEST_MIB: u64 = 128;

const AFTER_HELP: &str = "\
Examples:
  eoj verify orders.receipt orders.csv
  eoj verify photos.receipt /srv/incoming/oslo --signed-by eoj1...";

/// Check a receipt, and that files are the ones that it names. It needs no network and no pairing
///
/// It exits 1 if a byte of either has changed, and 77 if --signed-by is not the signer.
#[derive(Debug, Args)]
#[command(after_help = AFTER_HELP)]
pub struct Verify {
    /// From `eoj receipt`
    receipt: PathBuf,
    /// Files that it names, or a folder with all of them
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The receiver's key, from `eoj id` there, or a partner's name. Anyone can sign a receipt with a key of their own
    #[arg(long, value_name = "KEY")]
    signed_by: Option<String>,
}

impl Verify {
    pub fn run(self, common: &Common, output: &Output) -> Result<(), Failure> {
        let bytes = std::fs::File::open(&self.receipt).and_then(|file| read_whole(file, LARGEST_MIB));
        let bytes = bytes.context("read the receipt", || &self.receipt).map_err(Failure::usage)?;
        let not_good = |why| {
            Failure::new(Exit::NotDelivered, format!("{} is not a good receipt: {why}", Printable::path(&self.receipt)))
        };
        let document = Document::read(&bytes).map_err(not_good)?;

        let (known, signer) = (known_keys(common), document.manifest.receiver);
        if let Some(wanted) = &self.signed_by {
            let mut keys: Vec<_> = known.iter().filter(|known| known.name == *wanted).map(|known| known.key).collect();
            if keys.is_empty() {
                keys.push(
                    wanted.parse().map_err(|why| Failure::usage(format!("--signed-by is no partner, and {why}")))?,
                );
            }
            if !keys.contains(&signer) {
                return Err(Failure::new(
                    Exit::NotTrusted,
                    format!("it was signed by {signer}, and not by {}", Printable::text(wanted)),
                ));
            }
        }
        let find = |key: PublicKey| known.iter().find(|known| known.key == key);
        let name = |key| find(key).map(|known| &*known.name);
        output::proof::signatures(output, &document, name(document.manifest.sender), name(signer));
        if let Some(revoked) = find(signer).and_then(|known| known.revoked) {
            output.warning(format!(
                "the signer's key was revoked at {}; if it had leaked, believe only a receipt that you had before \
                 the leak",
                time(revoked.into())
            ));
        }
        if self.signed_by.is_none() && name(signer).is_none() {
            output.warning(
                "this host does not know the signer's key; compare it with `eoj id` there, or give --signed-by",
            );
        }

        let findings = self.paths.iter().flat_map(|path| document.check(path));
        match findings
            .inspect(|finding| output::proof::finding(output, finding))
            .filter(|finding| finding.verdict.is_err())
            .count()
        {
            0 => Ok(()),
            wrong => {
                Err(Failure::new(Exit::NotDelivered, format!("{} did not match the receipt", count(wrong, "file"))))
            }
        }
    }
}

/// One that a partner or this host has, or has had.
struct KnownKey {
    name: String,
    key: PublicKey,
    revoked: Option<Timestamp>,
}

/// A host that only checks receipts gets no state folder.
fn known_keys(common: &Common) -> Vec<KnownKey> {
    let folder = common.state_folder().ok().filter(|folder| State::is_in(folder));
    let Some(state) = folder.and_then(|folder| State::open(&folder).ok()) else { return Vec::new() };
    let read = state.ledger.read(|tables| Ok((tables.partners().all()?, tables.partner_keys().former()?)));
    let (partners, former_keys) = read.unwrap_or_default();
    let mut known = Vec::new();
    for partner in partners {
        known.push(KnownKey { name: partner.name.to_string(), key: partner.key, revoked: None });
    }
    for former in former_keys {
        known.push(KnownKey {
            name: former.partner.to_string(),
            key: former.key,
            revoked: former.is_revoked.then_some(former.until),
        });
    }
    for own in state.keys.get().all() {
        known.push(KnownKey { name: "this host".into(), key: own.public(), revoked: None });
    }
    known
}
