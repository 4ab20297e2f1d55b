//! Servers: their addresses, what it takes to log in, and a client for each kind.
//!
//! No client follows a redirect, uses a proxy or looks for credentials by itself.

#[cfg(feature = "network")]
mod certificates;
#[cfg(feature = "network")]
pub mod ftp;
#[cfg(feature = "network")]
mod http;
mod login;
#[cfg(feature = "network")]
pub mod s3;
#[cfg(feature = "network")]
mod tls;
#[cfg(feature = "network")]
pub mod webdav;
pub mod webhook;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use eoj_protocol::types::Printable;
use percent_encoding::percent_decode_str;
use url::Url;

use self::login::{Login, variable};
use crate::Error;
use eoj_disk::text::secret_lines;

#[cfg(feature = "network")]
const NO_ANSWER: &str = "the server did not answer in time";

/// How an upload to S3 is cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Parts {
    pub size: usize,
    pub at_once: usize,
}

/// How to reach a server, as a user gave it. It holds no secret.
#[derive(Debug, Clone)]
pub struct Access {
    pub url: String,
    pub password_file: Option<PathBuf>,
    /// The variable with the password, for when there is no file.
    pub password_variable: &'static str,
    pub ca_file: Option<PathBuf>,
    pub s3_endpoint: Option<String>,
    pub s3_region: Option<String>,
    /// How long the server may be silent.
    pub timeout: Duration,
}

/// A folder on a server.
#[derive(Debug, Clone)]
pub struct Remote {
    pub(crate) protocol: Protocol,
    /// Where to connect, with no user. For S3 it is the endpoint, and the bucket.
    server: Url,
    user: String,
    /// Decoded, with no slash at its end. With one at its start, it is an absolute FTP path.
    pub(crate) folder: String,
    shown: String,
    access: Access,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Ftp,
    WebDav,
    S3,
}

impl Remote {
    pub fn new(mut access: Access) -> Result<Self, Error> {
        if !cfg!(feature = "network") {
            return Err(Error::config("this eoj was built without the feature `network`, so it cannot use servers"));
        }
        if access.timeout.is_zero() {
            return Err(Error::config("the time that a server may be silent must be more than zero"));
        }
        access.timeout = access.timeout.min(Duration::from_secs(1 << 24));
        let mut url = parse(&access.url, access.password_variable)?;
        let (user, path) = (decode(url.username())?, decode(url.path())?);
        let folder = path.strip_prefix('/').unwrap_or(&path);
        let folder = if folder == "/" { folder } else { folder.trim_end_matches('/') }.to_owned();
        let shown = url.as_str().trim_end_matches('/').to_owned();
        _ = url.set_username("");
        let (protocol, server) = match url.scheme() {
            "ftp" | "ftps" => (Protocol::Ftp, url),
            "http" | "https" => (Protocol::WebDav, url),
            "s3" if user.is_empty() && url.port().is_none() => (Protocol::S3, bucket_at_endpoint(&url, &access)?),
            "s3" => return Err(Error::config("write s3://BUCKET/PREFIX, and give the server with --forward-endpoint")),
            _ => {
                return Err(Error::config(
                    "the address must start with ftp://, ftps://, s3://, or for WebDAV http(s)://",
                ));
            }
        };
        let remote = Self { protocol, server, user, folder, shown, access };
        remote.check_files().map(|()| remote)
    }

    /// Also checks the environment, which is not the same for a service as for whoever checks its config.
    pub fn check_login(&self) -> Result<(), Error> {
        self.login().map(drop)
    }

