//! Secrets, which are read afresh for each connection, from a file or the environment.

use eoj_disk::text::secret_lines;
use eoj_protocol::types::Printable;

use super::{Protocol, Remote};
use crate::Error;

/// It has no `Debug`, so that it cannot end up in a log.
#[derive(Default, Clone)]
pub struct Login {
    /// For S3, the key's id. Empty if there is no login.
    pub user: String,
    pub password: String,
    pub session_token: Option<String>,
}

pub fn read(remote: &Remote) -> Result<Login, Error> {
    let (file, name) = (remote.access.password_file.as_deref(), remote.access.password_variable);
    let with = |password| Login { user: remote.user.clone(), password, session_token: None };
    match (remote.protocol, file) {
        (Protocol::S3, Some(file)) => {
            let [user, password] =
                secret_lines(file, "two lines: the access key's id, and its secret").map_err(Error::config)?;
            Ok(Login { user: user.trim().into(), password: password.trim().into(), session_token: None })
        }
        (Protocol::S3, None) => match variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY")) {
            Some((user, password)) => Ok(Login { user, password, session_token: variable("AWS_SESSION_TOKEN") }),
            None => Err(Error::config(format!(
                "{remote} needs a key: name a password file, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            ))),
        },
        (_, Some(_)) if remote.user.is_empty() => {
            Err(Error::config(format!("{remote} has a password file but no user; write USER@ before the host")))
        }
        (_, Some(file)) => {
            secret_lines(file, "one line: the password").map_err(Error::config).map(|[password]| with(password))
        }
        (_, None) if matches!(&*remote.user, "" | "anonymous") => Ok(with(String::new())),
        (_, None) => variable(name)
            .map(with)
            .ok_or_else(|| Error::config(format!("{remote} needs a password: name a password file, or set {name}"))),
    }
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

fn variable(name: &str) -> Option<String> {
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
