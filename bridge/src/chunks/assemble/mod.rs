//! Waits for lists, and finishes each job whose chunks are all there.
//!
//! 1. Survey the list and its chunks.
//! 2. Join them in the staging folder, and flush that.
//! 3. Commit an intent. From here on a crash is rolled forward, and nothing is joined twice.
//! 4. Publish the file, or rename the chunks, and commit that.
//! 5. Put away the chunks and last the list, and forget the intent.

mod assembler;
mod inspect;
mod intent;
mod job;
mod settings;
mod staging;

pub use assembler::Assembler;
pub use settings::{Conflict, Done, Event, Goal, Incomplete, Scan, Settings};
