use serde::{Deserialize, Serialize};

use super::{Invalid, Printable};
use crate::limits::MAX_METADATA;

/// A job's keys and values, in the order given. Keys are unique and not empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Pairs")]
pub struct Metadata(Vec<(String, String)>);

#[derive(Deserialize)]
struct Pairs(#[serde(deserialize_with = "crate::codec::at_most::<_, _, MAX_METADATA>")] Vec<(String, String)>);

impl Metadata {
    pub fn new(pairs: Vec<(String, String)>) -> Result<Self, Invalid> {
        let bytes: usize = pairs.iter().map(|(key, value)| key.len() + value.len()).sum();
        if bytes > MAX_METADATA {
            return Err(Invalid(format!("metadata of {bytes} bytes is over the limit of {MAX_METADATA}")));
        }
        let mut seen = std::collections::HashSet::new();
        match pairs.iter().map(|(key, _)| key).find(|key| key.is_empty() || !seen.insert(*key)) {
            None => Ok(Self(pairs)),
            Some(key) if key.is_empty() => Err(Invalid::new("a metadata key is empty")),
            Some(key) => Err(Invalid(format!("the metadata key '{}' is given twice", Printable::text(key)))),
        }
    }

    pub fn pairs(&self) -> &[(String, String)] {
        &self.0
    }
}

impl TryFrom<Pairs> for Metadata {
    type Error = Invalid;

    fn try_from(pairs: Pairs) -> Result<Self, Invalid> {
        Self::new(pairs.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_unique_and_the_limit_is_exact() {
        let of = |pairs: &[(&str, &str)]| Metadata::new(pairs.iter().map(|&(k, v)| (k.into(), v.into())).collect());
        assert!(of(&[("k", &"v".repeat(MAX_METADATA - 1))]).is_ok());
        assert!(of(&[("k", &"v".repeat(MAX_METADATA))]).is_err());
        assert!(of(&[("k", "1"), ("k", "2")]).is_err());
        assert!(of(&[("", "1")]).is_err());
    }
}
