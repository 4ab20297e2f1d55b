use std::net::SocketAddr;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use eoj_protocol::types::Printable;
use eoj_receiver::{Config, Receiver};
use eoj_store::State;
use serde_json::json;

use super::invite::{issue, own_addresses};
use super::signals::{Signal, stop_signal};
use crate::config::{Common, units, values};
use crate::failure::{Exit, Failure};
use crate::output::{Output, ReceiverView};

/// Take files from partners, until stopped
///
/// Each partner's files land in a folder of its name under DIR. A file appears there whole, or not at all.
#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  eoj receive /srv/incoming\n  eoj receive /srv/incoming --owner-group erp --file-mode 660 --dir-mode 770"
)]
pub struct Receive {
    /// Created if it is missing
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Where to listen, on UDP [default: every address, port 4365]
    #[arg(long, value_name = "ADDR:PORT", value_parser = values::listen_address)]
    listen: Option<SocketAddr>,
    /// How long to wait before asking again for missing chunks [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    recheck: Option<Duration>,
    /// How long to keep an unfinished file that nobody resumes [default: 7d]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    keep_partials: Option<Duration>,
    /// Never replace a file, even if the sender asks
    #[arg(long)]
    no_overwrite: bool,
    /// Permissions for files, in octal [default: the source's]
    #[arg(long, value_name = "MODE", value_parser = values::mode, help_heading = "For a consumer that runs as another user")]
    file_mode: Option<u16>,
    /// Permissions for folders, in octal [default: the source's]
    #[arg(long, value_name = "MODE", value_parser = values::mode, help_heading = "For a consumer that runs as another user")]
    dir_mode: Option<u16>,
    /// The group of all that is delivered
    #[arg(long, value_name = "GROUP", help_heading = "For a consumer that runs as another user")]
    owner_group: Option<String>,
    /// The most to take in from all partners, such as 200Mbit or 25MB/s
    #[arg(long, value_name = "RATE", value_parser = units::rate, help_heading = "Speed")]
    bwlimit: Option<NonZeroU64>,
    /// Memory to stay within [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size, help_heading = "Speed")]
    memory: Option<u64>,
    /// Threads that hash and write [default: one for each core, up to 8]
    #[arg(long, value_name = "N", help_heading = "Speed")]
    threads: Option<NonZeroUsize>,
}

impl Receive {
    pub async fn run(self, common: &Common, output: &Output) -> Result<(), Failure> {
        let stop = stop_signal()?;
        let config = self.into_config(common.state_folder()?);
        let (view, folder) = (ReceiverView::new(output.clone()), config.folder.clone());
        let receiver = Receiver::bind(config, move |event| view.show(event)).await?;
        announce(&common.open_state()?, receiver.address(), &folder, output)?;

        let mut signal = Signal::Terminate;
        receiver.run(async { signal = stop.await }).await?;
        if signal == Signal::Interrupt {
            Err(Failure::new(Exit::Interrupted, "interrupted; unfinished files are kept"))
        } else {
            Ok(())
        }
    }

    fn into_config(self, state: PathBuf) -> Config {
        let mut config = Config::new(state, self.folder);
        config.listen = self.listen;
        config.memory = self.memory.unwrap_or(config.memory);
        config.threads = self.threads;
        config.bandwidth_limit = self.bwlimit;
        config.recheck = self.recheck.unwrap_or(config.recheck);
        config.keep_partials = self.keep_partials.unwrap_or(config.keep_partials);
        config.allow_overwrite = !self.no_overwrite;
        config.file_mode = self.file_mode;
        config.folder_mode = self.dir_mode;
        config.group = self.owner_group;
        config
    }
}

fn announce(state: &State, address: SocketAddr, folder: &std::path::Path, output: &Output) -> Result<(), Failure> {
    let folder = Printable::path(folder).to_string();
    output.step(
        || format!("receiving into {folder}, on {address} (UDP)"),
        || json!({"event": "listening", "address": address.to_string(), "folder": folder, "key": state.key.public().to_string()}),
    );
    if state.ledger.read(|tables| tables.partners())?.iter().any(|partner| partner.accepts) {
        return Ok(());
    }
    // An invite is a secret, so it goes to a person and never to a log.
    if output.is_terminal() {
        let (invite, _) = issue(state, None, own_addresses(address), Duration::from_secs(3600))?;
        output.note(format!(
            "No host may send here yet. To pair one, run this on it within an hour:\n\n  eoj join {invite}\n"
        ));
    } else {
        output.note(format!(
            "no host may send here yet; run `eoj invite NAME --state {}`",
            Printable::path(&state.folder)
        ));
    }
    Ok(())
}
