//! The one place that knows bincode.

use std::fmt;
use std::marker::PhantomData;

use bincode::config;
use serde::de::{DeserializeOwned, Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::invalid::Invalid;

/// A string is allocated at the length that it claims, so claims need a ceiling. Bincode counts
/// each integer at its full width, which is why this is well above the largest frame.
const CLAIM_LIMIT: usize = 48 << 20;
/// Enough for a message about one file, which would otherwise grow in several steps.
const USUAL_LENGTH: usize = 256;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_LENGTH);
    bincode::serde::encode_into_std_write(value, &mut bytes, config::standard()).expect("plain data always encodes");
    bytes
}

/// Bytes after the value are ignored.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Invalid> {
    decode_start(bytes).map(|(value, _)| value)
}

/// Gives the bytes after the value too.
pub(crate) fn decode_start<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), Invalid> {
    use bincode::error::DecodeError::{LimitExceeded, OtherString, UnexpectedEnd};
    match bincode::serde::decode_from_slice(bytes, config::standard().with_limit::<CLAIM_LIMIT>()) {
        Ok((value, length)) => Ok((value, &bytes[length..])),
        Err(OtherString(why)) => Err(Invalid(why)),
        Err(UnexpectedEnd { .. } | LimitExceeded) => Err(Invalid::new("it is shorter than its lengths claim")),
        Err(other) => Err(Invalid(other.to_string())),
    }
}

/// Decodes a list of at most `most` items, and stops once their weights come to more than `most_weight`.
pub(crate) fn decode_weighed<T: DeserializeOwned>(
    bytes: &[u8],
    most: usize,
    most_weight: usize,
    weigh: impl Fn(&T) -> usize,
) -> Result<Vec<T>, Invalid> {
    let ((count, mut rest), mut items, mut weight) = (decode_start::<usize>(bytes)?, Vec::new(), 0);
    for _ in 0..count {
        let item;
        (item, rest) = decode_start(rest)?;
        weight += weigh(&item);
        if count > most || weight > most_weight {
            return Err(Invalid::new("a list is over its limit"));
        }
        items.push(item);
    }
    Ok(items)
}

/// Decodes a list of no more than `MAX` items. An item can take far more memory than its bytes on
/// the wire, so a cap on the frame alone is not enough.
pub fn at_most<'de, D: Deserializer<'de>, T: Deserialize<'de>, const MAX: usize>(from: D) -> Result<Vec<T>, D::Error> {
    struct List<T, const MAX: usize>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for List<T, MAX> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "a list of at most {MAX} items")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
            let claimed = items.size_hint().unwrap_or(usize::MAX);
            if claimed > MAX {
                return Err(Error::custom(format!("a list of {claimed} items is over the limit of {MAX}")));
            }
            let mut list = Vec::with_capacity(claimed);
            while let Some(item) = items.next_element()? {
                list.push(item);
            }
            Ok(list)
        }
    }

    from.deserialize_seq(List::<T, MAX>(PhantomData))
}
