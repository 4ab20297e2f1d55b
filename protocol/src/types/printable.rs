use std::fmt::{self, Write};
use std::path::Path;

/// Shows bytes from a user or a peer on one line, with nothing that a terminal would act on.
#[derive(Clone, Copy)]
pub struct Printable<'a>(pub &'a [u8]);

impl<'a> Printable<'a> {
    pub fn path(path: &'a Path) -> Self {
        Self(path.as_os_str().as_encoded_bytes())
    }

    pub fn text(text: &'a str) -> Self {
        Self(text.as_bytes())
    }
}

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for run in self.0.utf8_chunks() {
            for c in run.valid().chars() {
                // Line separators, and the marks that reorder the text around them.
                let moves_text = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
                if c.is_control() || moves_text { write!(f, "{}", c.escape_default())? } else { f.write_char(c)? }
            }
            write!(f, "{}", run.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_only_what_would_disturb_a_log() {
        assert_eq!(Printable::text("é 'a' 日本").to_string(), "é 'a' 日本");
        assert_eq!(Printable(b"a\nb\x1b[2J\xff").to_string(), r"a\nb\u{1b}[2J\xff");
        assert_eq!(Printable::text("a\u{202e}b\u{9b}").to_string(), r"a\u{202e}b\u{9b}");
    }
}
