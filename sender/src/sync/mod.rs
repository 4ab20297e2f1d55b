//! What makes a send a sync: it asks the receiver first, and has only the differences sent or deleted.

mod changes;
mod comparer;
mod hard_links;
mod lookup;
mod mounts;
mod rounds;
mod surplus;
mod survey;

pub use changes::Asker;
pub use comparer::Comparer;
pub use rounds::{Courier, Items, Rounds};
