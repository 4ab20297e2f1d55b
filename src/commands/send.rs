use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use eoj_sender::{Config, Request, Sender, Stream};

use super::signals::stop_signal;
use crate::config::sending::{OnConflict, Speed};
use crate::config::{Common, units, values};
use crate::failure::Failure;
use crate::output::{Output, SenderView};

const AFTER_HELP: &str = "\
Examples:
  eoj send backup.tar hq:                 arrives as DIR/<this host>/backup.tar
  eoj send photos hq:in                   arrives as DIR/<this host>/in/photos/...
  eoj send photos/ hq:in --exclude '*.tmp'   only what is in the folder, as with rsync
  eoj send --from-command 'pg_dump db' --stdin-name db.sql hq:";

/// Send files and folders, and wait for the receipts
///
/// It reconnects by itself. If it is stopped, the same command goes on from where it was.
#[derive(Debug, Args)]
#[command(override_usage = "eoj send [OPTIONS] <PATH>... <PARTNER:[FOLDER]>", after_help = AFTER_HELP)]
pub struct Send {
    /// What to send (- for standard input), and last the partner, a colon, and optionally a folder there
    #[arg(required = true, value_name = "PATH")]
    arguments: Vec<OsString>,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    streams: Streams,
    #[command(flatten)]
    retry: Retry,
    #[command(flatten)]
    speed: Speed,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Files")]
struct Files {
    /// Send only what matches; may be repeated
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// Leave out what matches, even if it is included; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// List what would be offered, and contact nobody
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Add to each job's signed manifest; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::key_and_value)]
    meta: Vec<(String, String)>,
    /// Remove each file once it has a receipt, unless it has changed. Folders stay
    #[arg(long)]
    remove_source_files: bool,
    /// What to do when a name is taken. The same content is no conflict
    #[arg(long, value_name = "ACTION", value_enum, default_value_t)]
    on_conflict: OnConflict,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Streams")]
struct Streams {
    /// Send what a shell command prints. It is published only if the command exits 0
    #[arg(long, value_name = "COMMAND", requires = "stdin_name")]
    from_command: Option<OsString>,
    /// The file name for --from-command or -. A pipe cannot tell a dead writer from a finished one, so prefer the first
    #[arg(long, value_name = "NAME", conflicts_with_all = ["dry_run", "remove_source_files", "include", "exclude"])]
    stdin_name: Option<PathBuf>,
}

impl Streams {
    /// Takes `-` out of `sources`.
    fn into_stream(self, sources: &mut Vec<OsString>) -> Result<Option<Stream>, Failure> {
        let has_dash = sources.extract_if(.., |source| source == "-").count() > 0;
        match (self.from_command, has_dash, self.stdin_name) {
            (None, false, None) => Ok(None),
            (Some(command), false, Some(name)) => Ok(Some(Stream::from_command(name, command))),
            (None, true, Some(name)) => Ok(Some(Stream::from_standard_input(name))),
            (_, _, None) => Err(Failure::usage("standard input needs a name to arrive under; give --stdin-name NAME")),
            _ => Err(Failure::usage("--stdin-name goes with either - or --from-command")),
        }
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Patience")]
struct Retry {
    /// How long to wait for the first connection [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    connect_timeout: Option<Duration>,
    /// How long to keep trying after the last progress [default: 10m, but a full disk ends it at once]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    retry_for: Option<Duration>,
}

impl Send {
    pub async fn run(mut self, common: &Common, output: &Output) -> Result<(), Failure> {
        let (partner, folder) =
            values::destination(&self.arguments.pop().unwrap_or_default()).map_err(Failure::usage)?;
        if let Some(warning) = values::tilde_warning(&partner, &folder) {
            output.warning(warning);
        }
        let (is_dry_run, config) = (self.files.dry_run, self.config(common.state_folder()?));
        let stream = self.streams.into_stream(&mut self.arguments)?;
        if self.arguments.is_empty() && stream.is_none() {
            return Err(Failure::usage(format!("name something to send, as in `eoj send FILE {partner}:`")));
        }
        let mut request = self.files.into_request(self.arguments, partner, folder);
        request.stream = stream;
        let view = Arc::new(SenderView::new(output.clone(), &request));
        let showing = view.clone();
        let sender = Sender::new(config.clone(), move |event| showing.show(event)).await?;
        if is_dry_run {
            output.dry_run_summary(&sender.list(request).await?);
            return Ok(());
        }

        let stop = stop_signal()?;
        if output.is_terminal() && request.stream.is_none() {
            tokio::spawn(measure(config, request.clone(), view.clone()));
        }
        let sent = sender.send(request, async { _ = stop.await }).await;
        view.clear();
        output.summary(&sent?);
        Ok(())
    }

    fn config(&self, state: PathBuf) -> Config {
        let mut config = self.speed.config(state);
        config.connect_timeout = self.retry.connect_timeout.unwrap_or(config.connect_timeout);
        config.retry_for = self.retry.retry_for;
        config
    }
}

impl Files {
    fn into_request(self, sources: Vec<OsString>, partner: String, folder: PathBuf) -> Request {
        let mut request = Request::new(sources, partner);
        request.folder = folder;
        request.include = self.include;
        request.exclude = self.exclude;
        request.meta = self.meta;
        request.remove_sources = self.remove_source_files;
        request.on_conflict = self.on_conflict.into();
        request
    }
}

/// The send walks only a little ahead of itself, so the bar gets its total from a silent dry run.
pub async fn measure(config: Config, request: Request, view: Arc<SenderView>) {
    let Ok(counter) = Sender::new(config, |_| {}).await else { return };
    let counted = counter.list(request).await;
    if let Some(summary) = counted.as_ref().map_or_else(eoj_sender::Error::summary, Some) {
        view.set_total(summary.bytes);
    }
}
