//! How a value is kept in a column `record`: a byte for its format, and then MessagePack.
//!
//! A struct is an array of its fields, so a record grows at any depth by a last field with `#[serde(default)]`, or by
//! a new variant. Fields cannot be reordered or removed, nor variants renamed. No type of `eoj_protocol::wire` may be
//! in one, since those change for other reasons.

use eoj_protocol::types::Invalid;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Format 1 had no such byte, and is rewritten when its ledger is upgraded.
const FORMAT: u8 = 2;
/// Enough for a record about one file, which would otherwise grow in several steps.
const USUAL_LENGTH: usize = 512;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_LENGTH);
    bytes.push(FORMAT);
    rmp_serde::encode::write(&mut bytes, value).expect("plain data always encodes");
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Invalid> {
    match bytes.split_first() {
        Some((&FORMAT, value)) => rmp_serde::from_slice(value).map_err(|why| Invalid(format!("a bad record: {why}"))),
        Some((format, _)) => Err(Invalid(format!("a record has format {format}, and this eoj reads {FORMAT}"))),
        None => Err(Invalid::new("a record is empty")),
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Serialize, Deserialize)]
    struct Old {
        size: u64,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct New {
        size: u64,
        #[serde(default)]
        is_kept: bool,
    }

    #[test]
    fn the_items_of_a_list_can_grow() {
        let stored = encode(&(vec![Old { size: 1 }, Old { size: 2 }], "after"));
        let grown = vec![New { size: 1, is_kept: false }, New { size: 2, is_kept: false }];
        assert_eq!(decode(&stored), Ok((grown, "after".to_owned())));
    }

    #[test]
    fn what_a_later_version_wrote_is_never_read_in_part() {
        assert!(decode::<Old>(&encode(&New { size: 1, is_kept: true })).is_err());
        assert!(decode::<Old>(&[3, 0x91, 1]).unwrap_err().0.contains("format 3"));
    }
}
