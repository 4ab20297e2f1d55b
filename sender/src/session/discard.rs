//! Batches that belong to no job, with which a link is measured.

use bytes::Bytes;
use eoj_protocol::limits::MAX_BATCH_DATA;
use eoj_protocol::types::Hash;
use eoj_protocol::wire::{AttemptId, BatchIndex, Encoding, Slice};
use eoj_transport::{Connection, Error};

use super::limiter::InFlightPermit;

/// It is encrypted, so nothing on the way can tell that it is all zeros.
pub struct DiscardBatch {
    index: BatchIndex,
    zeros: Bytes,
}

struct Payload {
    zeros: Bytes,
    _permit: InFlightPermit,
}

impl DiscardBatch {
    pub fn new() -> Self {
        let length = MAX_BATCH_DATA as u32;
        let slice = Slice { chunk: 0, index: 0, hash: Hash::default(), encoding: Encoding::Raw, length };
        let index = BatchIndex { attempt: AttemptId::DISCARD, stream_length: None, slices: vec![slice] };
        Self { index, zeros: vec![0; MAX_BATCH_DATA].into() }
    }

    pub async fn send(&self, connection: &Connection, mut permit: InFlightPermit) -> Result<(), Error> {
        permit.set_bytes(MAX_BATCH_DATA as u64);
        let data = Bytes::from_owner(Payload { zeros: self.zeros.clone(), _permit: permit });
        connection.open_batch().await?.send(self.index.to_header(connection.version())?, data, Box::new(())).await
    }
}

impl AsRef<[u8]> for Payload {
    fn as_ref(&self) -> &[u8] {
        &self.zeros
    }
}
