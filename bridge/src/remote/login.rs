//! Secrets, which are read afresh for each connection, from a file or the environment.

use eoj_protocol::types::Printable;

/// It has no `Debug`, so that it cannot end up in a log.
#[derive(Default, Clone)]
pub struct Login {
    /// For S3, the key's id. Empty if there is no login.
    pub user: String,
    pub password: String,
    pub session_token: Option<String>,
}

impl Login {
    /// A server's words, made fit for a log.
    pub fn quote(&self, words: &str) -> String {
        const MOST_CHARACTERS: usize = 400;
        let secrets = [&self.password].into_iter().chain(&self.session_token).filter(|secret| !secret.is_empty());
        let words = secrets.fold(words.to_owned(), |words, secret| words.replace(secret, "***"));
        let line: String =
            words.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(MOST_CHARACTERS).collect();
        Printable::text(&line).to_string()
    }
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_repeats_a_secret_does_not_get_it_into_a_log() {
        let login = Login { password: "hunter  2".into(), session_token: Some("t0ken".into()), ..Login::default() };
        assert_eq!(login.quote("530 PASS hunter  2?\r\n t0ken\x1b"), r"530 PASS ***? ***\u{1b}");
    }
}
