//! Connections: who may have one, and how their jobs and batches reach the rest of the receiver.

mod batches;
mod connections;
mod controls;
mod greeting;
mod strangers;
mod turns;

pub use batches::BatchStreams;
pub use connections::Server;
pub use controls::ControlStreams;
pub use greeting::Greeter;
pub use turns::Turns;
