//! One FTP connection, in passive and binary mode. Paths are absolute, so that no name reads as an option or a `~`.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::types::{Printable, Timestamp};
use rustls::{ClientConnection, StreamOwned};
use socket2::{SockRef, TcpKeepalive};
use suppaftp::types::FileType;
use suppaftp::{DataStream, FtpError, FtpResult, Mode, RustlsConnector, RustlsFtpStream, Status, TlsStream};

use super::login::Login;
use super::{NO_ANSWER, Remote, tls};
use crate::stream::{PIECE, Sink, Source};
use crate::{Error, ErrorKind};

/// There TLS starts with the first byte. On any other port, it starts with `AUTH TLS`.
const IMPLICIT_TLS_PORT: u16 = 990;
const LARGEST_LISTING: usize = 64 << 20;

pub struct Ftp {
    stream: RustlsFtpStream,
    /// The folder that the address names.
    pub home: String,
    known_folders: HashSet<String>,
    words: Words,
}

/// Turns the library's errors into ours.
struct Words {
    server: String,
    /// The folder that the session starts in, which an address leaves out.
    start: String,
    login: Login,
}

impl Ftp {
    pub fn connect(remote: &Remote) -> Result<Self, Error> {
        let server = remote.server[..url::Position::BeforePath].to_owned();
        let mut words = Words { server, start: String::new(), login: remote.login()? };
        let tls = remote.uses_tls().then(|| tls::config(remote)).transpose()?;
        let mut stream = open(remote, tls).map_err(|why| words.error("connect", "", why))?;
        let user = if words.login.user.is_empty() { "anonymous" } else { &words.login.user };
        let password = if words.login.password.is_empty() { "anonymous@" } else { &words.login.password };
        stream.login(user, password).map_err(|why| words.error("log in", "", why))?;
        // Some servers need to be told, and others do not know the option.
        _ = stream.opts("UTF8", Some("ON"));
        let start = stream.transfer_type(FileType::Binary).and_then(|()| stream.pwd());
        let start = start.map_err(|why| words.error("start a session", "", why))?;
        words.start = start.trim_end_matches('/').into();
        let home = if remote.folder.starts_with('/') { remote.folder.clone() } else { join(&start, &remote.folder) };
        Ok(Self { stream, home, known_folders: [start, "/".into()].into(), words })
    }

    /// `None` if there is no such file.
    pub fn size(&mut self, path: &str) -> Result<Option<u64>, Error> {
        let size = if_there(self.stream.size(path)).map_err(|why| self.words.error("get the size of", path, why))?;
        Ok(size.map(|size| size as u64))
    }

    pub fn modified(&mut self, path: &str) -> Result<Option<Timestamp>, Error> {
        let time = if_there(self.stream.mdtm(path)).map_err(|why| self.words.error("get the time of", path, why))?;
        let since_epoch = |time: jiff::civil::DateTime| time.duration_since(jiff::civil::date(1970, 1, 1).into());
        Ok(time.map(|time| Timestamp::new(since_epoch(time).as_secs(), 0)))
    }

    pub fn names(&mut self, folder: &str) -> Result<Vec<Vec<u8>>, Error> {
        let failed = |why| self.words.error("list", folder, why);
        self.stream.cwd(folder).map_err(failed)?;
        let opened = match self.stream.custom_data_command("NLST", &[Status::AboutToSend, Status::AlreadyOpen]) {
            // This is how some servers say that a folder is empty.
            Err(FtpError::UnexpectedResponse(reply)) if reply.status == Status::RequestFileActionIgnored => None,
            opened => if_there(opened).map_err(failed)?,
        };
        let Some((_, mut data)) = opened else { return Ok(Vec::new()) };
        let mut listing = Vec::new();
        drain(&mut data, failed, &mut |piece| {
            listing.extend(piece);
            let too_long = || Error::refused(format!("the listing of {} is over 64 MiB", self.words.show(folder)));
            (listing.len() <= LARGEST_LISTING).then_some(()).ok_or_else(too_long)
        })?;
        data.finish().map_err(failed)?;
        let lines = listing.split(|byte| b"\r\n".contains(byte));
        Ok(lines
            .filter_map(|line| line.rsplit(|&byte| byte == b'/').next())
            .filter(|name| !name.is_empty())
            .map(Vec::from)
            .collect())
    }

    pub fn read(&mut self, path: &str, sink: Sink) -> Result<(), Error> {
        let failed = |why| self.words.error("read", path, why);
        let mut data = self.stream.retr_as_stream(path).map_err(failed)?;
        drain(&mut data, failed, sink)?;
        data.finish().map_err(failed)
    }

