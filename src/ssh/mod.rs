//! Both ends of a login by ssh. eoj runs the user's own `ssh`, so that its config, agent and prompts all work.

mod client;
mod link;
mod login;
mod messages;
mod server;

pub use client::{Ended, Ssh};
pub use link::SshLink;
pub use login::{ask_for_invite, skip_to};
pub use server::{Limits, serve};
