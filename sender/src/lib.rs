//! The sending side of eoj: it moves files to a partner, and waits for signed receipts.
//!
//! Pair the hosts with the `eoj` command first. The library reports [`Event`]s and never prints.
//!
//! ```no_run
//! use eoj_sender::{Config, Event, Request, Sender};
//!
//! # async fn example() -> Result<(), eoj_sender::Error> {
//! let sender = Sender::new(Config::new("/var/lib/eoj"), |event| {
//!     if let Event::Failed { source, reason, .. } = event {
//!         eprintln!("{}: {reason}", source.display());
//!     }
//! })
//! .await?;
//! let summary = sender.send(Request::new(["backup.tar"], "hq"), std::future::pending()).await?;
//! println!("{} bytes have a receipt", summary.bytes);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod agent;
mod bottleneck;
mod budget;
mod config;
mod destination;
mod dispatcher;
mod error;
mod event;
mod export;
mod job;
mod job_event;
mod notes;
mod report;
mod send;
mod session;
mod source;
mod speed_test;
mod sync;
mod tally;
mod watch;

pub use agent::Sender;
pub use bottleneck::Bottleneck;
#[doc(hidden)]
pub use config::Mode;
pub use config::{Compress, Config, Congestion, OnConflict, Request, Stream};
#[doc(hidden)]
pub use destination::FarHost;
pub use eoj_agent::steps::notice::NoticeFormat;
pub use eoj_agent::{Delivery, DeliveryKind, Receipt};
pub use eoj_protocol::types::Transport;
pub use error::{Error, ErrorKind};
pub use event::{Event, Summary};
#[doc(hidden)]
pub use export::Exporter;
#[doc(hidden)]
pub use source::{unclaim_mailbox, without_claim};
#[doc(hidden)]
pub use speed_test::SpeedTest;
#[doc(hidden)]
pub use tally::Tally;
pub use watch::{After, Order, Reloader, WatchedFolder, Watcher};
#[doc(hidden)]
pub use watch::{Moved, OtherRoute, UnwatchedQueue, unclaim};