    /// Writes under `hidden` or, if the server will not have that name, under a plainer one. Returns the path that it
    /// took. After an error, nothing is left there if the server can still be asked.
    pub fn write_temporary(&mut self, hidden: &str, source: Source) -> Result<String, Error> {
        let mut first_refusal = None;
        for path in [hidden.to_owned()].into_iter().chain(plainer_names(hidden)) {
            let mut has_begun = false;
            let written = self.write(&path, &mut |sink| {
                has_begun = true;
                source(sink)
            });
            match written {
                Ok(()) => return Ok(path),
                Err(error) if error.kind == ErrorKind::Refused && !has_begun => _ = first_refusal.get_or_insert(error),
                Err(error) => {
                    _ = self.remove(&path);
                    return Err(error);
                }
            }
        }
        Err(first_refusal.unwrap_or_else(|| Error::refused("the server takes no temporary name")))
    }

    fn write(&mut self, path: &str, source: Source) -> Result<(), Error> {
        let failed = |why| self.words.error("write", path, why);
        let mut data = self.stream.put_with_stream(path).map_err(failed)?;
        let (mut size, mut has_broken) = (0, false);
        let mut broken = |why| {
            has_broken = true;
            failed(FtpError::ConnectionError(why))
        };
        let written = source(&mut |piece| {
            size += piece.len() as u64;
            data.write_all(piece).map_err(&mut broken)
        });
        // For an empty file, this is what starts TLS.
        let written = written.and_then(|()| data.flush().map_err(&mut broken));
        if let (Ok(()), DataStream::Ssl(tls)) = (&written, data.get_mut()) {
            collect_tickets(tls.mut_ref());
        }
        match (written, data.finish()) {
            // The server's own words say more than the connection that it broke.
            (Err(_), Err(reply @ FtpError::UnexpectedResponse(_))) if has_broken => return Err(failed(reply)),
            (written, finished) => written.and_then(|()| finished.map_err(failed))?,
        }
        // To a server, a data connection that broke can look like the end of the file.
        match self.size(path)? {
            Some(stored) if stored != size => {
                Err(Error::temporary(format!("{} has {stored} of the {size} bytes sent", self.words.show(path))))
            }
            Some(_) => Ok(()),
            // Then it would also hide the files that we must not replace.
            None => Err(Error::refused(format!(
                "the server gives no size for {}; it must allow SIZE",
                self.words.show(path)
            ))),
        }
    }

    pub fn is_folder(&mut self, path: &str) -> Result<bool, Error> {
        Ok(if_there(self.stream.cwd(path)).map_err(|why| self.words.error("open", path, why))?.is_some())
    }

    pub fn rename_new(&mut self, from: &str, to: &str) -> Result<(), Error> {
        match self.size(to)? {
            Some(_) => Err(Error::temporary(format!("cannot rename a file to {}: that name is taken", self.show(to)))),
            None => self.rename(from, to),
        }
    }

    /// Whether it replaces a file depends on the server.
    fn rename(&mut self, from: &str, to: &str) -> Result<(), Error> {
        self.stream.rename(from, to).map_err(|why| self.words.error("rename a file to", to, why))
    }

    pub fn replace(&mut self, from: &str, to: &str) -> Result<(), Error> {
        match self.rename(from, to) {
            // Servers on Windows never rename onto a file. The old one goes only once the new one has its name.
            Err(error) if error.kind == ErrorKind::Refused && self.size(from)?.and(self.size(to)?).is_some() => {
                let aside = format!("{from}.old");
                _ = self.remove(&aside);
                self.rename(to, &aside).or(Err(error))?;
                self.rename(from, to).inspect_err(|_| _ = self.rename(&aside, to))?;
                self.remove(&aside)
            }
            renamed => renamed,
        }
    }

    pub fn remove(&mut self, path: &str) -> Result<(), Error> {
        self.stream.rm(path).map_err(|why| self.words.error("remove", path, why))
    }

    /// Makes any folder above `path` that is missing.
    pub fn make_way_to(&mut self, path: &str) -> Result<(), Error> {
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        if folder.is_empty() || self.known_folders.contains(folder) {
            return Ok(());
        }
        if !self.is_folder(folder)? {
            self.make_way_to(folder)?;
            // Another connection may have made it meanwhile.
            let made = self.stream.mkdir(folder).or_else(|why| self.stream.cwd(folder).or(Err(why)));
            made.map_err(|why| self.words.error("create", folder, why))?;
        }
        self.known_folders.insert(folder.into());
        Ok(())
    }

    pub fn show(&self, path: &str) -> String {
        self.words.show(path)
    }
}

pub fn join(folder: &str, path: &str) -> String {
    if path.is_empty() { folder.into() } else { format!("{}/{path}", folder.trim_end_matches('/')) }
}

