use eoj_agent::network::KnownHost;
use eoj_protocol::types::{Hash, RelativePath};
use eoj_protocol::wire::FileRequest;

/// What makes a receiver one that runs for a single command: a get, or the far end of a send by ssh. Not part of the
/// stable interface.
#[doc(hidden)]
#[derive(Clone)]
pub struct OneOff {
    /// The only one that may send.
    pub sender: KnownHost,
    /// The same for every run of the command.
    pub command: Hash,
    /// Where files land, under the receiver's folder.
    pub place: RelativePath,
    /// For a get.
    pub request: Option<FileRequest>,
}
