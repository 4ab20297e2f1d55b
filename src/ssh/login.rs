//! From a new `ssh` to a far eoj that has proved its key.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use eoj_disk::pipes::{Input, Output, Pipes};
use eoj_disk::system;
use eoj_protocol::types::{KeyPair, PartnerName, Printable};
use eoj_protocol::wire::{Challenge, KeyProof, LOGIN_MARK, Login, LoginAnswer, Message, Operation, Ready};
use eoj_transport::Pipe;
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};

use super::client::{Ended, Ssh, SshProcess};
use super::messages;
use crate::failure::{Exit, Failure};

/// Of a login script's text.
const MOST_SKIPPED: usize = 4 << 20;

pub struct LoggedIn {
    pub process: SshProcess,
    pub pipe: Pipe,
    pub ready: Ready,
}

struct Answered {
    process: SshProcess,
    input: BufReader<Input>,
    output: Output,
    answer: LoginAnswer,
}

pub async fn log_in(
    ssh: &Ssh,
    key: &KeyPair,
    operation: Operation,
    ports: Option<(u16, u16)>,
    is_attended: bool,
) -> Result<LoggedIn, Failure> {
    let own = Challenge::new(key.public());
    let login = Login { challenge: own, host_name: system::host_name(), ports, operation };
    let Answered { process, input, mut output, answer } = ask(ssh, login, is_attended).await?;
    let ready = match answer {
        LoginAnswer::Ready(ready) if ready.proof.is_from(ready.challenge, own) => *ready,
        _ => return Err(Failure::new(Exit::NotTrusted, format!("the eoj on {} has not proved its key", ssh.host))),
    };
    // If this fails, so does the first use of the pipe.
    _ = messages::send(&mut output, Message::KeyProof(KeyProof::new(key, own, ready.challenge))).await;
    let address = SocketAddr::new(ready.address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), 0);
    Ok(LoggedIn { process, pipe: Pipe::start(input, output, ready.challenge.key, address), ready })
}

pub async fn ask_for_invite(ssh: &Ssh, key: &KeyPair, name: Option<PartnerName>) -> Result<String, Failure> {
    let (challenge, operation) = (Challenge::new(key.public()), Operation::Pair { name });
    let login = Login { challenge, host_name: system::host_name(), ports: None, operation };
    let Answered { process, output, answer, .. } = ask(ssh, login, true).await?;
    drop(output);
    process.end().await;
    match answer {
        LoginAnswer::Invite(invite) => Ok(invite),
        _ => Err(Failure::new(Exit::NotDelivered, format!("the eoj on {} has answered with no invite", ssh.host))),
    }
}

/// Its answer is no refusal.
async fn ask(ssh: &Ssh, login: Login, is_attended: bool) -> Result<Answered, Failure> {
    let (process, Pipes { input, mut output }) = ssh.start(&ssh.eoj_command(), is_attended)?;
    let mut input = BufReader::new(input);
    // If ssh has ended already, what it has said is the better reason.
    _ = messages::send(&mut output, Message::Login(login)).await;
    let has_started = skip_to(&mut input, LOGIN_MARK).await.is_ok();
    let answer = if has_started { Some(messages::receive(&mut input).await) } else { None };
    let failure = match answer {
        Some(Ok(Message::LoginAnswer(LoginAnswer::Refused(mut refusal)))) => {
            refusal.text = format!("on {}: {}", ssh.host, Printable::text(&refusal.text));
            Some(refusal.into())
        }
        Some(Ok(Message::LoginAnswer(answer))) => return Ok(Answered { process, input, output, answer }),
        Some(Err(why)) if why.kind() == io::ErrorKind::UnexpectedEof => None,
        Some(_) => {
            Some(Failure::new(Exit::NotDelivered, format!("cannot read what the eoj on {} has answered", ssh.host)))
        }
        None => None,
    };
    drop((input, output));
    let ended = process.end().await;
    Err(failure.unwrap_or_else(|| explain(ssh, ended, has_started)))
}

/// Reads up to the end of `mark`.
pub async fn skip_to(input: &mut BufReader<impl AsyncRead + Unpin>, mark: &[u8]) -> io::Result<()> {
    let mut seen = Vec::new();
    while !seen.ends_with(mark) {
        if seen.len() > MOST_SKIPPED {
            return Err(io::ErrorKind::InvalidData.into());
        }
        seen.push(input.read_u8().await?);
    }
    Ok(())
}

fn explain(ssh: &Ssh, ended: Ended, has_started: bool) -> Failure {
    let (host, install) = (&ssh.host, ssh.install_line());
    let (code, said) = match ended {
        Ended::NoLogin(failure) => return failure,
        Ended::Command { code, said } => (code, said),
    };
    let last_words = said.last().map(|line| format!(": {line}")).unwrap_or_default();
    if has_started {
        Failure::new(Exit::Temporary, format!("the eoj on {host} has ended with status {code}{last_words}"))
    } else if said.iter().any(|line| line.contains("unrecognized subcommand")) {
        Failure::usage(format!("the eoj on {host} is too old for this; run `{install}`"))
    } else if code == 127 {
        Failure::usage(format!("there is no eoj on {host}; run `{install}`, or say where it is with --remote-eoj"))
    } else {
        Failure::usage(format!(
            "eoj did not start on {host} (status {code}{last_words}); if it is missing or damaged, run `{install}`"
        ))
    }
}
