//! A prefix in an S3 bucket. Paths lie under it.

use std::collections::HashMap;
use std::time::Duration;

use data_encoding::BASE64;
use futures_util::StreamExt;
use opendal::layers::RetryLayer;
use opendal::options::WriteOptions;
use opendal::{Buffer, HttpBody, HttpTransport, HttpTransporter, OperationContext, Operator};
use opendal_http_transport_reqwest::ReqwestTransport;
use tokio_util::sync::CancellationToken;

use super::http::{Http, LARGEST_ANSWER, cause};
use super::login::Login;
use super::{Parts, Remote};
use crate::stream::Source;
use crate::{Error, ErrorKind};

/// S3 allows 2 KB, and some servers count each header's prefix toward that.
const MOST_METADATA: usize = 2000;
const METADATA_PREFIX: &str = "x-amz-meta-";

pub struct S3<'a> {
    remote: &'a Remote,
    http: Http,
    login: Login,
    operator: Operator,
}

/// As much of an object's metadata as fits in headers.
#[derive(Default)]
pub struct Headers {
    pairs: HashMap<String, String>,
    bytes: usize,
}

impl<'a> S3<'a> {
    pub fn new(remote: &'a Remote, stop: &CancellationToken) -> Result<Self, Error> {
        let (http, login) = (Http::new(remote, stop)?, remote.login()?);
        let (endpoint, bucket) = remote.server.as_str().rsplit_once('/').unwrap_or_default();
        let host = remote.server.host_str().unwrap_or_default();
        // The library cuts `//BUCKET.` out of an endpoint, which gives another host.
        let endpoint = endpoint.replacen(&format!("//{bucket}."), &format!("//{}.", escape_first(bucket)), 1);
        let service = opendal::services::S3::default()
            .endpoint(&endpoint)
            .bucket(bucket)
            .root(&remote.folder)
            .region(remote.access.s3_region.as_deref().unwrap_or("us-east-1"))
            .access_key_id(&login.user)
            .secret_access_key(&login.password)
            .session_token(login.session_token.as_deref().unwrap_or_default())
            .checksum_algorithm("crc32c")
            // Or it would ask a cloud's metadata address, and read the user's profiles.
            .disable_ec2_metadata()
            .disable_config_load();
        let transport =
            HttpTransporter::new(Bounded { inner: ReqwestTransport::new(http.client.clone()), host: host.into() });
        let operator = Operator::new(service).map_err(|why| Error::config(format!("{remote}: {}", why.message())))?;
        let operator = operator.with_context(OperationContext::new().with_http_transport(transport));
        // S3 fails a request now and then by design, which should not cost all the parts so far.
        let operator = operator.layer(RetryLayer::new().with_min_delay(Duration::from_millis(250)).with_max_times(4));
        Ok(Self { remote, http, login, operator })
    }

    /// `None` if nothing is there that we may see. Otherwise its metadata for `key`, or nothing.
    pub fn metadata(&self, path: &str, key: &str) -> Result<Option<String>, Error> {
        let what = format!("look for {}", self.remote.show(path));
        match self.http.wait(&what, self.operator.stat(path))? {
            Ok(found) => Ok(Some(found.user_metadata().and_then(|pairs| pairs.get(key)).unwrap_or_default().into())),
            // A key may be for writing only. If it is a wrong one, the answer to a write says more than this one.
            Err(why) if matches!(why.kind(), opendal::ErrorKind::NotFound | opendal::ErrorKind::PermissionDenied) => {
                Ok(None)
            }
            Err(why) => Err(self.error(&what, &why)),
        }
    }

    /// The object appears whole, and only if `source` ends well.
    pub fn write(
        &self,
        path: &str,
        headers: Headers,
        parts: Parts,
        replace: bool,
        source: Source,
    ) -> Result<(), Error> {
        let what = format!("write {}", self.remote.show(path));
        let failed = |why| self.error(&what, &why);
        let options = WriteOptions {
            user_metadata: Some(headers.pairs),
            if_not_exists: !replace,
            chunk: Some(parts.size),
            concurrent: parts.at_once,
            ..WriteOptions::default()
        };
        let mut writer = self.http.wait(&what, self.operator.writer_options(path, options))?.map_err(failed)?;
        source(&mut |piece| self.http.wait_long(&what, writer.write(piece.to_vec()))?.map_err(failed))
            .and_then(|()| self.http.wait_long(&what, writer.close())?.map(drop).map_err(failed))
            // The parts of an upload that is left open are stored, and charged for.
            .inspect_err(|_| _ = self.http.try_briefly(writer.abort()))
    }

