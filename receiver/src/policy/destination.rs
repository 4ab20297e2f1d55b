use std::path::{Path, PathBuf};

use eoj_disk::{Disk, RealDisk};
use eoj_protocol::types::{Invalid, PartnerName, RelativePath, is_in_bucket};
use serde::{Deserialize, Serialize};

const PARTNER: &str = "{partner}";

/// Where a job's files go. It is part of records in the ledger.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    /// The operator's path. Nothing below it is reached through a link.
    #[serde(with = "eoj_disk::path_bytes")]
    pub top: PathBuf,
    /// From there to the folder that the sender cannot leave.
    pub base: RelativePath,
    /// From that to the job's folder.
    pub rest: RelativePath,
}

impl Destination {
    pub fn at(top: &Path) -> Self {
        Self { top: top.into(), base: RelativePath::default(), rest: RelativePath::default() }
    }

    pub fn base_path(&self) -> PathBuf {
        self.base.under(&self.top)
    }

    pub fn path_of(&self, entry: &RelativePath) -> PathBuf {
        RelativePath::all_under(&[&self.base, &self.rest, entry], &self.top)
    }
}

/// A checked `into` or `export`.
#[derive(Debug, Clone)]
pub struct DestTemplate {
    /// `None` for the receiver's own folder.
    top: Option<PathBuf>,
    below: String,
}

impl Default for DestTemplate {
    fn default() -> Self {
        Self { top: None, below: PARTNER.into() }
    }
}

impl DestTemplate {
    pub fn new(into: &Path, root: &Path) -> Result<Self, Invalid> {
        let text = into.to_str().ok_or_else(|| Invalid::new("it is not UTF-8"))?;
        if text.replace(PARTNER, "").contains(['{', '}']) {
            return Err(Invalid(format!("{PARTNER} is the only value that it can hold")));
        }
        let place = if is_in_bucket(into) {
            let below = into.strip_prefix(root).ok().and_then(Path::to_str);
            let below =
                below.ok_or_else(|| Invalid::new("a place in S3 must lie under the one that is received into"))?;
            Self { top: None, below: format!("./{below}") }
        } else if into.is_absolute() {
            Self::split(text, root)?
        } else {
            Self { top: None, below: text.into() }
        };
        place.base(&PartnerName::from_host_name(&"x".repeat(64))).map(|_| place)
    }

    fn split(text: &str, root: &Path) -> Result<Self, Invalid> {
        let fixed =
            text.find(PARTNER).map_or(text.len(), |at| text[..at].rfind(std::path::is_separator).unwrap_or(0) + 1);
        let resolve = |path| RealDisk.resolve(path).map_err(|why| Invalid(eoj_disk::explain(&why)));
        let (top, below) = (resolve(Path::new(&text[..fixed]))?, &text[fixed..]);
        // A folder inside the receiver's own uses its staging folder.
        Ok(match top.strip_prefix(resolve(root)?).ok().and_then(Path::to_str) {
            Some(inside) => Self { top: None, below: format!("./{inside}/{below}") },
            None => Self { top: Some(top), below: below.into() },
        })
    }

    pub fn destination(&self, root: &Path, partner: &PartnerName, rest: RelativePath) -> Result<Destination, Invalid> {
        Ok(Destination { top: self.top.as_deref().unwrap_or(root).into(), base: self.base(partner)?, rest })
    }

    fn base(&self, partner: &PartnerName) -> Result<RelativePath, Invalid> {
        RelativePath::from_native(self.below.replace(PARTNER, partner.as_str()))
    }
}
