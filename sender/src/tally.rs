use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use eoj_disk::source::absolute;
use eoj_protocol::signed::Content;
use eoj_protocol::types::Hash;
use eoj_protocol::wire::encode;
use parking_lot::Mutex;

/// One send's part in counting the receipts of sources that go to several partners. Not part of the stable interface.
#[doc(hidden)]
#[derive(Debug, Clone)]
pub struct Tally {
    /// A bit for each send that has yet to get its receipt, for the sources that some have.
    lacking: Arc<Mutex<HashMap<[u8; 16], u64>>>,
    all: u64,
    own: u64,
}

impl Tally {
    /// One for each send, of which there may be up to 63.
    pub fn for_sends(count: usize) -> Vec<Self> {
        let (lacking, all) = (Arc::default(), (1 << count) - 1);
        (0..count).map(|index| Self { lacking: Arc::clone(&lacking), all, own: 1 << index }).collect()
    }

    /// Counts this send's receipt, and says whether it was the last for that content.
    pub(crate) fn is_last(&self, source: &Path, content: Option<&Content>) -> bool {
        let path = absolute(source);
        let hash = Hash::of_parts("eoj tally", [path.as_os_str().as_encoded_bytes(), &encode(&content)]);
        let (key, mut lacking) = (std::array::from_fn(|index| hash.0[index]), self.lacking.lock());
        let left = lacking.remove(&key).unwrap_or(self.all) & !self.own;
        if left != 0 {
            lacking.insert(key, left);
        }
        left == 0
    }
}
