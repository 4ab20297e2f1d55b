use std::sync::Arc;

use super::{Invalid, KeyPair, PublicKey};

/// The keys that a host has had. As text, it is the file `key`.
///
/// The first line is the current key, and is all that version 1 had. Each further line is `replaced` or `retired`, a
/// space and a key, from the newest to the oldest.
#[derive(Clone)]
pub struct Keyring {
    current: Arc<KeyPair>,
    /// They go on serving the partners that have not taken up the current one.
    replaced: Vec<Arc<KeyPair>>,
    /// They prove nothing any more, and sign only the receipts of jobs that were addressed to them.
    retired: Vec<Arc<KeyPair>>,
}

impl Keyring {
    /// Of either kind. Past this, the oldest replaced key is retired, and the oldest retired one is forgotten.
    pub const MOST_EARLIER: usize = 16;
    /// Generous, for its text.
    pub const MOST_BYTES: u64 = 8 << 10;

    pub fn new(key: KeyPair) -> Self {
        Self { current: key.into(), replaced: Vec::new(), retired: Vec::new() }
    }

    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        let mut keyring = Self::new(KeyPair::from_secret_word(lines.next().unwrap_or_default())?);
        for line in lines {
            let (list, word) = match line.split_once(' ') {
                Some(("replaced", word)) => (&mut keyring.replaced, word),
                Some(("retired", word)) => (&mut keyring.retired, word),
                _ => return Err(Invalid::new("a line is no earlier key")),
            };
            if list.len() == Self::MOST_EARLIER {
                return Err(Invalid::new("it has too many earlier keys"));
            }
            list.push(KeyPair::from_secret_word(word)?.into());
        }
        Ok(keyring)
    }

    pub fn to_text(&self) -> String {
        let mut text = format!("{}\n", self.current.secret_word());
        for (kind, keys) in [("replaced", &self.replaced), ("retired", &self.retired)] {
            for key in keys {
                text += &format!("{kind} {}\n", key.secret_word());
            }
        }
        text
    }

    /// With `is_leaked`, no earlier key serves any more.
    pub fn with_new_key(&self, key: KeyPair, is_leaked: bool) -> Self {
        let mut replaced: Vec<_> = self.serving().cloned().collect();
        let still_serving = if is_leaked { 0 } else { replaced.len().min(Self::MOST_EARLIER) };
        let mut retired = replaced.split_off(still_serving);
        retired.extend_from_slice(&self.retired);
        retired.truncate(Self::MOST_EARLIER);
        Self { current: key.into(), replaced, retired }
    }

    pub fn current(&self) -> &Arc<KeyPair> {
        &self.current
    }

    pub fn replaced(&self) -> &[Arc<KeyPair>] {
        &self.replaced
    }

    /// Those that the host may prove itself with, from the newest.
    pub fn serving(&self) -> impl Iterator<Item = &Arc<KeyPair>> {
        [&self.current].into_iter().chain(&self.replaced)
    }

    /// A peer of version 1 can neither take up a new key nor say which it knows, so it always gets the oldest.
    pub fn for_version_1(&self) -> &Arc<KeyPair> {
        self.replaced.last().unwrap_or(&self.current)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<KeyPair>> {
        self.serving().chain(&self.retired)
    }

    /// The one to sign with, for a statement that names `public`.
    pub fn find(&self, public: PublicKey) -> Result<&KeyPair, Invalid> {
        let found = self.all().find(|key| key.public() == public);
        found.map(Arc::as_ref).ok_or_else(|| Invalid(format!("this host no longer has the key {public}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: u8) -> KeyPair {
        KeyPair::from_seed([number; 32])
    }

    fn serving(keyring: &Keyring) -> Vec<PublicKey> {
        keyring.serving().map(|key| key.public()).collect()
    }

    #[test]
    fn a_leak_retires_every_earlier_key_and_they_can_still_sign() {
        let keyring = Keyring::new(key(0)).with_new_key(key(1), false);
        assert_eq!(serving(&keyring), [key(1).public(), key(0).public()]);
        assert_eq!(keyring.for_version_1().public(), key(0).public());

        let keyring = Keyring::parse(&keyring.with_new_key(key(2), true).to_text().replace('\n', "\r\n")).unwrap();
        assert_eq!(serving(&keyring), [key(2).public()]);
        assert!(keyring.find(key(0).public()).is_ok() && keyring.find(key(3).public()).is_err());
    }

    #[test]
    fn its_text_stays_within_bounds_however_many_keys_it_has_had() {
        let keyring = (1..100).fold(Keyring::new(key(0)), |keyring, number| keyring.with_new_key(key(number), false));
        let text = keyring.to_text();
        assert!((text.len() as u64) < Keyring::MOST_BYTES);
        assert_eq!(serving(&Keyring::parse(&text).unwrap()).len(), 1 + Keyring::MOST_EARLIER);
    }
}
