use eoj_protocol::types::Hash;

/// The bit of a folder's mode by which it passes on its group.
pub const SETGID: u16 = 0o2000;

/// What a folder passes on to the files that are created in it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Inheritance {
    /// Set if the folder is setgid.
    pub group: Option<u32>,
    /// The most permission bits that its default ACL lets a new file have.
    pub mode_limit: Option<u16>,
    /// Stands for its ACLs, security labels and flags.
    pub digest: Hash,
    /// Whether it passes on a project for quotas. The digest does not say which.
    pub has_project: bool,
    /// Whether it folds case and Unicode by a flag of its own, as ext4 allows.
    pub folds_names: bool,
}

impl Inheritance {
    /// Whether a file that was created in `other` is just like one that was created here.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.group, self.digest) == (other.group, other.digest) && !self.has_project
    }

    pub fn limit(&self, mode: u16) -> u16 {
        mode & self.mode_limit.unwrap_or(0o777)
    }
}

/// The permission bits of an ACL in Linux's form: a 4-byte version, and then a tag, rights and an id for each entry.
pub(crate) fn mode_of_acl(acl: &[u8]) -> Option<u16> {
    const OWNER: u16 = 0x01;
    const GROUP: u16 = 0x04;
    const MASK: u16 = 0x10;
    const OTHER: u16 = 0x20;
    let (entries, _) = acl.get(4..)?.as_chunks::<8>();
    let rights = |tag: u16| {
        let entry = entries.iter().find(|entry| entry[..2] == tag.to_le_bytes())?;
        Some(u16::from(entry[2] & 7))
    };
    Some(rights(OWNER)? << 6 | rights(MASK).or(rights(GROUP))? << 3 | rights(OTHER)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acl(entries: &[(u8, u8)]) -> Vec<u8> {
        [2, 0, 0, 0]
            .into_iter()
            .chain(entries.iter().flat_map(|&(tag, rights)| [tag, 0, rights, 0, 9, 9, 9, 9]))
            .collect()
    }

    #[test]
    fn the_mask_stands_for_the_group_if_there_is_one() {
        assert_eq!(mode_of_acl(&acl(&[(1, 7), (4, 5), (0x20, 0)])), Some(0o750));
        assert_eq!(mode_of_acl(&acl(&[(1, 6), (4, 0), (8, 7), (0x10, 6), (0x20, 4)])), Some(0o664));
        assert_eq!([mode_of_acl(&acl(&[(1, 7)])), mode_of_acl(&[])], [None; 2]);
    }
}
