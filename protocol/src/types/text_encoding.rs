//! Bytes as one word that people can paste: a prefix, then base32 of the bytes and a checksum.

use data_encoding::BASE32_DNSSEC as BASE32;

use super::{Hash, Invalid};

const CHECKSUM: usize = 3;

pub fn encode(prefix: &str, bytes: &[u8]) -> String {
    format!("{prefix}{}", BASE32.encode(&[bytes, &checksum(prefix, bytes)].concat()))
}

pub fn decode(prefix: &str, what: &str, text: &str) -> Result<Vec<u8>, Invalid> {
    // Editors add a byte order mark, and terminals and mail break long lines.
    let text: String = text.trim_start_matches('\u{feff}').split_whitespace().collect();
    let body = text.strip_prefix(prefix).ok_or_else(|| Invalid(format!("not {what}, which starts with '{prefix}'")))?;
    let decoded = BASE32.decode(body.as_bytes()).unwrap_or_default();
    match decoded.split_last_chunk() {
        Some((bytes, sum)) if *sum == checksum(prefix, bytes) => Ok(bytes.to_vec()),
        _ => Err(Invalid(format!("this looks like {what}, but it is cut short or mistyped; copy it again"))),
    }
}

pub fn decode_array<const N: usize>(prefix: &str, what: &str, text: &str) -> Result<[u8; N], Invalid> {
    decode(prefix, what, text)?.try_into().map_err(|_| Invalid(format!("not {what}: it has the wrong length")))
}

fn checksum(prefix: &str, bytes: &[u8]) -> [u8; CHECKSUM] {
    let hash = Hash::of(&[prefix.as_bytes(), bytes].concat());
    std::array::from_fn(|i| hash.0[i])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn survives_line_breaks_but_not_typos() {
        let word = encode("x1", b"some bytes");
        let broken = format!("\u{feff} {}\r\n{}\n", &word[..9], &word[9..]);
        assert_eq!(decode("x1", "a word", &broken).unwrap(), b"some bytes");
        for end in 0..word.len() {
            assert!(decode("x1", "a word", &word[..end]).is_err());
            let swapped = if &word[end..=end] == "0" { "1" } else { "0" };
            assert!(decode("x1", "a word", &[&word[..end], swapped, &word[end + 1..]].concat()).is_err());
        }
    }
}
