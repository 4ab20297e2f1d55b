use std::path::PathBuf;
use std::sync::Arc;

use eoj_protocol::types::{KeyPair, Keyring};
use parking_lot::Mutex;

/// This host's keys. Each handshake reads their file again, so that a new key needs no restart.
pub struct HostKeys {
    file: Option<PathBuf>,
    /// With the text that it was parsed from.
    loaded: Mutex<(String, Arc<Keyring>)>,
}

impl HostKeys {
    pub fn in_file(file: PathBuf, keyring: Keyring) -> Arc<Self> {
        Arc::new(Self { file: Some(file), loaded: Mutex::new((keyring.to_text(), keyring.into())) })
    }

    /// For a login by ssh, which has told the far end of one key.
    pub fn only(key: &KeyPair) -> Arc<Self> {
        Arc::new(Self { file: None, loaded: Mutex::new((String::new(), Keyring::new(key.clone()).into())) })
    }

    /// As they were last read.
    pub fn get(&self) -> Arc<Keyring> {
        self.loaded.lock().1.clone()
    }

    /// A file that cannot be read just now changes nothing.
    pub fn reload(&self) -> Arc<Keyring> {
        let mut loaded = self.loaded.lock();
        if let Some(Ok(text)) = self.file.as_ref().map(std::fs::read_to_string)
            && text != loaded.0
            && let Ok(keyring) = Keyring::parse(&text)
        {
            *loaded = (text, keyring.into());
        }
        loaded.1.clone()
    }
}

impl std::fmt::Debug for HostKeys {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.get().current().public().fmt(f)
    }
}
