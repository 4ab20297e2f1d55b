//! Batches that belong to no job, with which a link is measured.

use bytes::Bytes;
use eoj_protocol::limits::MAX_BATCH_DATA;
use eoj_protocol::types::Hash;
use eoj_protocol::wire::{AttemptId, BatchIndex, Encoding, Slice};
use eoj_transport::{Connection, Error};

/// It is encrypted, so nothing on the way can tell that it is all zeros.
pub struct DiscardBatch {
    index: BatchIndex,
    zeros: Bytes,
}

struct Payload<T> {
    zeros: Bytes,
    _permit: T,
}

impl DiscardBatch {
    pub const LENGTH: u64 = MAX_BATCH_DATA as u64;

    pub fn new() -> Self {
        let length = Self::LENGTH as u32;
        let slice = Slice { chunk: 0, index: 0, hash: Hash::default(), encoding: Encoding::Raw, length };
        let index = BatchIndex { attempt: AttemptId::DISCARD, stream_length: None, slices: vec![slice] };
        Self { index, zeros: vec![0; MAX_BATCH_DATA].into() }
    }

    /// `permit` is kept for as long as a job's buffer would be.
    pub async fn send(&self, connection: &Connection, permit: impl Send + 'static) -> Result<(), Error> {
        let data = Bytes::from_owner(Payload { zeros: self.zeros.clone(), _permit: permit });
        connection.open_batch().await?.send(self.index.to_header(connection.version())?, data, Box::new(())).await
    }
}

impl<T> AsRef<[u8]> for Payload<T> {
    fn as_ref(&self) -> &[u8] {
        &self.zeros
    }
}
