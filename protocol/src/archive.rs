//! What `--archive` adds to an entry.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::codec::at_most;

/// With this, an entry's mode has all twelve bits, and a link may lead anywhere.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archived {
    pub owner: u32,
    pub group: u32,
    /// ACLs are among them.
    #[serde(deserialize_with = "at_most::<_, _, { Archived::MOST_ITEMS }>")]
    pub xattrs: Vec<Xattr>,
    /// For the ids here and in the ACLs. One with no name that the receiver knows stays the number that it is.
    #[serde(deserialize_with = "at_most::<_, _, { Archived::MOST_ITEMS }>")]
    pub names: Vec<(Account, String)>,
    /// Whether it has a file's setuid and setgid bits, and the attributes `security.*` and `trusted.*`.
    pub is_privileged: bool,
}

/// An extended attribute.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Xattr {
    pub name: ByteBuf,
    pub value: ByteBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Account {
    User(u32),
    Group(u32),
}

impl Archived {
    const MOST_ITEMS: usize = 1024;
    const MAX_BYTES: usize = 128 << 10;

    /// The most that it takes on the wire. In memory it takes about six times that, at most.
    pub fn bytes(&self) -> usize {
        let xattrs = self.xattrs.iter().map(|xattr| 8 + xattr.name.len() + xattr.value.len());
        20 + xattrs.chain(self.names.iter().map(|(_, name)| 9 + name.len())).sum::<usize>()
    }

    /// Names the limit that it is over, if any.
    pub fn excess(&self) -> Option<String> {
        let fits = self.bytes() <= Self::MAX_BYTES && self.xattrs.len().max(self.names.len()) <= Self::MOST_ITEMS;
        (!fits).then(|| {
            format!(
                "its extended attributes are over the limit of {}, or of {} KiB",
                Self::MOST_ITEMS,
                Self::MAX_BYTES >> 10
            )
        })
    }
}
