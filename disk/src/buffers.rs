use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use eoj_protocol::limits::MAX_BATCH;
use parking_lot::Mutex;

use crate::PageAligned;

/// Buffers that each hold one batch. They are reused because fresh pages cost as much as hashing them.
///
/// The pool has no limit of its own: whoever takes a buffer has been granted the memory already.
#[derive(Clone, Default)]
pub struct Buffers(Arc<Mutex<Vec<PageAligned>>>);

impl Buffers {
    /// Its content is whatever the last user left.
    pub fn take(&self) -> Buffer {
        let reused = self.0.lock().pop();
        Buffer { bytes: reused.unwrap_or_else(|| PageAligned::zeroed(MAX_BATCH)), pool: self.clone() }
    }

    /// Gives unused buffers back to the system.
    pub fn release_idle(&self) {
        self.0.lock().clear();
    }
}

pub struct Buffer {
    bytes: PageAligned,
    pool: Buffers,
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.pool.0.lock().push(std::mem::take(&mut self.bytes));
    }
}
