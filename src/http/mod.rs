//! `--http`: a page, metrics and a health check. Nothing here can change anything.

mod access;
mod metrics;
mod routes;
mod source;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::State;
use eoj_ledger::Role;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::RwLock;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use self::access::Access;
use self::routes::{Body, Content, TEXT};
use self::source::Source;
use crate::config::serving::Http;
use crate::failure::{Exit, Failure};
use crate::output::Output;

/// Whoever can reach the port must not be able to take the agent's descriptors or memory.
const MOST_CONNECTIONS: usize = 64;
const LONGEST_REQUEST: usize = 32 << 10;
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
const LONGEST_CONNECTION: Duration = Duration::from_secs(120);
/// It may be a long report.
const LONGEST_LAST_ANSWER: Duration = Duration::from_secs(300);

/// Even if a name got into the page as markup, it could run nothing and call nowhere.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// It serves for as long as this lasts.
pub struct Server {
    asked_address: SocketAddr,
    site: Arc<Site>,
    _tasks: JoinSet<Infallible>,
}

/// What a reload reads again.
pub struct Credentials {
    access: Access,
    tls: Option<TlsAcceptor>,
}

struct Site {
    credentials: RwLock<Credentials>,
    source: Arc<Source>,
}

impl Server {
    /// `None` without `--http`.
    pub async fn start(settings: &Http, state: &State, role: Role, output: &Output) -> Result<Option<Self>, Failure> {
        let Some(address) = settings.http else { return Ok(None) };
        let site = Arc::new(Site {
            credentials: RwLock::new(Credentials::read(settings)?),
            source: Source::open(&state.folder, state.live.clone(), role)?.into(),
        });
        let listener = TcpListener::bind(address).await.map_err(|why| {
            let exit = if why.kind() == std::io::ErrorKind::AddrInUse { Exit::Temporary } else { Exit::Usage };
            Failure::new(
                exit,
                format!("cannot serve on {address} (TCP): {}; pick another with --http", eoj_disk::explain(&why)),
            )
        })?;
        let (asked_address, address) = (address, listener.local_addr().unwrap_or(address));
        let scheme = if site.credentials.read().tls.is_some() { "https" } else { "http" };
        output.step(
            || format!("serving {scheme}://{address}/"),
            || json!({"event": "serving", "address": address.to_string()}),
        );
        let mut tasks = JoinSet::new();
        tasks.spawn(site.source.clone().sample_rates());
        tasks.spawn(accept(listener, site.clone()));
        Ok(Some(Self { asked_address, site, _tasks: tasks }))
    }

    pub fn asked_address(&self) -> SocketAddr {
        self.asked_address
    }

    /// They must suit the address that it has, whatever `settings` say of that.
    pub fn read_credentials(&self, settings: &Http) -> Result<Credentials, Failure> {
        Credentials::read(&settings.at(self.asked_address))
    }

    pub fn set_credentials(&self, credentials: Credentials) {
        *self.site.credentials.write() = credentials;
    }
}

impl Credentials {
    fn read(settings: &Http) -> Result<Self, Failure> {
        Ok(Self {
            access: Access::new(settings.token(true)?),
            tls: settings.tls()?.map(|config| Arc::new(config).into()),
        })
    }
}

async fn accept(listener: TcpListener, site: Arc<Site>) -> Infallible {
    let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    loop {
        let permit = permits.clone().acquire_owned().await;
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let site = site.clone();
        tokio::spawn(async move {
            let tls = site.credentials.read().tls.clone();
            match tls {
                None => site.serve(stream).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(LONGEST_SILENCE, tls.accept(stream)).await {
                        site.serve(stream).await;
                    }
                }
            }
            drop(permit);
        });
    }
}

impl Site {
    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let service = hyper::service::service_fn(|request| async { Ok::<_, Infallible>(self.answer(request).await) });
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(LONGEST_SILENCE).max_buf_size(LONGEST_REQUEST);
        let mut connection = std::pin::pin!(server.serve_connection(TokioIo::new(stream), service));
        if timeout(LONGEST_CONNECTION, &mut connection).await.is_err() {
            connection.as_mut().graceful_shutdown();
            _ = timeout(LONGEST_LAST_ANSWER, connection).await;
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let allowed = self.credentials.read().access.check(request.headers());
        let content = match allowed {
            Err(refusal) => Err(refusal),
            Ok(()) if matches!(*request.method(), Method::GET | Method::HEAD) => {
                routes::answer(&self.source, request.uri()).await
            }
            Ok(()) => Err((StatusCode::METHOD_NOT_ALLOWED, "this is read-only".into())),
        };
        let (status, Content { kind, body, file_name }) = match content {
            Ok(content) => (StatusCode::OK, content),
            Err((status, why)) => (status, Content::new(TEXT, why + "\n")),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        let always = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-store"),
        ];
        let own = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, r#"Basic realm="eoj", charset="UTF-8""#)),
            StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "GET, HEAD")),
            _ => None,
        };
        response
            .headers_mut()
            .extend(always.into_iter().chain(own).map(|(name, value)| (name, HeaderValue::from_static(value))));
        if let Some(Ok(value)) = file_name.map(|name| format!("attachment; filename=\"{name}\"").try_into()) {
            response.headers_mut().insert(header::CONTENT_DISPOSITION, value);
        }
        response
    }
}
