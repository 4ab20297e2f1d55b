//! All that eoj prints. Results go to standard output, and everything else to standard error.

pub mod chunks;
mod json;
mod printer;
pub mod proof;
mod receiver;
pub mod records;
mod sender;
pub mod speed_test;
pub mod status;
mod summary;
mod terminal;
mod text;
mod watch;

pub use json::with_path;
pub use printer::Output;
pub use receiver::ReceiverView;
pub use sender::SenderView;
pub(crate) use text::{bar_style, size};
pub use text::{count, time};
pub use watch::WatchView;
