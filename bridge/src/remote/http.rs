//! What the clients that speak HTTP have in common: waiting for a request from a thread that blocks, and repeating it.

use std::io;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use tokio::runtime::Handle;
use tokio::time::error::Elapsed;
use tokio_util::sync::CancellationToken;

use super::{NO_ANSWER, Remote, about_proxy, tls};
use crate::stream::Sink;
use crate::{Error, ErrorKind};

/// Answers are some XML or JSON, or an error page.
pub const LARGEST_ANSWER: usize = 1 << 20;
/// All but RFC 3986's unreserved characters. Servers differ on the rest: Java's cut a name at `;`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// If one request would have to wait longer than this in all, the try ends, and the next one comes that much later.
const LONGEST_WAIT: Duration = Duration::from_secs(180);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MOST_REPEATS_AFTER_FAULTS: u32 = 4;

pub struct Http {
    pub client: Client,
    pub runtime: Handle,
    pub stop: CancellationToken,
    timeout: Duration,
}

/// When a request is sent again at once.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeat {
    IfThrottled,
    /// Also after a server's error or a broken connection. Cloud services fail a request now and then by design.
    AfterFaults,
}

impl Http {
    /// It blocks, and needs a tokio runtime, so call it through `eoj_agent::blocking`.
    pub fn new(remote: &Remote, stop: &CancellationToken) -> Result<Self, Error> {
        let client = client(remote, tls::config(remote)?, reqwest::Proxy::all)?;
        Ok(Self { client, runtime: Handle::current(), stop: stop.clone(), timeout: remote.access.timeout })
    }

    /// For what a server should do at once. `what` says which request it is.
    pub fn send(&self, what: &str, request: RequestBuilder) -> Result<Response, Error> {
        self.wait(what, async { request.send().await })?.map_err(|why| broken(what, why))
    }

    pub fn send_long(&self, what: &str, request: RequestBuilder) -> Result<Response, Error> {
        self.wait_long(what, async { request.send().await })?.map_err(|why| broken(what, why))
    }

    /// Gives the first answer that is no reason to repeat the request, which need not be a success.
    pub fn repeat(
        &self,
        what: &str,
        repeat: Repeat,
        mut send: impl FnMut() -> Result<Response, Error>,
    ) -> Result<Response, Error> {
        let (mut waited, mut faults, mut pause) = (Duration::ZERO, 0, FIRST_PAUSE);
        loop {
            let outcome = send();
            let wait = match &outcome {
                Ok(answer) if is_throttled(answer) => {
                    let wait = retry_after(answer).unwrap_or(pause * 4).max(pause);
                    if waited + wait > LONGEST_WAIT {
                        let message = format!("cannot {what}: the server says: {}", answer.status());
                        return Err(Error { wait: Some(wait), ..Error::temporary(message) });
                    }
                    wait
                }
                _ if repeat == Repeat::AfterFaults && faults < MOST_REPEATS_AFTER_FAULTS && is_fault(&outcome) => {
                    faults += 1;
                    pause
                }
                _ => return outcome,
            };
            let slept = self.runtime.block_on(self.stop.run_until_cancelled(async { tokio::time::sleep(wait).await }));
            slept.ok_or_else(Error::stopped)?;
            waited += wait;
            pause *= 2;
        }
    }

    pub fn body(&self, what: &str, answer: Response) -> Result<Vec<u8>, Error> {
        // A server that is at work sends a space now and then, so only its silence is held to the usual time.
        let body = self.wait_long(what, read_body(answer, self.timeout))?;
        body.map_err(|why| Error::temporary(format!("cannot {what}: {why}")))
    }

    pub fn stream_body(&self, what: &str, mut answer: Response, sink: Sink) -> Result<(), Error> {
        while let Some(piece) = self.wait(what, answer.chunk())?.map_err(|why| broken(what, why))? {
            sink(&piece)?;
        }
        Ok(())
    }

    pub fn wait<T>(&self, what: &str, call: impl Future<Output = T>) -> Result<T, Error> {
        self.wait_for(self.timeout, what, call)
    }

    /// For a call that moves or stores much data. The kernel sees to a connection that has stalled.
    pub fn wait_long<T>(&self, what: &str, call: impl Future<Output = T>) -> Result<T, Error> {
        self.wait_for(self.timeout * 10, what, call)
    }

    fn wait_for<T>(&self, limit: Duration, what: &str, call: impl Future<Output = T>) -> Result<T, Error> {
        match self.runtime.block_on(self.stop.run_until_cancelled(async { tokio::time::timeout(limit, call).await })) {
            Some(Ok(value)) => Ok(value),
            Some(Err(_)) => Err(Error::temporary(format!("cannot {what}: {NO_ANSWER}"))),
            None => Err(Error::stopped()),
        }
    }

    /// For clearing up, which is worth a moment even when we are stopping, and no error. `true` if it worked.
    pub fn try_briefly<T, E>(&self, call: impl Future<Output = Result<T, E>>) -> bool {
        matches!(self.runtime.block_on(async { tokio::time::timeout(Duration::from_secs(3), call).await }), Ok(Ok(_)))
    }
}

/// It follows no redirect, and takes no proxy from the environment.
pub fn builder(tls: rustls::ClientConfig) -> reqwest::ClientBuilder {
    Client::builder()
        .tls_backend_preconfigured(tls)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("eoj/", env!("CARGO_PKG_VERSION")))
}

