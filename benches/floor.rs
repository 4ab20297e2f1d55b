//! The least CPU time that either end must spend on a GiB: one read or write, one hash and one pass of the cipher.
//!
//! `cargo bench --bench floor` prints seconds for each GiB, on one core, with the file in memory.

use std::error::Error;
use std::hint::black_box;
use std::io::{Read, Seek, Write};
use std::time::Instant;

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use eoj_disk::PageAligned;
use eoj_protocol::limits::MAX_BATCH_DATA;

const RECORD: usize = 16 << 10;

fn main() -> Result<(), Box<dyn Error>> {
    let mut file = tempfile::tempfile_in("/dev/shm")?;
    let key = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &[1; 16])?);
    // The first touch of a virtual machine's memory is slow.
    for_a_gib(|batch| Ok(file.write_all(batch)?))?;
    file.set_len(0)?;
    file.rewind()?;
    let write = for_a_gib(|batch| Ok(file.write_all(batch)?))?;
    file.rewind()?;
    let read = for_a_gib(|batch| Ok(file.read_exact(batch)?))?;
    let hash = for_a_gib(|batch| {
        black_box(blake3::hash(batch));
        Ok(())
    })?;
    let cipher = for_a_gib(|batch| {
        for record in batch.chunks_mut(RECORD) {
            _ = black_box(key.seal_in_place_separate_tag(
                Nonce::assume_unique_for_key([0; 12]),
                Aad::empty(),
                record,
            )?);
        }
        Ok(())
    })?;
    println!("read {read:.2}, write {write:.2}, hash {hash:.2}, cipher {cipher:.2}");
    println!("sender {:.2}, receiver {:.2}", read + hash + cipher, write + hash + cipher);
    Ok(())
}

fn for_a_gib(mut work: impl FnMut(&mut [u8]) -> Result<(), Box<dyn Error>>) -> Result<f64, Box<dyn Error>> {
    let (mut batch, began) = (PageAligned::zeroed(MAX_BATCH_DATA), Instant::now());
    for _ in 0..(1 << 30) / MAX_BATCH_DATA {
        work(&mut batch)?;
    }
    Ok(began.elapsed().as_secs_f64())
}
