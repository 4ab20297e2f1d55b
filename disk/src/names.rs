//! File names: their parts, and other names for one that is taken.

use eoj_protocol::types::Invalid;

/// Splits at the last dot, which belongs to neither part. A leading dot starts no extension.
pub fn stem_and_extension(name: &[u8]) -> (&[u8], &[u8]) {
    match name.iter().rposition(|&b| b == b'.') {
        Some(dot) if dot > 0 => (&name[..dot], &name[dot + 1..]),
        _ => (name, &[]),
    }
}

/// Takes `sig` or `.sig`, and gives `.sig`.
pub fn ending(text: &str) -> Result<String, Invalid> {
    let bare = text.trim().trim_start_matches("*.").trim_start_matches('.');
    if bare.is_empty() || bare.len() > 32 || bare.contains(['/', '\0', '*']) {
        return Err(Invalid(format!("{text:?} is not an extension, such as .sig")));
    }
    Ok(format!(".{bare}"))
}

/// The rest of `name`, if it has this ending in any case.
pub fn strip_ending<'a>(name: &'a [u8], ending: &str) -> Option<&'a [u8]> {
    let (rest, end) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
    (!rest.is_empty() && end.eq_ignore_ascii_case(ending.as_bytes())).then_some(rest)
}

/// The part of a name that a suffix goes after. Files of one folder that share it are a set.
pub fn before_suffix(name: &[u8]) -> &[u8] {
    const LONGEST_EXTENSION: usize = 32;
    match name.iter().rposition(|&b| b == b'.').filter(|&dot| dot > 0 && name.len() - dot <= LONGEST_EXTENSION) {
        Some(dot) => strip_ending(&name[..dot], ".tar").unwrap_or(&name[..dot]),
        None => name,
    }
}

/// `report.pdf` becomes `report-2.pdf`, and `site.tar.gz` becomes `site-2.tar.gz`. A long stem is cut to make room.
pub fn with_suffix(name: &[u8], number: u32, longest: usize) -> Vec<u8> {
    let split = before_suffix(name).len();
    let tail = [format!("-{number}").as_bytes(), &name[split..]].concat();
    let mut stem = split.min(longest - tail.len());
    // Never cut a UTF-8 character in two.
    while stem < split && stem > 1 && name[stem] & 0xC0 == 0x80 {
        stem -= 1;
    }
    [&name[..stem], &tail].concat()
}

/// Finds a free number from 2 up, in few tries even after thousands of files of one name.
/// It is the first free one, unless the taken numbers have gaps.
pub fn free_number<E>(mut is_free: impl FnMut(u32) -> Result<bool, E>) -> Result<Option<u32>, E> {
    let (mut taken, mut free) = (1, 2u32);
    while !is_free(free)? {
        let Some(next) = free.checked_mul(2) else { return Ok(None) };
        (taken, free) = (free, next);
    }
    while free - taken > 1 {
        let middle = taken.midpoint(free);
        if is_free(middle)? { free = middle } else { taken = middle }
    }
    Ok(Some(free))
}

/// Whether it is one that eoj gives to its own folders, and to files that it has claimed or is moving.
pub fn is_own_name(name: &[u8]) -> bool {
    name.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b".eoj-"))
}

#[cfg(test)]
mod tests {
    use eoj_protocol::limits::MAX_NAME;

    use super::*;

    #[test]
    fn the_suffix_goes_before_the_extension() {
        for (name, renamed) in [
            ("a.pdf", "a-2.pdf"),
            ("a", "a-2"),
            (".env", ".env-2"),
            ("v1.2.iso", "v1.2-2.iso"),
            ("a.tar.gz", "a-2.tar.gz"),
        ] {
            assert_eq!(with_suffix(name.as_bytes(), 2, MAX_NAME), renamed.as_bytes());
        }
    }

    #[test]
    fn a_long_name_stays_legal() {
        let renamed = String::from_utf8(with_suffix(("é".repeat(125) + "x.pdf").as_bytes(), 1000, MAX_NAME)).unwrap();
        assert!(renamed.len() <= MAX_NAME && renamed.ends_with("é-1000.pdf"));
    }

    #[test]
    fn finds_the_first_free_number() {
        for first in [2, 3, 4, 5, 1000, 1025] {
            assert_eq!(free_number(|number| Ok::<_, ()>(number >= first)), Ok(Some(first)));
        }
        assert_eq!(free_number(|_| Ok::<_, ()>(false)), Ok(None));
    }
}
