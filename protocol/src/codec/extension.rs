//! How a message, a batch index or a signed statement grows.
//!
//! The fields that version 1 has are its *body*, which never changes. A later field is `#[serde(skip)]`, and
//! travels in an *extension* after the body. One for the items of a list holds a value for each item.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Version;
use super::plain::{decode_start, encode};
use crate::invalid::Invalid;

/// Says what an extension holds. Each kind of value numbers its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tag(pub u32);

impl Tag {
    /// An odd tag must be obeyed, so a reader that does not know it refuses the whole value.
    pub fn is_required(self) -> bool {
        self.0 % 2 == 1
    }
}

pub struct Extension {
    pub tag: Tag,
    /// What a user would call it.
    pub feature: &'static str,
    pub value: Vec<u8>,
}

/// A peer of version 1 was to be asked for something that it would ignore.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("its eoj is too old for {feature}; upgrade it")]
pub struct PeerTooOld {
    pub feature: &'static str,
}

pub trait Extensible: Serialize + DeserializeOwned {
    /// In rising order of their tags. A field that has its default needs none.
    fn extensions(&self) -> Vec<Extension> {
        Vec::new()
    }

    /// Returns whether it knows the tag.
    fn read_extension(&mut self, _tag: Tag, _value: &[u8]) -> Result<bool, Invalid> {
        Ok(false)
    }

    fn to_latest(&self) -> Vec<u8> {
        let mut bytes = encode(self);
        for Extension { tag, value, .. } in self.extensions() {
            bytes.extend(encode(&(tag, value.len() as u64)));
            bytes.extend(value);
        }
        bytes
    }

    fn to_version(&self, version: Version) -> Result<Vec<u8>, PeerTooOld> {
        if version > Version::V1 {
            return Ok(self.to_latest());
        }
        match self.extensions().into_iter().find(|extension| extension.tag.is_required()) {
            Some(Extension { feature, .. }) => Err(PeerTooOld { feature }),
            None => Ok(encode(self)),
        }
    }

    fn from_version(bytes: &[u8], version: Version) -> Result<Self, Invalid> {
        let (mut whole, mut tail) = decode_start::<Self>(bytes)?;
        let mut last = None;
        while version > Version::V1 && !tail.is_empty() {
            let ((tag, length), rest) = decode_start::<(Tag, usize)>(tail)?;
            let (value, rest) =
                rest.split_at_checked(length).ok_or_else(|| Invalid::new("an extension runs past the end"))?;
            if last >= Some(tag) {
                return Err(Invalid::new("its extensions are out of order"));
            }
            if !whole.read_extension(tag, value)? && tag.is_required() {
                return Err(Invalid(format!("it needs extension {}, which this eoj lacks; upgrade eoj", tag.0)));
            }
            last = Some(tag);
            tail = rest;
        }
        Ok(whole)
    }
}

/// The value of an extension that holds a flag for each item of a list, from the lowest bit of the first byte.
pub fn pack_flags(flags: impl ExactSizeIterator<Item = bool>) -> Vec<u8> {
    let mut bits = vec![0; flags.len().div_ceil(8)];
    for (index, flag) in flags.enumerate() {
        bits[index / 8] |= u8::from(flag) << (index % 8);
    }
    bits
}

pub fn unpack_flags(bits: &[u8], count: usize) -> Result<impl Iterator<Item = bool>, Invalid> {
    if bits.len() != count.div_ceil(8) {
        return Err(Invalid::new("an extension does not have a bit for each entry"));
    }
    Ok((0..count).map(|index| bits[index / 8] & (1 << (index % 8)) != 0))
}

/// The body of a message that has no fields.
impl Extensible for () {}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Old(u8);

    impl Extensible for Old {}

    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    struct New {
        body: u8,
        #[serde(skip)]
        hint: bool,
        #[serde(skip)]
        command: bool,
    }

    impl Extensible for New {
        fn extensions(&self) -> Vec<Extension> {
            let all = [(self.hint, Tag(2), "hints"), (self.command, Tag(3), "commands")];
            let set = all.into_iter().filter(|(is_set, ..)| *is_set);
            set.map(|(_, tag, feature)| Extension { tag, feature, value: vec![9] }).collect()
        }

        fn read_extension(&mut self, tag: Tag, _: &[u8]) -> Result<bool, Invalid> {
            match tag {
                Tag(2) => self.hint = true,
                Tag(3) => self.command = true,
                _ => return Ok(false),
            }
            Ok(true)
        }
    }

    const HINT: New = New { body: 7, hint: true, command: false };
    const BOTH: New = New { body: 7, hint: true, command: true };

    #[test]
    fn a_new_reader_takes_old_values_and_new_ones() {
        assert_eq!(New::from_version(&Old(7).to_latest(), Version::V2), Ok(New { body: 7, ..New::default() }));
        assert_eq!(BOTH.to_latest(), [7, 2, 1, 9, 3, 1, 9]);
        assert_eq!(New::from_version(&BOTH.to_latest(), Version::V2), Ok(BOTH));
    }

    #[test]
    fn an_old_reader_skips_only_what_need_not_be_obeyed() {
        assert_eq!(Old::from_version(&HINT.to_latest(), Version::V2), Ok(Old(7)));
        assert!(Old::from_version(&BOTH.to_latest(), Version::V2).unwrap_err().0.contains("upgrade eoj"));
    }

    #[test]
    fn version_1_is_sent_nothing_that_it_would_ignore() {
        assert_eq!(HINT.to_version(Version::V1), Ok(vec![7]));
        assert_eq!(BOTH.to_version(Version::V1), Err(PeerTooOld { feature: "commands" }));
        assert_eq!(Old::from_version(&[7, 3, 200], Version::V1), Ok(Old(7)));
    }

    #[test]
    fn a_broken_tail_is_refused() {
        for bytes in [&[7, 2][..], &[7, 2, 5, 0], &[7, 4, 0, 2, 0], &[7, 2, 0, 2, 0], &[7, 2, 0xfd, 0xff]] {
            assert!(New::from_version(bytes, Version::V2).is_err(), "{bytes:?}");
        }
    }
}