    fn error(&self, what: &str, error: &opendal::Error) -> Error {
        let kind = match error.kind() {
            opendal::ErrorKind::PermissionDenied => ErrorKind::NotTrusted,
            _ if !error.is_permanent() => ErrorKind::Temporary,
            _ => ErrorKind::Refused,
        };
        let why = match std::error::Error::source(error) {
            Some(source) => cause(source),
            None if error.message().is_empty() => format!("the server's answer means {}", error.kind()),
            // The library gives the server's code and message as the first two fields of a struct.
            None => match error.message().split('"').collect::<Vec<_>>()[..] {
                ["S3Error { code: ", code, _, message, ..] => format!("the server says: {code}: {message}"),
                _ => format!("the server says: {}", error.message()),
            },
        };
        Error::new(kind, format!("cannot {what}: {}", self.login.quote(&why).replace(&self.login.user, "***")))
    }
}

impl Headers {
    /// `false` if there is no room, or no header of its own for that key. Keys lose their case.
    pub fn add(&mut self, key: &str, value: &str) -> bool {
        let key = key.to_ascii_lowercase();
        let is_plain =
            value.split(' ').all(|word| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic()));
        // RFC 2047, which is how S3 takes and gives other text.
        let value = match value.is_empty() || (is_plain && !value.contains("=?")) {
            true => value.into(),
            false => format!("=?UTF-8?B?{}?=", BASE64.encode(value.as_bytes())),
        };
        let bytes = self.bytes + METADATA_PREFIX.len() + key.len() + value.len();
        let is_token = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        let fits = is_token && bytes <= MOST_METADATA && !self.pairs.contains_key(&key);
        if fits {
            self.bytes = bytes;
            self.pairs.insert(key, value);
        }
        fits
    }
}

/// Another spelling of a host's name, which a URL parser turns back into the first.
fn escape_first(name: &str) -> String {
    let mut characters = name.chars();
    format!("%{:02X}{}", characters.next().map_or(0, u32::from), characters.as_str())
}

/// Amazon's endpoint for all regions stands for that of each.
fn is_same_service(given: &str, asked: &str) -> bool {
    let region = asked.strip_prefix("s3.").and_then(|rest| rest.strip_suffix(".amazonaws.com"));
    asked.eq_ignore_ascii_case(given)
        || (given == "s3.amazonaws.com" && region.is_some_and(|region| !region.contains('.')))
}

/// Holds the library to the host that we were given, and keeps it from reading an answer of any length into memory.
struct Bounded {
    inner: ReqwestTransport,
    host: String,
}

impl HttpTransport for Bounded {
    async fn fetch(&self, request: http::Request<Buffer>) -> opendal::Result<http::Response<HttpBody>> {
        let asked = request.uri().host().unwrap_or_default();
        if !is_same_service(&self.host, asked) {
            let why = format!("the client would have gone to {asked}, and not to {}", self.host);
            return Err(opendal::Error::new(opendal::ErrorKind::ConfigInvalid, why));
        }
        let mut length = 0;
        let count = move |piece: opendal::Result<Buffer>| {
            length += piece.as_ref().map_or(0, Buffer::len);
            let too_long = || opendal::Error::new(opendal::ErrorKind::Unexpected, "an answer of over 1 MiB");
            if length > LARGEST_ANSWER { Err(too_long()) } else { piece }
        };
        Ok(self.inner.fetch(request).await?.map(|body| body.map_inner(|pieces| Box::new(pieces.map(count)))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_given_host_is_asked() {
        assert!(is_same_service("backup.example.com", "backup.example.com"));
        assert!(is_same_service("s3.amazonaws.com", "s3.eu-north-1.amazonaws.com"));
        assert!(!is_same_service("backup.example.com", "example.com"));
        assert!(!is_same_service("s3.example.com", "s3.eu-north-1.amazonaws.com"));
    }

    #[test]
    fn metadata_stays_text_and_within_the_limit() {
        let mut headers = Headers::default();
        assert!(headers.add("ScanID", "a b") && headers.add("note", "é\r\nX: y") && headers.add("pad", " a"));
        assert!(!headers.add("scanid", "again") && !headers.add("a b", "") && !headers.add("big", &"x".repeat(2000)));
        let values = ["scanid", "note", "pad"].map(|key| &*headers.pairs[key]);
        assert_eq!(values, ["a b", "=?UTF-8?B?w6kNClg6IHk=?=", "=?UTF-8?B?IGE=?="]);
    }
}
