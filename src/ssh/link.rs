//! The way to a far eoj: its ports, its pipe, and a new login if that is lost.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use eoj_agent::network::KnownHost;
use eoj_protocol::types::{Address, Hash, KeyPair, PublicKey, Transport};
use eoj_protocol::wire::{CloseCode, Operation};
use eoj_transport::{Connect, Connection, DialError, Direct, HostKeys, Pipe, Transports, Tuning, through_pipe};
use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::client::{Ssh, SshProcess};
use super::login::{LoggedIn, log_in};
use crate::failure::{Exit, Failure};

/// The far end may have to wait a minute for its earlier run to end.
const LONGEST_LOGIN: Duration = Duration::from_secs(120);

pub struct SshLink {
    settings: Arc<Settings>,
    pub host: KnownHost,
    /// Stands for the folder that a send goes to.
    pub target: Hash,
    /// All who need a connection wait for the same login.
    current: Mutex<SharedLogin>,
}

type SharedLogin = Shared<BoxFuture<'static, Result<Arc<Login>, DialError>>>;

struct Settings {
    ssh: Ssh,
    key: Arc<KeyPair>,
    operation: Operation,
    ports: Option<(u16, u16)>,
    real_host: String,
}

struct Login {
    pipe: Pipe,
    /// `None` if the far end has no port.
    direct: Option<Direct>,
    process: Mutex<Option<SshProcess>>,
}

impl SshLink {
    /// With no `ports`, the far end opens none.
    pub async fn open(
        ssh: Ssh,
        key: Arc<KeyPair>,
        operation: Operation,
        ports: Option<(u16, u16)>,
    ) -> Result<Arc<Self>, Failure> {
        let (logged_in, real_host) = tokio::join!(log_in(&ssh, &key, operation.clone(), ports, true), ssh.real_host());
        let (logged_in, name) = (logged_in?, ssh.host.name());
        let (host, target) = (KnownHost::of_login(name, logged_in.ready.challenge.key), logged_in.ready.target);
        let settings = Arc::new(Settings { ssh, key, operation, ports, real_host });
        let first = std::future::ready(Ok(settings.start(logged_in))).boxed().shared();
        _ = first.clone().await;
        Ok(Arc::new(Self { settings, host, target, current: first.into() }))
    }

    /// Returns once the far end has tidied up, and ssh has ended.
    pub async fn close(&self) {
        let closed = std::future::ready(Err(DialError::Final("the login has ended".into()))).boxed().shared();
        let last = std::mem::replace(&mut *self.current.lock(), closed);
        let Some(Ok(login)) = last.peek() else { return };
        login.pipe.close();
        let process = login.process.lock().take();
        if let Some(process) = process {
            process.end().await;
        }
    }

    async fn login(&self) -> Result<Arc<Login>, DialError> {
        let login = {
            let mut current = self.current.lock();
            let is_lost = match current.peek() {
                Some(Ok(login)) => login.pipe.is_closed(),
                Some(Err(error)) => !matches!(error, DialError::Final(_)),
                None => false,
            };
            if is_lost {
                *current = self.settings.clone().log_in_again(self.host.key, self.target).boxed().shared();
            }
            current.clone()
        };
        login.await
    }
}

impl Connect for SshLink {
    fn connect<'a>(
        &'a self,
        tuning: &'a Tuning,
        transports: Transports,
        longest_wait: Duration,
    ) -> BoxFuture<'a, Result<Connection, DialError>> {
        async move {
            let login = self.login().await?;
            if transports == Transports::Only(Transport::Ssh) {
                return through_pipe(&login.pipe, tuning).await;
            }
            let no_port = || DialError::Failed("it has opened no port; --transport ssh needs none".into());
            let connection =
                login.direct.as_ref().ok_or_else(no_port)?.connect(tuning, transports, longest_wait).await?;
            tokio::spawn(close_with(login.pipe.clone(), connection.clone()));
            Ok(connection)
        }
        .boxed()
    }

    fn has_pipe(&self) -> bool {
        true
    }
}

impl Settings {
    fn start(&self, LoggedIn { process, pipe, ready }: LoggedIn) -> Arc<Login> {
        let direct = ready.port.map(|port| {
            // Behind a NAT only the first leads there, and for a name that only a jump host knows, only the second.
            let mut addresses = Vec::from_iter(Address::parse(&self.real_host, port));
            addresses.extend(ready.address.map(|ip| Address::from(SocketAddr::new(ip, port))));
            addresses.dedup();
            Direct::new(HostKeys::only(&self.key), ready.challenge.key, addresses)
        });
        Arc::new(Login { pipe, direct, process: Some(process).into() })
    }

    async fn log_in_again(self: Arc<Self>, key: PublicKey, target: Hash) -> Result<Arc<Login>, DialError> {
        let again =
            timeout(LONGEST_LOGIN, log_in(&self.ssh, &self.key, self.operation.clone(), self.ports, false)).await;
        match again.map_err(|_| DialError::NoAnswer("ssh takes too long to log in again".into()))? {
            Ok(again) if again.ready.challenge.key == key && again.ready.target == target => Ok(self.start(again)),
            Ok(_) => Err(DialError::Final("ssh now leads to another host or folder".into())),
            Err(Failure { exit: Exit::Temporary, message, .. }) => Err(DialError::Failed(message)),
            Err(Failure { exit: Exit::NotTrusted, .. }) => Err(DialError::Final(
                "the connection of ssh was lost, and a new one would need a prompt; the same command goes on from here"
                    .into(),
            )),
            Err(Failure { message, .. }) => Err(DialError::Final(message)),
        }
    }
}

/// The far end goes with its pipe, and QUIC would only see it fall silent.
async fn close_with(pipe: Pipe, connection: Connection) {
    tokio::select! {
        _ = pipe.closed() => connection.close(CloseCode::TryLater, "the login has ended"),
        _ = connection.closed() => {}
    }
}
