//! `--http`, which both agents take.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use clap::Args;
use eoj_agent::steps::hook::HTTP_TOKEN;
use eoj_disk::text;

use crate::failure::Failure;

const SHORTEST_TOKEN: usize = 12;

#[derive(Debug, Clone, PartialEq, Args)]
#[command(next_help_heading = "A read-only page, /metrics and /healthz")]
pub struct Http {
    /// Serve them here: a port on loopback, or ADDR:PORT, which elsewhere needs a token [default: off]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub http: Option<SocketAddr>,
    /// The token, on one line. A browser asks for it as the password [default: $EOJ_HTTP_TOKEN]
    #[arg(long, value_name = "FILE")]
    http_token_file: Option<PathBuf>,
}

impl Http {
    /// The environment counts only with `is_for_agent`, since it is not the same for whoever checks a config.
    pub fn token(&self, is_for_agent: bool) -> Result<Option<String>, Failure> {
        let Some(address) = self.http else { return Ok(None) };
        let token = match &self.http_token_file {
            Some(path) => {
                Some(text::secret_lines(path, "one line: the token").map(|[token]| token).map_err(Failure::usage)?)
            }
            None if !is_for_agent => return Ok(None),
            None => std::env::var(HTTP_TOKEN).ok().filter(|token| !token.is_empty()),
        };
        let how = "`head -c 24 /dev/urandom | base64` makes one";
        match token.as_deref().map(str::trim) {
            None if address.ip().is_loopback() => Ok(None),
            None => Err(Failure::usage(format!(
                "other hosts can reach {address}, so it needs a token, in --http-token-file or {HTTP_TOKEN}; {how}"
            ))),
            Some(token) if token.len() < SHORTEST_TOKEN => {
                Err(Failure::usage(format!("a token of under {SHORTEST_TOKEN} characters can be guessed; {how}")))
            }
            Some(token) => Ok(Some(token.into())),
        }
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    match text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text
            .parse()
            .map_err(|_| "write a port, such as 8365, or an IP address and a port, such as 0.0.0.0:8365".into()),
    }
}
