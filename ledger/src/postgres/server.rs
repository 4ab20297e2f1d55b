use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eoj_disk::BackgroundRuntime;
use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::task::coop::unconstrained;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::Url;
use crate::error::{Query, QueryError, describe};

/// For each host that the URL names, unless it has a `connect_timeout`.
const CONNECT_TIME: Duration = Duration::from_secs(3);
/// A connection whose packets get no answer for this long is given up.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
/// Hundreds of jobs may be waiting for the ledger, and must not each wait for a timeout in turn.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

const SESSION_SETTINGS: &str = "
    -- A receipt must outlast a crash of the server, whatever its default.
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    -- By default the server keeps a lost host's connections for two hours, and a few outages would use them all up.
    SET tcp_keepalives_idle = '5s';
    SET tcp_keepalives_interval = '1s';
    SET tcp_keepalives_count = 5;
    SET tcp_user_timeout = '10s';
";

/// The way to a PostgreSQL server.
pub struct Server {
    name: PathBuf,
    config: Config,
    tls: MakeRustlsConnect,
    /// The connections have a thread of their own, since a caller may be blocking the only one of its runtime.
    runtime: BackgroundRuntime,
    last_failure: Mutex<Option<(Instant, String)>>,
}

pub(super) struct Link {
    pub client: Client,
    _driver: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl Server {
    /// It makes no connection yet.
    pub fn new(url: &Url, password: Option<String>, tls: rustls::ClientConfig) -> io::Result<Arc<Self>> {
        let mut config = url.config();
        if let Some(password) = password {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("eoj");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIME);
        }
        config.tcp_user_timeout(LONGEST_SILENCE);
        config.keepalives_idle(LONGEST_SILENCE / 2).keepalives_interval(Duration::from_secs(1)).keepalives_retries(3);
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("eoj-ledger").enable_all().build()?;
        Ok(Arc::new(Self {
            name: url.to_string().into(),
            config,
            tls: MakeRustlsConnect::new(tls),
            runtime: runtime.into(),
            last_failure: Mutex::default(),
        }))
    }

    /// Stands where a file's path would, in messages.
    pub(crate) fn name(&self) -> &PathBuf {
        &self.name
    }

    pub(super) fn connect(&self) -> Query<Link> {
        if let Some((at, why)) = &*self.last_failure.lock()
            && at.elapsed() < PAUSE_AFTER_FAILURE
        {
            return Err(QueryError::Unreachable(why.clone()));
        }
        // The library's own timeout does not cover a server that takes the connection and then says nothing.
        let hosts = self.config.get_hosts().len() as u32;
        let longest = self.config.get_connect_timeout().unwrap_or(&CONNECT_TIME).saturating_mul(hosts);
        let error = match self.wait(async { tokio::time::timeout(longest, self.log_in()).await }) {
            Ok(Ok(link)) => return Ok(link),
            Ok(Err(error)) if is_refusal(&error) => QueryError::Refused(describe(&error)),
            Ok(Err(error)) => QueryError::Unreachable(describe(&error)),
            Err(_) => QueryError::Unreachable("the server does not answer".into()),
        };
        *self.last_failure.lock() = Some((Instant::now(), error.to_string()));
        Err(error)
    }

    /// Blocks this thread, whichever kind it is.
    pub(super) fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        let _context = self.runtime.enter();
        futures_executor::block_on(unconstrained(future))
    }

    async fn log_in(&self) -> Result<Link, tokio_postgres::Error> {
        let (client, connection) = self.config.connect(self.tls.clone()).await?;
        let link = Link { client, _driver: AbortOnDropHandle::new(tokio::spawn(connection)) };
        link.client.batch_execute(SESSION_SETTINGS).await?;
        Ok(link)
    }
}

/// Whether it needs a person, and will not pass by itself.
fn is_refusal(error: &tokio_postgres::Error) -> bool {
    let codes = [
        SqlState::INVALID_PASSWORD,
        SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
        SqlState::INVALID_CATALOG_NAME,
        SqlState::INSUFFICIENT_PRIVILEGE,
    ];
    // The library's other kinds of error show only in its words.
    let words = ["certificate", "does not support TLS", "password missing"];
    error.code().is_some_and(|code| codes.contains(code)) || words.iter().any(|word| describe(error).contains(word))
}
