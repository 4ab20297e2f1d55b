use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use eoj_agent::network::LineEvent;
use eoj_disk::Filter;
use eoj_protocol::wire::{FileRequest, RequestAction};
use eoj_sender::Request;
use tokio::sync::SetOnce;

use super::far_end::Reach;
use super::signals::stop_signal;
use crate::config::Common;
use crate::config::remote::SshFlags;
use crate::config::sending::Connecting;
use crate::config::transfer::{Patterns, Retry};
use crate::failure::{Exit, Failure};
use crate::output::{ListView, Output};

/// List the names, sizes and times of files, at a partner that exports them or over ssh
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  eoj ls hq:\n  eoj ls 'hq:out/*.csv'\n  eoj ls -R me@hq:backups --json")]
pub struct Ls {
    /// A partner or USER@HOST, a colon, and optionally a path there, which may have wildcards
    #[arg(value_name = "FROM:[PATH]")]
    path: OsString,
    /// Also list all that is under its folders
    #[arg(short = 'R', long, short_alias = 'r')]
    recursive: bool,
    /// It always lists as `ls -la` does.
    #[arg(short = 'l', short_aliases = ['a', 'z'], hide = true, action = clap::ArgAction::Count)]
    long: u8,
    #[command(flatten)]
    patterns: Patterns,
    #[command(flatten)]
    ssh: SshFlags,
    #[command(flatten)]
    retry: Retry,
    #[command(flatten)]
    connecting: Connecting,
}

impl Ls {
    pub async fn run(self, common: &Common, output: &Output) -> Result<(), Failure> {
        let ((remote, path), mut wanted) = (self.ssh.parse(&self.path)?, Request::new(Vec::<PathBuf>::new(), ""));
        self.patterns.apply(&mut wanted)?;
        let request = FileRequest {
            paths: vec![path.into_os_string().into_encoded_bytes().into()],
            selection: wanted.selection(),
            action: RequestAction::List { is_recursive: self.recursive },
        };
        Filter::of(&request.selection).map_err(Failure::usage)?;
        let (state, config) =
            (Arc::new(common.open_state()?), self.retry.apply(self.connecting.config(common.state_folder()?)));
        let reach = Reach {
            state: &state,
            config: &config,
            ssh: &self.ssh,
            connect_timeout: self.retry.connect_timeout,
            output,
        };
        let (mut signal, interrupted) =
            (std::pin::pin!(stop_signal()?), || Failure::new(Exit::Interrupted, "interrupted"));
        let far = tokio::select! {
            far = reach.ask(&remote, request) => far?,
            _ = &mut signal => return Err(interrupted()),
        };
        // Set once nobody reads the listing any more.
        let (view, unread) = (ListView::new(output.clone(), &remote.to_string()), SetOnce::new());
        let handle = |event: LineEvent| {
            if let Err(why) = view.show(event) {
                _ = unread.set(why);
            }
        };
        let stop = async {
            tokio::select! {
                _ = signal => {}
                _ = unread.wait() => {}
            }
        };
        let finished = far.line.run(handle, stop).await;
        far.close().await;
        match (unread.into_inner(), finished) {
            (Some(why), _) => Output::unless_unread(why),
            (None, Some(finished)) => finished.failure.map_or(Ok(()), |failure| Err(failure.into())),
            (None, None) => Err(interrupted()),
        }
    }
}