    fn login(&self) -> Result<Login, Error> {
        let (file, name) = (self.access.password_file.as_deref(), self.access.password_variable);
        let with = |password| Login { user: self.user.clone(), password, session_token: None };
        match (self.protocol, file) {
            (Protocol::S3, Some(file)) => {
                let [user, password] =
                    secret_lines(file, "two lines: the access key's id, and its secret").map_err(Error::config)?;
                Ok(Login { user: user.trim().into(), password: password.trim().into(), session_token: None })
            }
            (Protocol::S3, None) => match variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY")) {
                Some((user, password)) => Ok(Login { user, password, session_token: variable("AWS_SESSION_TOKEN") }),
                None => Err(Error::config(format!(
                    "{self} needs a key: name a password file, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                ))),
            },
            (_, Some(_)) if self.user.is_empty() => {
                Err(Error::config(format!("{self} has a password file but no user; write USER@ before the host")))
            }
            (_, Some(file)) => {
                secret_lines(file, "one line: the password").map_err(Error::config).map(|[password]| with(password))
            }
            (_, None) if matches!(&*self.user, "" | "anonymous") => Ok(with(String::new())),
            (_, None) => variable(name)
                .map(with)
                .ok_or_else(|| Error::config(format!("{self} needs a password: name a password file, or set {name}"))),
        }
    }

    fn check_files(&self) -> Result<(), Error> {
        #[cfg(feature = "network")]
        self.access.ca_file.as_deref().map(certificates::read_certificates).transpose()?;
        if self.access.password_file.is_some() { self.check_login() } else { Ok(()) }
    }

    /// The same whichever way the address is spelt, and with or without TLS.
    pub(crate) fn identity(&self) -> String {
        let (host, port) = (self.server.host_str().unwrap_or_default(), self.server.port().unwrap_or(21));
        format!("{}@{}:{port}/{}", self.user, host.to_lowercase(), self.folder)
    }

    fn uses_tls(&self) -> bool {
        matches!(self.server.scheme(), "ftps" | "https")
    }

    /// A path under the folder, for messages.
    pub(crate) fn show(&self, path: &str) -> String {
        format!("{self}/{}", Printable::text(path))
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

/// No error repeats the text, which may hold a password.
fn parse(text: &str, variable: &str) -> Result<Url, Error> {
    let authority = text.split_once("://").and_then(|(_, rest)| Some(rest.rsplit_once('@')?.0));
    // Not `Url::password`: with a `/` or `#` in it, a password reads as a port and a path.
    if authority.is_some_and(|before| before.contains(':')) {
        return Err(Error::config(format!(
            "the address has a password in it, which others could see; put that in a file, or in {variable}. \
             In a folder's name, write @ as %40"
        )));
    }
    match Url::parse(text) {
        Err(why) => Err(Error::config(format!("the address is not one such as ftps://USER@HOST/FOLDER: {why}"))),
        Ok(url) if url.host_str().is_none_or(str::is_empty) => Err(Error::config("the address has no host")),
        Ok(url) if url.query().or(url.fragment()).is_some() => {
            Err(Error::config("the address must be that of a folder; in a name, write ? as %3F and # as %23"))
        }
        Ok(url) => Ok(url),
    }
}

fn decode(text: &str) -> Result<String, Error> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains(char::is_control));
    decoded
        .map(Into::into)
        .ok_or_else(|| Error::config("a %-escape in the address is a control character or not UTF-8"))
}

fn bucket_at_endpoint(url: &Url, access: &Access) -> Result<Url, Error> {
    let wanted = || Error::config("S3 needs --forward-endpoint, such as https://s3.eu-north-1.amazonaws.com");
    let text = access.s3_endpoint.as_deref().filter(|text| text.starts_with("http://") || text.starts_with("https://"));
    let mut endpoint = parse(text.ok_or_else(wanted)?, "AWS_SECRET_ACCESS_KEY")?;
    _ = endpoint.set_username("");
    endpoint.path_segments_mut().map_err(|()| wanted())?.pop_if_empty().extend(url.host_str());
    Ok(endpoint)
}

#[cfg(all(test, feature = "network"))]
mod tests {
    use super::*;

    fn remote(url: &str) -> Result<Remote, Error> {
        Remote::new(Access {
            url: url.into(),
            password_file: None,
            password_variable: "PASSWORD",
            ca_file: None,
            s3_endpoint: Some("http://127.0.0.1:1/".into()),
            s3_region: None,
            timeout: Duration::from_secs(1),
        })
    }

    #[test]
    fn an_address_gives_its_user_and_folder() {
        for (url, user, folder) in [
            ("ftp://h", "", ""),
            ("ftps://a%40b@h:990/in/x/", "a@b", "in/x"),
            ("ftp://a@b@h//srv/in", "a@b", "/srv/in"),
            ("ftp://h//", "", "/"),
            ("https://u@[::1]/Shared Documents/%C3%A9", "u", "Shared Documents/é"),
            ("s3://bucket/a/b", "", "a/b"),
        ] {
            let remote = remote(url).unwrap();
            assert_eq!((&*remote.user, &*remote.folder), (user, folder), "{url}");
        }
        assert_eq!(remote("s3://bucket/a").unwrap().server.as_str(), "http://127.0.0.1:1/bucket");
    }

    #[test]
    fn a_password_in_an_address_is_refused_and_not_repeated() {
        for url in
            ["ftp://u:hunter2@h/", "ftp://u:12/hunter2@h/", "https://u:hunter2#@h", "s3://u:hunter2@b", "u:hunter2@h"]
        {
            assert!(!remote(url).unwrap_err().message.contains("hunter2"), "{url}");
        }
        for url in ["sftp://h/", "ftp://h/a%0d%0aDELE", "http://h/a?b", "ftps:///a", "/srv/out"] {
            assert!(remote(url).is_err(), "{url}");
        }
    }
}
