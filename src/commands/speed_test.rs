use std::time::Duration;

use clap::Args;
use eoj_sender::Sender;

use super::signals::stop_signal;
use crate::config::sending::Link;
use crate::config::{Common, units};
use crate::failure::{Exit, Failure};
use crate::output::{self, Output};

const AFTER_HELP: &str = "\
Examples:
  eoj speedtest hq
  eoj speedtest hq --time 30s --connections 4";

/// Measure the link to a partner, and say what limits it
///
/// It sends a few seconds of data that is neither read from a disk nor stored on one.
#[derive(Debug, Args)]
#[command(after_help = AFTER_HELP)]
pub struct SpeedTest {
    /// A partner that this host can send to
    partner: String,
    /// How long to send for, from 4s to 1h [default: 5s, more on a long link]
    #[arg(long, value_name = "TIME", value_parser = time)]
    time: Option<Duration>,
    /// How long to wait for the connection [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    connect_timeout: Option<Duration>,
    #[command(flatten)]
    link: Link,
}

/// Less is too short to tell what the limit is.
fn time(text: &str) -> Result<Duration, String> {
    let time = units::duration(text)?;
    let allowed = Duration::from_secs(4)..=Duration::from_secs(3600);
    if allowed.contains(&time) { Ok(time) } else { Err("give a time from 4s to 1h".into()) }
}

impl SpeedTest {
    pub async fn run(self, common: &Common, output: &Output) -> Result<(), Failure> {
        // As it is written for `eoj send`.
        let partner = self.partner.strip_suffix(':').unwrap_or(&self.partner);
        let mut config = self.link.config(common.state_folder()?);
        config.connect_timeout = self.connect_timeout.unwrap_or(config.connect_timeout);
        let showing = output.clone();
        let sender = Sender::new(config, move |event| output::speed_test::speed_test_event(&showing, event)).await?;
        tokio::select! {
            test = sender.speed_test(partner, self.time) => output::speed_test::speed_test(output, partner, &test?),
            _ = stop_signal()? => Err(Failure::new(Exit::Interrupted, "interrupted")),
        }
    }
}
