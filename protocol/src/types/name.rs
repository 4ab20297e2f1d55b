use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Invalid, Printable};

/// What this host calls a partner. It is also a folder name, and safe in a shell line as it stands.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PartnerName(String);

impl PartnerName {
    const MAX: usize = 64;

    /// The nearest legal name to the first label of a host name.
    pub fn from_host_name(host: &str) -> Self {
        let label = host.split('.').next().unwrap_or_default();
        let legal = label.chars().filter(|&c| is_legal(c)).skip_while(|c| !c.is_ascii_alphanumeric());
        legal.take(Self::MAX).collect::<String>().try_into().unwrap_or_else(|_| Self("host".into()))
    }

    /// For a host at the other end of a login by ssh. No partner can have such a name.
    pub fn of_login(user: Option<&str>, host: &str) -> Self {
        let legal = |text: &str| -> String { text.chars().map(|c| if is_legal(c) { c } else { '-' }).collect() };
        let user = legal(user.unwrap_or_default());
        let user = Some(user.trim_start_matches(['-', '_', '.'])).filter(|user| !user.is_empty()).unwrap_or("ssh");
        let mut name = format!("{user:.30}@{}", legal(host));
        name.truncate(Self::MAX);
        Self(name)
    }

    pub fn is_of_login(&self) -> bool {
        self.0.contains('@')
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_legal(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

impl TryFrom<String> for PartnerName {
    type Error = Invalid;

    fn try_from(name: String) -> Result<Self, Invalid> {
        if name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.splitn(2, '@').all(|part| part.chars().all(is_legal))
            && name.len() <= Self::MAX
        {
            return Ok(Self(name));
        }
        Err(Invalid(format!(
            "'{}' cannot name a partner: use up to {} ASCII letters, digits, '-', '_' and '.', and start with a letter or digit",
            Printable::text(&name),
            Self::MAX
        )))
    }
}

impl FromStr for PartnerName {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for PartnerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_one_plain_folder_name() {
        for good in ["hq", "Oslo-2", "db_1.example", &"a".repeat(64)] {
            assert!(good.parse::<PartnerName>().is_ok(), "{good}");
        }
        for bad in ["", ".", "..", ".eoj-staging", "-x", "a/b", "a:b", "a b", "å", &"a".repeat(65)] {
            assert!(bad.parse::<PartnerName>().is_err(), "{bad}");
        }
    }

    #[test]
    fn any_host_name_gives_a_name() {
        for (host, name) in [("oslo.example.com", "oslo"), ("(none)", "none"), ("--a b", "ab"), ("", "host")] {
            assert_eq!(PartnerName::from_host_name(host).as_str(), name);
        }
    }
}
