use std::time::Duration;

use clap::Args;
use eoj_protocol::invite::Invite;
use eoj_protocol::types::{Address, PartnerName};

use super::join::{announce, join};
use crate::config::remote::{Shell, SshHost};
use crate::config::sending::Connecting;
use crate::config::{Common, units};
use crate::failure::Failure;
use crate::invites::without_repeats;
use crate::output::Output;
use crate::ssh::{Ssh, ask_for_invite};

const AFTER_HELP: &str = "\
Examples:
  eoj pair me@hq.example.com
  eoj pair admin@hq --as hq --name oslo --remote-eoj 'sudo eoj --system'   with the service there";

/// On a sender: pair with a host that runs `eoj receive`, by logging in there with ssh
///
/// It does what `eoj invite` there and `eoj join` here would. From then on, ssh is not needed.
#[derive(Debug, Args)]
#[command(after_help = AFTER_HELP)]
pub struct Pair {
    /// As ssh takes it. The user there must be the one whose state the receiver uses
    #[arg(value_name = "[USER@]HOST")]
    host: SshHost,
    /// What this host will call the receiver [default: the first part of HOST, or else its own host name]
    #[arg(long = "as", value_name = "NAME")]
    partner: Option<PartnerName>,
    /// What the receiver will call this host [default: this host's name]
    #[arg(long, value_name = "NAME")]
    name: Option<PartnerName>,
    /// How long to wait for ssh, and then for the receiver [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    connect_timeout: Option<Duration>,
    #[command(flatten)]
    shell: Shell,
    #[command(flatten)]
    connecting: Connecting,
}

impl Pair {
    pub async fn run(self, common: &Common, output: &Output) -> Result<(), Failure> {
        let (state, mut config) = (common.open_state()?, self.connecting.config(common.state_folder()?));
        config.connect_timeout = self.connect_timeout.unwrap_or(config.connect_timeout);
        config.check()?;
        let ssh = Ssh::new(self.host.clone(), self.shell, self.connect_timeout, output)?;
        let key = state.key();
        let (invite, real_host) = tokio::join!(ask_for_invite(&ssh, &key, self.name), ssh.real_host());
        let mut invite: Invite = invite?.parse().map_err(Failure::usage)?;
        // The name by which ssh has found it outlasts its addresses, and leads through a NAT.
        let by_name = invite.addresses.iter().filter_map(|address| Address::parse(&real_host, address.port()).ok());
        invite.addresses = without_repeats(by_name.chain(invite.addresses.clone()).collect());
        let is_name = self.host.host.parse::<std::net::IpAddr>().is_err();
        let usual = if is_name { PartnerName::from_host_name(&self.host.host) } else { invite.name.clone() };
        let (partner, known_as) = join(&state, &invite, self.partner.unwrap_or(usual), &config).await?;
        announce(&partner, &known_as, output);
        Ok(())
    }
}
