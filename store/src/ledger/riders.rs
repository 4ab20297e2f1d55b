//! What rides along with the next commit, since none of it is worth a flush of its own.

use eoj_protocol::types::PartnerName;

use super::{Ledger, Listing, Note, Query, Tables};

/// Past this, the ledger has failed for a while, or a partner is flooding it.
const MOST_RIDING_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Riders {
    notes: Vec<Note>,
    listings: Vec<Listing>,
    seen: Vec<PartnerName>,
    bytes: usize,
}

impl Riders {
    pub fn write(&self, tables: &Tables) -> Query<()> {
        self.seen.iter().try_for_each(|partner| tables.set_seen(partner))?;
        self.listings.iter().try_for_each(|listing| tables.add_listing(listing))?;
        self.notes.iter().try_for_each(|note| tables.add_note(note))
    }

    /// Once they fill their room, later ones are dropped.
    pub fn put_back(&mut self, older: Self) {
        let newer = std::mem::replace(self, older);
        if self.bytes < MOST_RIDING_BYTES {
            self.notes.extend(newer.notes);
            self.listings.extend(newer.listings);
            self.seen.extend(newer.seen);
            self.bytes += newer.bytes;
        }
    }
}

impl Ledger {
    /// Adds to the audit trail with the next commit. This call does not block.
    pub fn note(&self, note: Note) {
        self.ride(note.detail.len() + 128, |riders| riders.notes.push(note));
    }

    /// The same.
    pub fn list(&self, listing: Listing) {
        self.ride(listing.weight(), |riders| riders.listings.push(listing));
    }

    /// The same, for a partner that has just proved its key.
    pub fn saw(&self, partner: &PartnerName) {
        self.ride(128, |riders| riders.seen.push(partner.clone()));
    }

    fn ride(&self, bytes: usize, add: impl FnOnce(&mut Riders)) {
        let mut riders = self.riders.lock();
        if riders.bytes < MOST_RIDING_BYTES {
            riders.bytes += bytes;
            add(&mut riders);
        }
    }

    /// The audit trail is not worth a warning every second on a full disk, so a failure is only logged.
    pub fn commit_notes(&self) {
        if self.riders.lock().bytes > 0 {
            self.commit(|_| Ok(())).unwrap_or_else(|error| tracing::debug!("{error}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::{NoteKind, Role, Selection};

    #[test]
    fn lines_outlast_a_commit_that_fails_and_are_read_in_order_across_pages() {
        let temp = tempfile::tempdir().unwrap();
        let (ledger, partner) = (Ledger::open(&temp.path().join("ledger.db")).unwrap(), "hq".parse().unwrap());
        for number in 0..2000 {
            ledger.note(Note::new(Role::Sender, &partner, None, NoteKind::Failed, number));
            if number == 1500 {
                assert!(ledger.commit(|_| Err::<(), _>(rusqlite::Error::InvalidQuery)).is_err());
            }
        }
        ledger.commit_notes();
        let read = |newest_first| {
            let entries = crate::status::entries(&ledger, Selection { newest_first, ..Selection::default() }, None);
            entries.map(|entry| entry.unwrap().note.detail.parse::<u32>().unwrap())
        };
        assert!(read(false).eq(0..2000) && read(true).eq((0..2000).rev()));
    }
}
