//! Runs an operator's command. What a partner chose reaches it only as input and in variables.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::notice::{Notice, NoticeFormat};
use crate::console::{self, Stream};

pub const FORWARD_PASSWORD: &str = "EOJ_FORWARD_PASSWORD";
pub const HTTP_TOKEN: &str = "EOJ_HTTP_TOKEN";
/// The kernel limits a process's environment. The notice has them all.
const MOST_FILES_IN_VARIABLES: usize = 100;

/// The error says how it failed.
pub async fn run(command: &OsStr, limit: Duration, notice: &Notice, format: NoticeFormat) -> Result<(), String> {
    let (child, output) = start(command, notice, format).map_err(|why| format!("cannot start the command: {why}"))?;
    let mut running = Running(child);
    let ended = tokio::select! {
        ended = tokio::time::timeout(limit, running.0.wait()) => ended,
        never = relay(output.as_ref()) => match never {},
    };
    drop(running);
    if let Some(output) = output {
        _ = relay_the_rest(output);
    }
    match ended {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(format!("the command failed ({status})")),
        Ok(Err(why)) => Err(format!("cannot learn how the command ended: {why}")),
        Err(_) => Err(format!("the command was stopped after {}, its time limit", humantime::format_duration(limit))),
    }
}

/// With its output, if that must be relayed.
fn start(command: &OsStr, notice: &Notice, format: NoticeFormat) -> io::Result<(Child, Option<pipe::Receiver>)> {
    // Unlike a pipe, this is whole even if we die, and never blocks on a command that does not read it.
    let input = File::from(memfd_create("notice", MemfdFlags::CLOEXEC)?);
    input.write_all_at(notice.write(format).as_bytes(), 0)?;
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(command).envs(variables(notice)).stdin(input).process_group(0);
    // A command that logs its `EOJ_` variables must not log these.
    shell.env_remove(FORWARD_PASSWORD).env_remove(HTTP_TOKEN);
    // Our standard output is for results.
    if !console::is_detached() {
        return Ok((shell.stdout(io::stderr()).spawn()?, None));
    }
    // By way of our queue, or a log that nobody reads would stall the command.
    let (output, input) = io::pipe()?;
    let output = pipe::Receiver::from_owned_fd(output.into())?;
    Ok((shell.stdout(input.try_clone()?).stderr(input).spawn()?, Some(output)))
}

async fn relay(output: Option<&pipe::Receiver>) -> Infallible {
    let mut buffer = vec![0; 1 << 16];
    while let Some(output) = output
        && output.readable().await.is_ok()
    {
        match output.try_read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => _ = Stream::Error.write(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => break,
        }
        tokio::task::yield_now().await;
    }
    std::future::pending().await
}

/// What the command has left running may outlive us, and would die at its next write if the pipe ended with us.
fn relay_the_rest(output: pipe::Receiver) -> io::Result<()> {
    const LARGEST_PIPE: u64 = 1 << 20;
    let mut output = File::from(output.into_nonblocking_fd()?).take(LARGEST_PIPE + 1);
    if io::copy(&mut output, &mut Stream::Error).is_ok_and(|length| length <= LARGEST_PIPE) {
        return Ok(());
    }
    let output = output.into_inner();
    rustix::io::ioctl_fionbio(&output, false)?;
    Command::new("cat").stdin(output).stdout(io::stderr()).process_group(0).spawn().map(drop)
}

/// Ends the command and all that it started, unless it has ended by itself.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
}

fn variables(notice: &Notice) -> Vec<(String, OsString)> {
    let text = |value: &str| OsString::from(value.replace('\0', "\u{fffd}"));
    let mut all: Vec<(String, OsString)> =
        notice.fields().into_iter().map(|(name, _, value)| (name.into(), text(&value))).collect();
    all.extend(notice.meta.pairs().iter().map(|(key, value)| (format!("meta_{key}"), text(value))));
    all.push(("files".into(), notice.files.len().to_string().into()));
    let numbered = (1..=MOST_FILES_IN_VARIABLES).map(|number| format!("_{number}")).zip(&notice.files);
    for (suffix, file) in notice.files.first().map(|first| (String::new(), first)).into_iter().chain(numbered) {
        all.push((format!("path{suffix}"), file.path.clone().into()));
        all.push((format!("size{suffix}"), file.size.to_string().into()));
        all.extend(file.hash.map(|hash| (format!("hash{suffix}"), hash.to_string().into())));
    }
    let name =
        |name: String| format!("EOJ_{}", name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    all.into_iter().map(|(key, value)| (name(key), value)).collect()
}
