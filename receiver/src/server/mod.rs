//! Connections: who may have one, and how their jobs and batches reach the rest of the receiver.

mod answerer;
mod batches;
mod connections;
mod controls;
mod lines;
mod turns;

pub use answerer::{Answerer, Answerers};
pub use batches::BatchStreams;
pub use connections::Server;
pub use controls::ControlStreams;
pub use lines::Lines;
