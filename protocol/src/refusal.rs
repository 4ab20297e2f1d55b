use std::fmt;

use serde::{Deserialize, Serialize};

use crate::types::Printable;

/// Why a receiver will not take a job, or one entry of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub code: RefusalCode,
    /// Whether the same job may succeed later with nobody's help at the sender.
    pub retry: bool,
    text: String,
}

impl Refusal {
    /// Keeps a list of refusals within its frame.
    const MAX_TEXT: usize = 400;

    pub fn permanent(code: RefusalCode, text: impl fmt::Display) -> Self {
        let mut text = text.to_string();
        if text.len() > Self::MAX_TEXT {
            // The cause and the remedy come last, after a path that may be long.
            let keep = Self::MAX_TEXT / 2 - 2;
            text.replace_range(text.floor_char_boundary(keep)..text.ceil_char_boundary(text.len() - keep), "...");
        }
        Self { code, retry: false, text }
    }

    pub fn retryable(code: RefusalCode, text: impl fmt::Display) -> Self {
        Self { retry: true, ..Self::permanent(code, text) }
    }

    /// As it was given, with nothing escaped.
    pub fn text(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable::text(&self.text).fmt(f)
    }
}

/// An open set: a peer that meets a new code still has `retry` and the text to go by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusalCode(pub u16);

impl RefusalCode {
    /// The sender broke a rule of the protocol.
    pub const INVALID: Self = Self(1);
    /// The receiver's settings do not allow it.
    pub const POLICY: Self = Self(2);
    /// Something else has the name.
    pub const CONFLICT: Self = Self(3);
    pub const NO_SPACE: Self = Self(4);
    /// Any other failure of the receiver's disk or ledger.
    pub const STORAGE: Self = Self(5);
    /// Chunks stayed missing, however often they were asked for.
    pub const INCOMPLETE: Self = Self(6);
    /// The queue has moved past this job's place.
    pub const OUT_OF_ORDER: Self = Self(7);
    /// The target is the very file that the sender would remove.
    pub const SAME_FILE: Self = Self(8);
    /// The receiver has set the job aside, and kept what it holds.
    pub const INTERRUPTED: Self = Self(9);
    /// The job may have been published in part, and the receiver can no longer tell.
    pub const IN_DOUBT: Self = Self(10);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_both_ends() {
        let text =
            Refusal::permanent(RefusalCode::STORAGE, format!("cannot write {}: disk full", "é".repeat(900))).text;
        assert!(text.len() <= Refusal::MAX_TEXT && text.starts_with("cannot write") && text.ends_with(": disk full"));
    }
}
