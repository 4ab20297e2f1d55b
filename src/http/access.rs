//! Who may look.

use std::net::IpAddr;

use data_encoding::BASE64;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};

/// The hash of the token, if there is one. Hashes are compared in constant time.
pub struct Access(Option<blake3::Hash>);

impl Access {
    pub fn new(token: Option<String>) -> Self {
        Self(token.map(|token| blake3::hash(token.as_bytes())))
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), (StatusCode, String)> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        match self.0 {
            Some(wanted)
                if header(AUTHORIZATION).and_then(token).is_some_and(|given| blake3::hash(&given) == wanted) =>
            {
                Ok(())
            }
            Some(_) => Err((
                StatusCode::UNAUTHORIZED,
                "give the token as a bearer token, or as the password for any user".into(),
            )),
            // Any site could point a name of its own at loopback, and so have a browser here read the page for it.
            None if headers.contains_key(HOST) && !header(HOST).is_some_and(is_local) => Err((
                StatusCode::FORBIDDEN,
                "without a token, this answers only as localhost, or by its address".into(),
            )),
            None => Ok(()),
        }
    }
}

fn token(authorization: &str) -> Option<Vec<u8>> {
    match authorization.split_once(' ')? {
        (scheme, token) if scheme.eq_ignore_ascii_case("Bearer") => Some(token.trim().into()),
        (scheme, login) if scheme.eq_ignore_ascii_case("Basic") => {
            BASE64.decode(login.trim().as_bytes()).ok()?.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}

fn is_local(host: &str) -> bool {
    let is_local =
        |name: &str| name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    host.parse::<Authority>().is_ok_and(|authority| is_local(authority.host()))
}