/// `proxy_for` says which requests go through the proxy, if there is one.
pub fn client(
    remote: &Remote,
    tls: rustls::ClientConfig,
    proxy_for: fn(String) -> reqwest::Result<reqwest::Proxy>,
) -> Result<Client, Error> {
    let unusable =
        |why: reqwest::Error| Error::config(format!("cannot set up a client for {remote}: {}", why.without_url()));
    let mut client = builder(tls).connect_timeout(remote.access.timeout);
    if let Some(proxy) = &remote.proxy {
        client = client.proxy(proxy_for(proxy.secret_url().map_err(about_proxy)?).map_err(unusable)?);
    }
    // Other systems give up on a stalled connection in their own time.
    #[cfg(target_os = "linux")]
    let client = client.tcp_user_timeout(remote.access.timeout);
    client.build().map_err(unusable)
}

pub async fn read_body(mut answer: Response, longest_silence: Duration) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    loop {
        let piece = tokio::time::timeout(longest_silence, answer.chunk()).await.map_err(|_| NO_ANSWER)?;
        let Some(piece) = piece.map_err(|why| cause(&why.without_url()))? else { return Ok(body) };
        body.extend(piece);
        if body.len() > LARGEST_ANSWER {
            return Err("the answer is over 1 MiB".into());
        }
    }
}

pub fn escape(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

pub fn escape_path(path: &str) -> String {
    path.split('/').map(escape).collect::<Vec<_>>().join("/")
}

pub fn header<'a>(answer: &'a Response, name: &str) -> Option<&'a str> {
    answer.headers().get(name)?.to_str().ok()
}

/// For an answer that is no success.
pub fn refusal(status: StatusCode, message: String) -> Error {
    match status.as_u16() {
        401 | 407 => Error::refused_login(message),
        408 | 423 | 429 | 500.. => Error::temporary(message),
        _ => Error::refused(message),
    }
}

/// The address is left out, since it can be a secret.
pub fn broken(what: &str, error: reqwest::Error) -> Error {
    Error::temporary(format!("cannot {what}: {}", cause(&error.without_url())))
}

fn is_throttled(answer: &Response) -> bool {
    answer.status() == StatusCode::TOO_MANY_REQUESTS
        || (answer.status() == StatusCode::SERVICE_UNAVAILABLE && answer.headers().contains_key(RETRY_AFTER))
}

/// A server that has been silent for its whole timeout gets no more of them.
fn is_fault(outcome: &Result<Response, Error>) -> bool {
    match outcome {
        Ok(answer) => answer.status().is_server_error() && answer.status() != StatusCode::NOT_IMPLEMENTED,
        Err(error) => error.kind == ErrorKind::Temporary && error.wait.is_none() && !error.message.ends_with(NO_ANSWER),
    }
}

fn retry_after(answer: &Response) -> Option<Duration> {
    parse_retry_after(header(answer, "retry-after")?, header(answer, "date"))
}

/// It is seconds, or a date by the server's clock.
fn parse_retry_after(text: &str, servers_date: Option<&str>) -> Option<Duration> {
    let time = |date: &str| jiff::fmt::rfc2822::parse(date).ok().map(|date| date.timestamp());
    let seconds = text.trim().parse().ok().or_else(|| {
        let now = servers_date.and_then(time).unwrap_or_else(jiff::Timestamp::now);
        Some(time(text)?.duration_since(now).as_secs().max(0).cast_unsigned())
    })?;
    Some(Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
}

/// The innermost error, since the outer ones only say that a request failed.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = || std::iter::successors(Some(error), |error| error.source());
    if chain().any(is_timeout) {
        return NO_ANSWER.into();
    }
    let innermost = chain().last().unwrap_or(error);

    let words = innermost.downcast_ref().map_or_else(|| innermost.to_string(), eoj_disk::explain);
    let is_proxys =
        chain().any(|error| ["tunnel", "socks", "SOCKS"].iter().any(|word| error.to_string().contains(word)));
    if is_proxys { format!("at the proxy: {words}") } else { tls::with_remedy(words) }
}

/// The kernel, the runtime and the client each have a timer, and their own words for it.
fn is_timeout(error: &(dyn std::error::Error + 'static)) -> bool {
    error.is::<Elapsed>()
        || error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::TimedOut)
        || error.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_timeout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_bounded() {
        let seconds = |text| parse_retry_after(text, Some("Wed, 21 Oct 2015 07:28:00 GMT")).map(|wait| wait.as_secs());
        let texts =
            ["7", "Wed, 21 Oct 2015 07:30:00 GMT", "Tue, 20 Oct 2015 07:30:00 GMT", "99999999999", "soon", "-1"];
        assert_eq!(texts.map(seconds), [Some(7), Some(120), Some(0), Some(86_400), None, None]);
    }

    #[test]
    fn a_path_keeps_only_what_every_server_reads_alike() {
        assert_eq!(escape_path("a b/[1];é+%~.x"), "a%20b/%5B1%5D%3B%C3%A9%2B%25~.x");
    }

    #[tokio::test]
    async fn a_time_out_reads_the_same_whichever_timer_ends_first() {
        let elapsed =
            || async { tokio::time::timeout(Duration::ZERO, std::future::pending::<()>()).await.unwrap_err() };
        assert_eq!(cause(&elapsed().await), NO_ANSWER);
        assert_eq!(cause(&io::Error::new(io::ErrorKind::TimedOut, elapsed().await)), NO_ANSWER);
        assert_eq!(cause(&io::Error::from(io::ErrorKind::TimedOut)), NO_ANSWER);
        assert_ne!(cause(&io::Error::from(io::ErrorKind::ConnectionRefused)), NO_ANSWER);
    }
}
