use std::io::Write;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use eoj_agent::State;
use eoj_disk::Context;
use eoj_protocol::types::{PartnerName, Printable};
use eoj_receiver::Receiver;
use eoj_sender::{Request, Sender};

use super::join::join;
use super::signals::stop_signal;
use crate::failure::Failure;
use crate::invites::issue;
use crate::output::{Output, SenderView};

const SAMPLE_MIB: usize = 64;
const WITHHELD_CHUNKS: u32 = 3;

/// Run a real transfer on this host, with no set-up
///
/// It starts a receiver on loopback in a temporary folder, pairs with it, and leaves out a few chunks
/// on purpose, to show the receiver asking for them. Your own key, partners and files are not touched.
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  eoj demo\n  eoj demo ~/Videos")]
pub struct Demo {
    /// What to send [default: a generated file of 64 MiB]
    #[arg(value_name = "PATH")]
    sources: Vec<PathBuf>,
}

impl Demo {
    pub async fn run(self, output: &Output) -> Result<(), Failure> {
        let stop = stop_signal()?;
        let temp =
            tempfile::Builder::new().prefix("eoj-demo-").tempdir().context("make a folder in", std::env::temp_dir)?;
        let (hq, branch, inbox) = (temp.path().join("hq"), temp.path().join("branch"), temp.path().join("incoming"));
        let sources = if self.sources.is_empty() { vec![sample(temp.path())?] } else { self.sources };

        let mut config = eoj_receiver::Config::new(&hq, &inbox);
        config.listen = Some((Ipv4Addr::LOCALHOST, 0).into());
        let receiver = Receiver::bind(config, |_| {}).await?;
        let address = receiver.address();
        output.note(format!("Started a receiver, hq, on {address}, receiving into {}", Printable::path(&inbox)));

        let transfer = async {
            let name = PartnerName::from_host_name;
            let (invite, _) =
                issue(&State::open(&hq)?, Some(&name("branch")), vec![address.into()], Duration::from_secs(600))?;
            let mut config = eoj_sender::Config::new(&branch);
            join(&State::open(&branch)?, &invite, name("hq"), &config).await?;
            output.note("Paired a sender, branch, with it by invite. Each has proved its key to the other.");

            config.withhold = WITHHELD_CHUNKS;
            let mut request = Request::new(sources, "hq");
            // A demo of the folder that the demo is in must not send its own copy.
            request.exclude.extend(temp.path().file_name().map(|name| name.to_string_lossy().into_owned()));
            let view = Arc::new(SenderView::narrating(output.clone(), &request));
            if output.is_terminal() {
                tokio::spawn(super::send::measure(config.clone(), request.clone(), view.clone()));
            }
            let showing = view.clone();
            let sent = Sender::new(config, move |event| showing.show(event))
                .await?
                .send(request, async { _ = stop.await })
                .await;
            view.clear();
            Ok::<_, Failure>(sent?)
        };
        let mut outcome = Err(Failure::usage("the receiver stopped early"));
        receiver.run(async { outcome = transfer.await }).await?;
        output.summary(&outcome?);
        output.note("\nThe temporary folder is being removed. For two real hosts, see `eoj --help`.");
        Ok(())
    }
}

fn sample(folder: &Path) -> Result<PathBuf, Failure> {
    let path = folder.join("sample.bin");
    let write = || {
        let (mut file, mut block) = (std::fs::File::create(&path)?, vec![0; 1 << 20]);
        (0..SAMPLE_MIB).try_for_each(|_| {
            fastrand::fill(&mut block);
            file.write_all(&block)
        })
    };
    write().context("write", || &path)?;
    Ok(path)
}
