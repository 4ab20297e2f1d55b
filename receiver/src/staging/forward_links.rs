//! Second names for published files, which keep them for a forward even if a consumer takes or replaces them.

use std::io::{self, ErrorKind};

use eoj_disk::Folder;
use eoj_protocol::types::{Hash, JobId, PartnerName, RelativePath};

const PREFIX: &str = "forward-";

/// A name in the staging folder.
pub struct ForwardLink(String);

impl ForwardLink {
    /// `path` is the file's final one, under the job's folder.
    pub fn new(partner: &PartnerName, job: JobId, path: &RelativePath) -> Self {
        Self(format!("{PREFIX}{job}.{}", Hash::of_parts("eoj pin", [partner.as_str().as_bytes(), path.as_bytes()])))
    }

    /// The job that a name in the staging folder is a link for.
    pub fn job_of(name: &[u8]) -> Option<JobId> {
        str::from_utf8(name).ok()?.strip_prefix(PREFIX)?.split_once('.')?.0.parse().ok()
    }

    pub fn name(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// Where there can be no hard link, the forward reads the file at its final name.
    pub fn make(&self, folder: &dyn Folder, file: &[u8], staging: &dyn Folder) -> io::Result<()> {
        use ErrorKind::*;
        match folder.hard_link(file, staging, self.name()) {
            Err(why) if matches!(why.kind(), AlreadyExists | NotFound) => Ok(()),
            Err(why) if matches!(why.kind(), PermissionDenied | Unsupported | TooManyLinks | CrossesDevices) => Ok(()),
            linked => linked,
        }
    }
}
