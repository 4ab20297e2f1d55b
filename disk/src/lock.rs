use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::{Access, File, Folder, if_present};

/// A lock that holds across hosts, on a file that is there only for that. It ends when this is dropped.
pub struct LockFile {
    folder: Arc<dyn Folder>,
    name: &'static [u8],
    _file: Arc<dyn File>,
}

impl LockFile {
    /// `None` if someone else has it.
    pub fn try_take(folder: Arc<dyn Folder>, name: &'static [u8]) -> io::Result<Option<Self>> {
        let file = match folder.open_file(name, Access::Create) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                if_present(folder.open_file(name, Access::Write))?
            }
            created => {
                // Another user must be able to take over from one that was killed.
                let shared = super::Attributes { mode: Some(0o666), ..Default::default() };
                let file = created?;
                super::if_supported(file.set_attributes(shared))?;
                Some(file)
            }
        };
        let Some(file) = file else { return Ok(None) };
        if !file.try_lock()? {
            return Ok(None);
        }
        // The last holder may have removed the file between our opening and locking it.
        let (ours, there) = (if_present(file.stat())?, if_present(folder.stat(name))?);
        let is_ours = ours.zip(there).is_some_and(|(ours, there)| ours.inode == there.inode);
        Ok(is_ours.then(|| Self { folder, name, _file: file }))
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        _ = self.folder.remove(self.name).and_then(|()| self.folder.sync());
    }
}
