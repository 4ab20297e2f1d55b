use std::collections::VecDeque;
use std::sync::Arc;

use eoj_disk::{Error, File};
use parking_lot::Mutex;

/// A job's open partials, by entry. None is closed unflushed, since a volume may report a failed write only to the
/// handle that made it.
#[derive(Default)]
pub struct OpenFiles(Mutex<VecDeque<(usize, Arc<dyn File>)>>);

impl OpenFiles {
    /// It holds more only while they are all being written.
    pub const CAPACITY: usize = 8;

    /// If it must make room, it first calls `sync` on the one that was used longest ago.
    pub fn get(
        &self,
        entry: usize,
        open: impl FnOnce() -> Result<Arc<dyn File>, Error>,
        sync: impl Fn(usize, &dyn File) -> Result<(), Error>,
    ) -> Result<Arc<dyn File>, Error> {
        let mut files = self.0.lock();
        let known = files.iter().position(|(open, _)| *open == entry).and_then(|index| files.remove(index));
        if known.is_none() && files.len() >= Self::CAPACITY {
            // Only this lock gives out copies, so one that has none now cannot be written after its flush.
            let idle = files.iter().position(|(_, file)| Arc::strong_count(file) == 1);
            if let Some((evicted, file)) = idle.and_then(|index| files.remove(index)) {
                sync(evicted, &*file)?;
            }
        }
        let file = match known {
            Some((_, file)) => file,
            None => open()?,
        };
        files.push_back((entry, file.clone()));
        Ok(file)
    }

    /// The caller must flush them.
    pub fn take_all(&self) -> Vec<(usize, Arc<dyn File>)> {
        self.0.lock().drain(..).collect()
    }

    /// For one that has been flushed, or is not wanted.
    pub fn close(&self, entry: usize) {
        self.0.lock().retain(|(open, _)| *open != entry);
    }
}
