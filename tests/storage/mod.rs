//! Each end on a simulated disk that fails each call in turn, and loses power.

mod checkpoints;
mod chunk_files;
mod files;
mod intents;
mod mailbox;
mod mirror;
mod rig;
mod samples;
mod shared_look;
mod sources;
mod steps;
mod volumes;
