//! Files through handles, for both ends. All of eoj that is particular to an operating system is in `platform/`.
//!
//! **Internal to eoj.** Any release may change this interface; embed `eoj-sender` or `eoj-receiver`.

mod aligned;
mod archive;
mod buffers;
mod busy;
mod capabilities;
mod error;
mod far_path;
mod file_list;
mod filter;
mod folding;
mod inheritance;
mod interface;
mod lock;
pub mod names;
pub mod path_bytes;
mod platform;
mod pool;
mod probe;
mod runtime;
pub mod simulated;
pub mod source;
pub mod system;
pub mod text;
pub mod uploads;
mod version;

pub use aligned::PageAligned;
pub use archive::{Accounts, ExactAttributes, SETUID_AND_SETGID, Subject, archived_mode};
pub use buffers::{Buffer, Buffers};
pub use capabilities::{Capabilities, Support};
pub use error::{Context, DatabaseFault, Error, explain};
pub use far_path::{FarPath, NamePattern, means_contents};
pub use file_list::FileList;
pub use filter::Filter;
pub use folding::Folding;
pub use inheritance::{Inheritance, SETGID};
pub use interface::{
    Access, Attributes, Disk, Existing, File, Folder, Kind, Links, Stat, Use, Users, VolumeId, VolumeInfo, if_present,
    if_supported, is_unsupported,
};
pub use lock::LockFile;
pub use platform::{RealDisk, USUAL_CAPABILITIES, blame_name, command, paths, pipes, service, signals, socket};
pub use pool::{Pool, Pooled};
pub use probe::{check_health, check_name, probe_volume};
pub use runtime::BackgroundRuntime;
pub use version::{FileId, clock_tick};
