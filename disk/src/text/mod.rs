//! Files that people and other programs write: plain text, lists of names, and XML.

pub mod xml;

use std::borrow::Cow;
use std::path::Path;

use eoj_protocol::types::Invalid;

use crate::source::read_whole;
use crate::{Context, Error};

/// UTF-8, or UTF-16 with a byte order mark. Any other encoding would be a guess.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Invalid> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text),
        _ => Err(Invalid::new("it is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8")),
    }
}

/// For a file that an operator named.
pub fn read(path: &Path, action: &'static str, most_mib: u64) -> Result<String, Error> {
    let bytes = std::fs::File::open(path).and_then(|file| read_whole(file, most_mib)).context(action, || path)?;
    decode(&bytes).map(Cow::into_owned).map_err(|why| Error::Unusable { path: path.into(), why: why.0 })
}

/// Spaces may be part of a secret, so only line ends and blank lines are dropped. `wanted` says what it should hold.
pub fn secret_lines<const N: usize>(path: &Path, wanted: &str) -> Result<[String; N], Error> {
    let text = read(path, "read the secret in", 1)?;
    let lines: Vec<String> = text.split(['\r', '\n']).filter(|line| !line.trim().is_empty()).map(Into::into).collect();
    lines.try_into().map_err(|_| Error::Unusable { path: path.into(), why: format!("it must have {wanted}") })
}

/// One name a line.
pub fn name_list(bytes: &[u8]) -> Result<Vec<String>, Invalid> {
    Ok(lines(&decode(bytes)?).map(|(_, name)| name.into()).collect())
}

/// Each with its number. Blank lines, space around a line and the end mark that DOS tools add are ignored.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r'));
    let trimmed =
        lines.map(|line| line.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{1a}' | '\u{feff}')));
    (1..).zip(trimmed).filter(|(_, line)| !line.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let windows = "a b.pdf\r\n\r\né.xml \r\n";
        for saved in [
            "a b.pdf\né.xml".into(),
            "\u{feff}a b.pdf\ré.xml\r\u{1a}".into(),
            windows.into(),
            utf16(windows, u16::to_le_bytes),
            utf16(windows, u16::to_be_bytes),
        ] {
            assert_eq!(name_list(&saved).unwrap(), ["a b.pdf", "é.xml"]);
        }
    }

    #[test]
    fn other_encodings_are_refused() {
        assert!(decode(b"caf\xe9").is_err() && decode(b"a\0b\0").is_err());
    }
}
