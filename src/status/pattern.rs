use std::path::Path;

use eoj_protocol::types::Invalid;
use globset::{GlobBuilder, GlobMatcher};

/// What a person types to find a file: any part of its path, or a glob for the end of it. Case does not matter.
#[derive(Debug, Clone)]
pub struct Pattern {
    part: String,
    glob: Option<GlobMatcher>,
}

impl std::str::FromStr for Pattern {
    type Err = Invalid;

    /// A name may have a bracket in it, so text that is no glob is only a part.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let whole = if text.starts_with('/') { text.into() } else { format!("**/{text}") };
        let glob = text
            .contains(['*', '?', '[', '{'])
            .then(|| GlobBuilder::new(&whole).case_insensitive(true).literal_separator(true).build());
        if text.len() > 1000 {
            return Err(Invalid::new("that is too long to search for"));
        }
        Ok(Self { part: text.to_lowercase(), glob: glob.and_then(Result::ok).map(|glob| glob.compile_matcher()) })
    }
}

impl Pattern {
    pub fn matches(&self, path: &Path) -> bool {
        self.is_in(&path.to_string_lossy()) || self.glob.as_ref().is_some_and(|glob| glob.is_match(path))
    }

    pub fn is_in(&self, text: &str) -> bool {
        text.to_lowercase().contains(&self.part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_or_a_glob_finds_a_path() {
        let finds = |pattern: &str| pattern.parse::<Pattern>().unwrap().matches("/in/Öl [1]/Scan.PDF".as_ref());
        assert!(["scan", "öl [1", "[1]/s", "*.pdf", "/in/*/s*"].into_iter().all(finds));
        assert!(!["*.xml", "/*.pdf", "out"].into_iter().any(finds));
    }
}
