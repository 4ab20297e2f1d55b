//! Flags and config keys are one thing: each table of a file becomes flags, which the same struct then parses.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use crate::failure::Failure;

/// Values by their flag's long name. A switch that is on has none, and one that is off is `None`.
#[derive(Debug, Clone, Default)]
pub struct Layer(BTreeMap<String, Option<Vec<OsString>>>);

/// The flags of a struct, as a command of their own.
pub fn flags<T: Args>() -> Command {
    T::augment_args(Command::new("eoj").no_binary_name(true).disable_help_flag(true))
}

impl Layer {
    /// Those of `T`'s flags that were typed.
    pub fn typed<T: Args>(matches: &ArgMatches) -> Self {
        let typed = |arg: &Arg| {
            let id = arg.get_id().as_str();
            let values = matches.get_raw(id).filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine))?;
            Some((
                arg.get_long()?.into(),
                Some(values.filter(|_| arg.get_action().takes_values()).map(Into::into).collect()),
            ))
        };
        Self(flags::<T>().get_arguments().filter_map(typed).collect())
    }

    pub fn set(&mut self, name: &str, values: Option<Vec<OsString>>) {
        self.0.insert(name.into(), values);
    }

    pub fn has_any(&self, prefix: &str) -> bool {
        self.0.iter().any(|(name, values)| name.starts_with(prefix) && values.is_some())
    }

    /// A list that `above` has replaces this one's.
    pub fn under(&self, above: &Self) -> Self {
        Self(self.0.clone().into_iter().chain(above.0.clone()).collect())
    }

    pub fn without(&self, names: &[&str]) -> Self {
        Self(self.0.clone().into_iter().filter(|(name, _)| !names.contains(&name.as_str())).collect())
    }

    /// It passes over what `T` has no flag for.
    pub fn parse<T: Args + FromArgMatches>(&self) -> Result<T, Failure> {
        self.matches(flags::<T>()).and_then(|matches| T::from_arg_matches(&matches)).map_err(Failure::usage)
    }

    pub fn matches(&self, command: Command) -> Result<ArgMatches, clap::Error> {
        let mut words = Vec::new();
        for name in command.get_arguments().filter_map(Arg::get_long) {
            let Some(Some(values)) = self.0.get(name) else { continue };
            words.extend(values.is_empty().then(|| OsString::from(format!("--{name}"))));
            words.extend(
                values.iter().map(|value| [format!("--{name}=").as_ref(), value.as_os_str()].into_iter().collect()),
            );
        }
        command.try_get_matches_from(words)
    }
}
