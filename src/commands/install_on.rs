use std::time::Duration;

use clap::Args;
use eoj_disk::Context;
use eoj_disk::pipes::Pipes;
use eoj_protocol::types::Printable;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};

use super::signals::stop_signal;
use crate::config::remote::{Shell, SshHost};
use crate::config::units;
use crate::failure::{Exit, Failure};
use crate::output::Output;
use crate::ssh::{Ended, Ssh, skip_to};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const MARK: &str = "eoj-install:";

/// It has no quote, backslash, `!` or line end, so any shell hands it to sh unchanged. The copy gets its name only once it
/// is whole, and has run.
const SCRIPT: &str = concat!(
    r#"d="$HOME/.local/bin"; t="$d/.eoj.$$"; mkdir -p "$d" || exit 1; cat >"$t" && chmod 755 "$t" || { rm -f "$t"; exit 1; }; "#,
    r#"if [ $(wc -c <"$t") -ne SIZE ]; then rm -f "$t"; exit 1; fi; "#,
    r#"if v=$("$t" --version 2>&1); then sync "$t" 2>/dev/null; mv -f "$t" "$d/eoj" && echo "MARK done $d/eoj"; "#,
    r#"else rm -f "$t"; echo "MARK unfit $(uname -sm): $v"; fi"#,
);

/// Copy this program to a host that ssh can reach, as ~/.local/bin/eoj there
///
/// It needs no root, and leaves a package's eoj as it is. If this build cannot run there, it says what to build.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  eoj install-on me@hq.example.com")]
pub struct InstallOn {
    /// As ssh takes it
    #[arg(value_name = "[USER@]HOST")]
    host: SshHost,
    /// The command that logs in, such as 'ssh -p 2222' [default: ssh]
    #[arg(short = 'e', long, value_name = "COMMAND")]
    rsh: Option<String>,
    /// How long ssh may take to connect
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    connect_timeout: Option<Duration>,
}

impl InstallOn {
    pub async fn run(self, output: &Output) -> Result<(), Failure> {
        let ssh = Ssh::new(self.host, Shell { rsh: self.rsh, remote_eoj: None }, self.connect_timeout, output)?;
        let stop = stop_signal()?;
        let path = tokio::select! {
            installed = install(&ssh) => installed?,
            _ = stop => return Err(Failure::new(Exit::Interrupted, "interrupted; nothing was installed")),
        };
        let host = ssh.host.to_string();
        output.result(
            || format!("installed eoj {VERSION} on {host}, as {path}"),
            || json!({"event": "installed", "host": host, "path": path, "version": VERSION}),
        );
        Ok(())
    }
}

/// Gives its path there.
async fn install(ssh: &Ssh) -> Result<String, Failure> {
    let program = std::env::current_exe().and_then(std::fs::read).context("read", || "this program")?;
    let script = SCRIPT.replace("SIZE", &program.len().to_string()).replace("MARK", MARK);
    let (process, Pipes { input, mut output }) = ssh.start(&format!("sh -c '{script}'"), true)?;
    // If it stops reading, its status says why.
    let copy = async move { _ = output.write_all(&program).await };
    let read = async {
        let (mut input, mut result) = (BufReader::new(input), Vec::new());
        skip_to(&mut input, MARK.as_bytes()).await.ok()?;
        input.take(2000).read_to_end(&mut result).await.ok()?;
        Some(Printable(result.trim_ascii().split(|&byte| byte == b'\n').next()?).to_string())
    };
    let ((), result) = tokio::join!(copy, read);
    let host = &ssh.host;
    match (result.as_deref().and_then(|result| result.split_once(' ')), process.end().await) {
        (Some(("done", path)), _) => Ok(path.into()),
        (Some(("unfit", why)), _) => Err(Failure::new(
            Exit::NotDelivered,
            format!(
                "this eoj is built for {} {}, and does not run on {host} ({why}). Build eoj {VERSION} there from its source, \
                 with `cargo install --locked --path .`, or build it for that system and copy it to ~/.local/bin/eoj",
                std::env::consts::OS,
                std::env::consts::ARCH
            ),
        )),
        (_, Ended::NoLogin(failure)) => Err(failure),
        (_, Ended::Command { code, said }) => {
            let why = said.last().cloned().unwrap_or_else(|| format!("its shell has ended with status {code}"));
            Err(Failure::new(Exit::NotDelivered, format!("cannot write ~/.local/bin/eoj on {host}: {why}")))
        }
    }
}
