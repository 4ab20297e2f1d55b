use serde::{Deserialize, Serialize};

use crate::types::Invalid;

/// How the bytes of a slice travel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    Raw,
    Zstd,
    /// All zeros, which take no bytes.
    Zeros,
    /// A [`DeltaSlice`](crate::delta::DeltaSlice), for an entry whose signature the receiver has sent.
    Delta,
}

impl Encoding {
    /// The `size` bytes that `sent` stands for. Nothing inflates past that size. `Raw` needs no scratch.
    pub fn decode<'a>(self, sent: &'a [u8], size: usize, scratch: &'a mut [u8]) -> Result<&'a [u8], Invalid> {
        let wrong_size = || Invalid(format!("a slice that does not come to its {size} bytes"));
        if self == Self::Raw {
            return if sent.len() == size { Ok(sent) } else { Err(wrong_size()) };
        }
        let scratch = scratch.get_mut(..size).ok_or_else(wrong_size)?;
        match self {
            Self::Zeros if sent.is_empty() => {
                scratch.fill(0);
                Ok(scratch)
            }
            Self::Zstd if zstd::bulk::decompress_to_buffer(sent, scratch).is_ok_and(|got| got == size) => Ok(scratch),
            _ => Err(wrong_size()),
        }
    }
}
