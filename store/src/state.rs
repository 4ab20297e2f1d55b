use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use eoj_protocol::types::{Hash, KeyPair};

use crate::fs::{Disk, RealDisk};
use crate::ledger::Ledger;
use crate::live::Board;
use crate::{Context, Error};

const LEDGER: &str = "ledger.db";

/// A host's state folder: its key and its ledger. Several processes may have it open at once.
pub struct State {
    pub folder: PathBuf,
    pub key: KeyPair,
    pub ledger: Ledger,
    /// What this process is doing.
    pub board: Board,
}

impl State {
    /// Makes the folder, the key and the ledger on first use.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let folder = std::path::absolute(folder).doing("use the state folder", || folder)?;
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .doing("create the state folder", || &folder)?;
        // Two first commands at once must not make two keys.
        let guard = File::open(&folder).doing("open the state folder", || &folder)?;
        guard.lock().doing("lock the state folder", || &folder)?;

        let (key_path, ledger_path) = (folder.join("key"), folder.join(LEDGER));
        let is_new = !ledger_path.exists();
        let key = match fs::read(&key_path) {
            Err(error) if error.kind() == ErrorKind::NotFound && is_new => {
                create_key(&folder, &key_path).doing("write", || &key_path)?
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let why = "the key is missing; restore it, or remove the whole state folder and pair again".into();
                return Err(Error::Unusable { path: key_path, why });
            }
            read => KeyPair::from_secret_word(&String::from_utf8_lossy(&read.doing("read", || &key_path)?)).map_err(
                |_| Error::Unusable {
                    path: key_path.clone(),
                    why: "the key is damaged; restore it from a backup".into(),
                },
            )?,
        };
        if is_new {
            // An earlier command may have made these and died, so it does not matter whether this one did.
            RealDisk.resolve(&key_path).and_then(|key| RealDisk.flush_way_to(&key)).doing("flush", || &folder)?;
        }
        let ledger = Ledger::open(&ledger_path)?;
        if is_new {
            guard.sync_all().doing("flush", || &folder)?;
        }
        Ok(Self { board: Board::new(&folder), folder, key, ledger })
    }

    pub fn is_in(folder: &Path) -> bool {
        folder.join(LEDGER).exists()
    }

    /// `None` if someone else holds the lock of that name. A lock ends with its process.
    pub fn try_lock(&self, name: Hash) -> Result<Option<Lock>, Error> {
        let path = self.folder.join(format!("{name}.lock"));
        loop {
            let file =
                File::options().write(true).create(true).truncate(false).open(&path).doing("create", || &path)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error).doing("lock", || &path),
            }
            // The last holder may have removed the file between our opening and locking it.
            if file.metadata().doing("examine", || &path)?.nlink() > 0 {
                _ = file.write_all_at(format!("{}\n", std::process::id()).as_bytes(), 0);
                return Ok(Some(Lock { path, _file: file }));
            }
        }
    }
}

pub struct Lock {
    path: PathBuf,
    _file: File,
}

impl Drop for Lock {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

fn create_key(folder: &Path, path: &Path) -> std::io::Result<KeyPair> {
    let key = KeyPair::generate();
    // A temporary file is private to its owner from the start.
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", key.secret_word())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_commands_at_once_agree_on_one_private_key() {
        let temp = tempfile::tempdir().unwrap();
        let folder = temp.path().join("a/state");
        let keys: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..8).map(|_| scope.spawn(|| State::open(&folder).unwrap().key.public())).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        assert!(keys.iter().all(|key| *key == keys[0]));
        for name in ["", "key", "ledger.db"] {
            assert_eq!(fs::metadata(folder.join(name)).unwrap().mode() & 0o077, 0, "{name}");
        }
    }

    #[test]
    fn a_lost_or_damaged_key_is_never_replaced() {
        let temp = tempfile::tempdir().unwrap();
        State::open(temp.path()).unwrap();
        fs::write(temp.path().join("key"), "eojsecret1oops").unwrap();
        assert!(State::open(temp.path()).err().unwrap().to_string().contains("damaged"));
        fs::remove_file(temp.path().join("key")).unwrap();
        assert!(State::open(temp.path()).err().unwrap().to_string().contains("missing"));
    }

    #[test]
    fn a_lock_has_one_holder() {
        let temp = tempfile::tempdir().unwrap();
        let state = State::open(temp.path()).unwrap();
        let held = state.try_lock(Hash::of(b"a")).unwrap().unwrap();
        assert!(state.try_lock(Hash::of(b"a")).unwrap().is_none());
        assert!(state.try_lock(Hash::of(b"b")).unwrap().is_some());
        drop(held);
        assert!(state.try_lock(Hash::of(b"a")).unwrap().is_some());
    }
}
