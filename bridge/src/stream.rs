//! Bytes on their way from one place to another, a piece at a time. An error says which end failed.

use std::ops::Range;

use eoj_disk::PageAligned;
use eoj_protocol::types::Hash;
use tokio_util::sync::CancellationToken;

use crate::Error;

pub const PIECE: usize = 256 << 10;

pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), Error>;
/// Gives all of its bytes to a sink.
pub type Source<'a> = &'a mut dyn FnMut(Sink) -> Result<(), Error>;

/// `read` fills a buffer from an offset.
pub fn copy_to(
    range: Range<u64>,
    mut read: impl FnMut(u64, &mut [u8]) -> Result<(), eoj_disk::Error>,
    sink: Sink,
) -> Result<(), Error> {
    let mut buffer = PageAligned::zeroed((range.end - range.start).min(PIECE as u64) as usize);
    range.clone().step_by(PIECE).try_for_each(|offset| {
        let piece = &mut buffer[..(range.end - offset).min(PIECE as u64) as usize];
        read(offset, piece)?;
        sink(piece)
    })
}

/// The hash of all that passed from `source` to `sink`.
pub fn hashed(source: Source, sink: Sink) -> Result<Hash, Error> {
    let mut hasher = blake3::Hasher::new();
    source(&mut |piece| {
        hasher.update(piece);
        sink(piece)
    })?;
    Ok(Hash(hasher.finalize().into()))
}

pub fn go_on(stop: &CancellationToken) -> Result<(), Error> {
    if stop.is_cancelled() { Err(Error::stopped()) } else { Ok(()) }
}
