use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use eoj_bridge::chunks::{Assembler, Conflict, Done, Goal, Location, Scan, Settings};
use eoj_bridge::{Error, ErrorKind};
use eoj_disk::{RealDisk, names};
use tokio_util::sync::CancellationToken;

use super::signals::{Signal, until_stopped};
use crate::config::{Common, location, units, values};
use crate::failure::{Exit, Failure};
use crate::output::Output;

const AFTER_HELP: &str = "\
Examples:
  eoj assemble /sap/in /data/whole
  eoj assemble ftp://pi@ftp.example.com/out /data/whole --password-file pi.secret --once --delete
  eoj assemble /sap/in --rename-only";

/// Wait for .eoj lists, and join each one's chunk files, whole and once
///
/// NAME.eoj names its chunks in order, one a line, and gives OUT/NAME. Hashes in NAME.b3 are checked if it is there.
#[derive(Debug, Args)]
#[command(after_help = AFTER_HELP)]
pub struct Assemble {
    /// The folder or FTP address with the chunks
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The folder for joined files. Created if it is missing
    #[arg(required_unless_present = "rename_only")]
    out: Option<PathBuf>,
    /// Make one pass. Exit 75 if a job is incomplete, and 1 if one is refused
    #[arg(long)]
    once: bool,
    /// How long to wait before looking again at an incomplete job
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = units::duration)]
    recheck: Duration,
    /// How long a file with no hash must go unchanged
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = units::duration)]
    settle: Duration,
    /// Where a finished job's files go. For FTP it is on the server, and starts from DIR [default: DIR/done]
    #[arg(long, value_name = "DIR")]
    done_dir: Option<PathBuf>,
    /// Delete them instead
    #[arg(long, alias = "remove-source-files", conflicts_with = "done_dir")]
    delete: bool,
    /// What to do when the name in OUT is taken. The same content is no conflict
    #[arg(long, value_name = "ACTION", value_enum, default_value_t, conflicts_with = "rename_only")]
    on_conflict: OnConflict,
    /// Permissions for joined files, in octal [default: the first chunk's, or 644 from FTP]
    #[arg(long, value_name = "MODE", value_parser = values::mode, conflicts_with = "rename_only")]
    file_mode: Option<u16>,
    /// Join nothing, and add --chunk-ext to each chunk's name, in order, for another program to pick up
    #[arg(long, conflicts_with = "out")]
    rename_only: bool,
    /// For --rename-only
    #[arg(long, value_name = "EXT", default_value = ".ch", value_parser = names::ending, conflicts_with = "out")]
    chunk_ext: String,
    #[command(flatten)]
    ftp: location::Ftp,
}

#[derive(Debug, Clone, Copy, Default, ValueEnum)]
enum OnConflict {
    #[default]
    Fail,
    Overwrite,
    Rename,
}

impl Assemble {
    pub fn is_agent(&self) -> bool {
        !self.once
    }

    pub async fn run(self, common: &Common, output: &Output) -> Result<(), Failure> {
        let made = self.out.iter().chain(&self.done_dir).filter(|folder| !location::is_address(folder));
        let mut warnings: Vec<_> = made.filter_map(|folder| values::partner_warning("assemble", folder)).collect();
        let (once, settings, state, output) = (self.once, self.into_settings()?, common.open_state()?, output.clone());
        warnings.extend(state.warning());
        for warning in warnings {
            output.agent_warning(&warning);
        }
        let (pass, signal) = until_stopped(move |stop| {
            let (recheck, showing) = (settings.recheck, output.clone());
            let between_looks = Duration::from_secs(if matches!(settings.from, Location::Folder(_)) { 1 } else { 10 });
            let assembler = Assembler::new(RealDisk::shared(), state, settings, stop.clone(), move |event| {
                crate::output::chunks::assembly(&showing, event)
            })?;
            if once {
                pass_once(assembler, stop)
            } else {
                keep_going(assembler, between_looks.min(recheck), recheck, stop, &output)
            }
        })
        .await?;
        match pass {
            Err(error) if error.kind == ErrorKind::Stopped && !once && signal == Some(Signal::Terminate) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(Scan { refused: 0, incomplete: 0, .. }) => Ok(()),
            Ok(Scan { refused, incomplete, .. }) => {
                let exit = if refused > 0 { Exit::NotDelivered } else { Exit::Temporary };
                Err(Failure::new(
                    exit,
                    format!("not every job is finished: {incomplete} incomplete, {refused} refused"),
                ))
            }
        }
    }

    fn into_settings(self) -> Result<Settings, Failure> {
        if self.out.iter().chain(&self.done_dir).any(|folder| location::is_address(folder)) {
            return Err(Failure::usage(
                "only DIR can be an address; OUT is a folder here, and --done-dir one beside the chunks",
            ));
        }
        let on_conflict = match self.on_conflict {
            OnConflict::Fail => Conflict::Fail,
            OnConflict::Overwrite => Conflict::Overwrite,
            OnConflict::Rename => Conflict::Rename,
        };
        let goal = match self.out {
            Some(into) => Goal::Join { into, on_conflict, mode: self.file_mode },
            None => Goal::Rename { ending: self.chunk_ext },
        };
        let done = if self.delete { Done::Delete } else { Done::Move(self.done_dir) };
        // One pass must not come back to a job that it has reported.
        let recheck = if self.once { Duration::MAX } else { self.recheck };
        Ok(Settings { from: self.ftp.location(self.folder)?, goal, done, settle: self.settle, recheck })
    }
}

/// It waits for jobs that are too new to judge, but not for those that come meanwhile.
fn pass_once(mut assembler: Assembler, stop: &CancellationToken) -> Result<Scan, Error> {
    let pass = assembler.pass()?;
    let Some(wait) = pass.settles_in else { return Ok(pass) };
    pause(wait, stop);
    assembler.pass()
}

fn keep_going(
    mut assembler: Assembler,
    between_looks: Duration,
    recheck: Duration,
    stop: &CancellationToken,
    output: &Output,
) -> Result<Scan, Error> {
    output.step(|| "waiting for .eoj files".into(), || serde_json::json!({"event": "assembling"}));
    while !stop.is_cancelled() {
        let wait = match assembler.pass() {
            Ok(pass) => pass.settles_in.map_or(between_looks, |wait| wait.min(between_looks)),
            Err(error) if error.kind == ErrorKind::Stopped => break,
            Err(error) => {
                output.agent_warning(&format!("{error}; trying again"));
                recheck
            }
        };
        pause(wait, stop);
    }
    Err(Error::stopped())
}

fn pause(time: Duration, stop: &CancellationToken) {
    tokio::runtime::Handle::current().block_on(stop.run_until_cancelled(async { tokio::time::sleep(time).await }));
}
