use std::path::PathBuf;

use clap::Args;
use eoj_protocol::types::Printable;
use serde_json::json;

use crate::config::file::File;
use crate::config::layer::Layer;
use crate::config::{receiving, watching};
use crate::failure::Failure;
use crate::output::Output;

/// Check a config file for `watch` or `receive`, and change nothing
///
/// A file with a `[[route]]` is for `watch`, and any other for `receive`. Partners are not looked up.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  eoj check-config /etc/eoj/watch.toml && systemctl reload eoj-watch")]
pub struct CheckConfig {
    /// The config
    file: PathBuf,
}

impl CheckConfig {
    pub fn run(self, output: &Output) -> Result<(), Failure> {
        let (file, no_flags, no_state) =
            (File::read(Some(&self.file))?, Layer::default(), |_: &Layer| Ok(PathBuf::new()));
        let top = file.top()?;
        let command = if top.has("route") {
            let (_, routes, _) = watching::config(top, &no_flags, None, no_state)?;
            let folders = routes.iter().flat_map(|route| [&route.path].into_iter().chain(&route.signal_folder));
            folders
                .filter(|path| !path.is_dir())
                .for_each(|path| output.warning(format!("there is no folder {} yet", Printable::path(path))));
            "watch"
        } else {
            // The folder may come from the command line.
            let folder = (!top.has("dir")).then(|| PathBuf::from("."));
            if folder.is_some() {
                output.warning("it has no `dir`, so `eoj receive` must be given DIR");
            }
            receiving::config(top, &no_flags, folder, no_state).map(|_| "receive")?
        };
        output.result(
            || format!("{} is a good config for `eoj {command}`", Printable::path(&self.file)),
            || json!({"event": "config_ok", "command": command}),
        );
        Ok(())
    }
}
