//! Runs the sender's state machine against the receiver's, in memory and in virtual time.

mod tests;
mod world;