fn open(remote: &Remote, tls: Option<rustls::ClientConfig>) -> FtpResult<RustlsFtpStream> {
    let timeout = remote.access.timeout;
    let mut socket = Err(io::ErrorKind::AddrNotAvailable.into());
    let host = remote.server.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let port = remote.server.port().unwrap_or(21);
    for address in std::net::ToSocketAddrs::to_socket_addrs(&(host, port)).map_err(FtpError::ConnectionError)? {
        socket = socket.or_else(|_| dial(address, timeout));
    }
    let socket = socket.map_err(FtpError::ConnectionError)?;
    let is_ipv6 = socket.peer_addr().is_ok_and(|address| address.is_ipv6());
    let mut stream = match tls.map(|config| RustlsConnector::from(Arc::new(config))) {
        None => RustlsFtpStream::connect_with_stream(socket)?,
        Some(tls) if port == IMPLICIT_TLS_PORT => {
            let mut stream = RustlsFtpStream::connect_secure_implicit_with_stream(socket, tls, host)?;
            stream.custom_command("PBSZ 0", &[Status::CommandOk])?;
            stream.custom_command("PROT P", &[Status::CommandOk]).map(|_| stream)?
        }
        Some(tls) => RustlsFtpStream::connect_with_stream(socket)?.into_secure(tls, host)?,
    };
    stream.set_mode(if is_ipv6 { Mode::ExtendedPassive } else { Mode::Passive });
    // Data goes to the host that we called, whichever one its answer names.
    stream.set_passive_nat_workaround(true);
    Ok(stream.passive_stream_builder(move |address| dial(address, timeout).map_err(FtpError::ConnectionError)))
}

fn dial(address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let socket = TcpStream::connect_timeout(&address, timeout)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    socket.set_nodelay(true)?;
    // A firewall would forget the control connection during a long transfer.
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
    Ok(socket)
}

/// Many servers take only a data connection that resumes the session. In TLS 1.3 that uses up an attempt id, and the
/// next one comes on that connection, which the library does not read after an upload.
fn collect_tickets(tls: &mut StreamOwned<ClientConnection, TcpStream>) {
    tls.conn.send_close_notify();
    _ = tls.flush().and_then(|()| tls.sock.shutdown(Shutdown::Write)).and_then(|()| tls.read(&mut [0]));
}

fn drain(data: &mut impl Read, failed: impl Fn(FtpError) -> Error, sink: Sink) -> Result<(), Error> {
    let mut buffer = vec![0; PIECE];
    loop {
        match data.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => sink(&buffer[..count])?,
            Err(why) if why.kind() == io::ErrorKind::Interrupted => {}
            Err(why) => return Err(failed(FtpError::ConnectionError(why))),
        }
    }
}

fn if_there<T>(result: FtpResult<T>) -> FtpResult<Option<T>> {
    match result {
        Err(FtpError::UnexpectedResponse(reply)) if reply.status == Status::FileUnavailable => Ok(None),
        result => result.map(Some),
    }
}

/// Other forms of a hidden name such as `.a.part`, for a server that refuses its dot or its ending.
fn plainer_names(path: &str) -> [String; 2] {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let visible = name.trim_start_matches('.');
    [format!("{folder}{visible}"), format!("{folder}{}.tmp", visible.trim_end_matches(".part"))]
}

impl Words {
    fn show(&self, path: &str) -> String {
        match path.strip_prefix(&self.start).filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => format!("{}{}", self.server, Printable::text(rest)),
            None => format!("{}/{}", self.server, Printable::text(path)),
        }
    }

    fn error(&self, action: &str, path: &str, error: FtpError) -> Error {
        let (kind, why) = match error {
            FtpError::UnexpectedResponse(reply) => {
                let kind = match reply.status.code() {
                    530 => ErrorKind::NotTrusted,
                    ..500 | 552 => ErrorKind::Temporary,
                    _ => ErrorKind::Refused,
                };
                (kind, format!("the server says: {}", self.login.quote(&String::from_utf8_lossy(&reply.body))))
            }
            FtpError::ConnectionError(why) => {
                match (why.kind(), why.get_ref().and_then(|inner| inner.downcast_ref())) {
                    (_, Some(rustls::Error::InvalidCertificate(_))) => {
                        (ErrorKind::NotTrusted, format!("{why}; {}", tls::REMEDY))
                    }
                    (io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut, _) => {
                        (ErrorKind::Temporary, NO_ANSWER.into())
                    }
                    _ => (ErrorKind::Temporary, self.login.quote(&eoj_disk::explain(&why))),
                }
            }
            other => (ErrorKind::Temporary, self.login.quote(&other.to_string())),
        };
        let to = if path.is_empty() { " to" } else { "" };
        Error::new(kind, format!("cannot {action}{to} {}: {why}", self.show(path)))
    }
}
