//! `--http`: a page, metrics and a health check. Nothing here can change anything.

mod access;
mod metrics;
mod source;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::State;
use eoj_ledger::Role;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::access::Access;
use self::source::Source;
use crate::config::serving::Http;
use crate::failure::{Exit, Failure};
use crate::output::Output;

/// Whoever can reach the port must not be able to take the agent's descriptors or memory.
const MOST_CONNECTIONS: usize = 64;
const LONGEST_REQUEST: usize = 32 << 10;
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
const LONGEST_CONNECTION: Duration = Duration::from_secs(120);

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
/// Even if a name got into the page as markup, it could run nothing and call nowhere.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// It serves for as long as this lasts.
pub struct Server {
    _tasks: JoinSet<Infallible>,
}

struct Site {
    access: Access,
    source: Arc<Source>,
}

impl Server {
    /// `None` without `--http`.
    pub async fn start(settings: &Http, state: &State, role: Role, output: &Output) -> Result<Option<Self>, Failure> {
        let Some(address) = settings.http else { return Ok(None) };
        let site = Arc::new(Site {
            access: Access::new(settings.token(true)?),
            source: Source::open(&state.folder, state.live.clone(), role)?.into(),
        });
        let listener = TcpListener::bind(address).await.map_err(|why| {
            let exit = if why.kind() == std::io::ErrorKind::AddrInUse { Exit::Temporary } else { Exit::Usage };
            Failure::new(
                exit,
                format!("cannot serve on {address} (TCP): {}; pick another with --http", eoj_disk::explain(&why)),
            )
        })?;
        let address = listener.local_addr().unwrap_or(address);
        output.step(
            || format!("serving http://{address}/"),
            || json!({"event": "serving", "address": address.to_string()}),
        );
        let mut tasks = JoinSet::new();
        tasks.spawn(site.source.clone().sample_rates());
        tasks.spawn(accept(listener, site));
        Ok(Some(Self { _tasks: tasks }))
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
            let service =
                hyper::service::service_fn(|request| async { Ok::<_, Infallible>(site.answer(request).await) });
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(LONGEST_SILENCE).max_buf_size(LONGEST_REQUEST);
            let mut connection = std::pin::pin!(server.serve_connection(TokioIo::new(stream), service));
            if timeout(LONGEST_CONNECTION, &mut connection).await.is_err() {
                connection.as_mut().graceful_shutdown();
                _ = timeout(LONGEST_SILENCE, connection).await;
            }
            drop(permit);
        });
    }
}

impl Site {
    async fn answer(&self, request: Request<Incoming>) -> Response<String> {
        let (status, kind, body) = match self.route(&request).await {
            Ok((kind, body)) => (StatusCode::OK, kind, body),
            Err((status, why)) => (status, TEXT, why + "\n"),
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
        response
    }

    async fn route(&self, request: &Request<Incoming>) -> Result<(&'static str, String), (StatusCode, String)> {
        self.access.check(request.headers())?;
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "this is read-only".into()));
        }
        let asked = |name: &str| {
            let mut pairs = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
        };
        let bad = |why: &dyn ToString| (StatusCode::BAD_REQUEST, why.to_string());
        let answer = match request.uri().path() {
            "/" => Ok(("text/html; charset=utf-8", include_str!("page/index.html").into())),
            "/page.css" => Ok(("text/css; charset=utf-8", include_str!("page/page.css").into())),
            "/page.js" => Ok(("text/javascript; charset=utf-8", include_str!("page/page.js").into())),
            "/icon.svg" => Ok(("image/svg+xml", include_str!("page/icon.svg").into())),
            "/healthz" => self.source.health().await.map(|()| (TEXT, "ok\n".into())),
            "/metrics" => self.source.metrics().await.map(|text| (prometheus::TEXT_FORMAT, text)),
            "/api/status" => self.source.status().await.map(|value| (JSON, value.to_string())),
            "/api/history" => {
                let text = asked("q").unwrap_or_default().trim().parse().map_err(|why| bad(&why))?;
                let below = asked("before").map_or(Ok(i64::MAX), |row| row.parse()).map_err(|why| bad(&why))?;
                self.source.history(text, below).await.map(|value| (JSON, value.to_string()))
            }
            _ => return Err((StatusCode::NOT_FOUND, "there are /, /metrics and /healthz".into())),
        };
        answer.map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why))
    }
}
