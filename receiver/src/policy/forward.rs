use std::path::PathBuf;
use std::time::Duration;

use eoj_agent::steps::hook::FORWARD_PASSWORD;
use eoj_bridge::{Access, Remote};
use eoj_disk::Filter;
use eoj_protocol::types::Invalid;

/// A server that each published job is handed on to. Start from [`Forward::new`], and set what you need.
///
/// With no `password_file`, a password comes from `EOJ_FORWARD_PASSWORD`, and a key for S3 from `AWS_ACCESS_KEY_ID`
/// and `AWS_SECRET_ACCESS_KEY`. The FTP client gives its password to the `log` crate at the level `trace`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forward {
    /// A folder: `ftp://` or `ftps://`, `http://` or `https://` for WebDAV, or `s3://BUCKET/PREFIX`.
    pub url: String,
    /// Glob patterns. If there are any, only files that match one go.
    pub include: Vec<String>,
    /// Whether a job goes as one zip.
    pub zip: bool,
    /// Holds the password or, for S3, the key's id and its secret on two lines.
    pub password_file: Option<PathBuf>,
    /// Certificates in PEM, to be trusted in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The address of the S3 server.
    pub endpoint: Option<String>,
    /// For S3. `None` means `us-east-1`.
    pub region: Option<String>,
    /// How long the server may be silent.
    pub timeout: Duration,
}

/// A [`Forward`], with its text parsed.
pub struct Forwarding {
    pub remote: Remote,
    pub filter: Filter,
    pub as_zip: bool,
}

impl Forward {
    /// The defaults, which are those of `--forward`.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            include: Vec::new(),
            zip: false,
            password_file: None,
            ca_file: None,
            endpoint: None,
            region: None,
            timeout: Duration::from_secs(60),
        }
    }

    pub(super) fn parse(&self) -> Result<Forwarding, Invalid> {
        let Self { url, include, zip, password_file, ca_file, endpoint, region, timeout } = self.clone();
        let access = Access {
            url,
            password_file,
            password_variable: FORWARD_PASSWORD,
            ca_file,
            s3_endpoint: endpoint,
            s3_region: region,
            timeout,
        };
        let remote = Remote::new(access).map_err(|why| Invalid(format!("cannot forward: {why}")))?;
        Ok(Forwarding { remote, filter: Filter::new(&include, &[])?, as_zip: zip })
    }
}
