//! What is generated from the command line's own definition.

use std::path::PathBuf;

use clap::Args;
use clap_complete::Shell;
use eoj_disk::Context;

use crate::failure::Failure;
use crate::output::Output;

/// Print a script that lets a shell complete commands and flags
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  eoj completions bash >~/.local/share/bash-completion/completions/eoj")]
pub struct Completions {
    /// The shell that will read it
    shell: Shell,
}

/// Write a man page for each command
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  eoj man-pages ~/.local/share/man/man1")]
pub struct ManPages {
    /// Created if it is missing
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Completions {
    pub fn run(self, mut command: clap::Command, output: &Output) -> Result<(), Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "eoj", &mut script);
        let script = String::from_utf8_lossy(&script);
        output.answer(script.trim_end(), serde_json::json!({"event": "completions", "script": script}))
    }
}

impl ManPages {
    pub fn run(self, command: clap::Command) -> Result<(), Failure> {
        let written =
            std::fs::create_dir_all(&self.folder).and_then(|()| clap_mangen::generate_to(command, &self.folder));
        Ok(written.context("write man pages in", || &self.folder)?)
    }
}
