//! The flags that people bring from rsync and scp.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{ArgAction, ArgMatches, Args, Command};

use crate::failure::Failure;

/// Those for what eoj does anyway.
#[derive(Debug, Args)]
pub struct Habits {
    /// Times, modes and links are kept anyway
    #[arg(short = 'a', hide = true, action = ArgAction::Count)]
    usual_attributes: u8,
    /// With --files-from: a folder in the list stands for all that is in it
    #[arg(short = 'r', long, action = ArgAction::Count, help_heading = "Files")]
    recursive: u8,
    /// Work is kept and progress is shown anyway
    #[arg(short = 'P', hide = true, action = ArgAction::Count)]
    partial_with_progress: u8,
    /// These are done anyway
    #[arg(
        short = 'z',
        long = "progress",
        short_aliases = ['C', 'p', 't', 'S'],
        aliases = ["partial", "perms", "times", "links", "sparse", "human-readable", "stats"],
        hide = true,
        action = ArgAction::Count
    )]
    others: u8,
}

/// Our way to say each of the rest.
const ADVICE: [(&[&str], &str); 19] = [
    (&["-i"], "for a key file, write -e 'ssh -i FILE'; for a list of what is sent, -v"),
    (&["-J"], "for a jump host, write -e 'ssh -J HOST', or name it in your ssh config"),
    (&["-o"], "for an option of ssh, write -e 'ssh -o OPTION'; for owners, `eoj sync --archive`"),
    (&["-F"], "for another ssh config, write -e 'ssh -F FILE'"),
    (&["--port"], "for ssh's port, write -e 'ssh -p PORT'; for eoj's own, --remote-port"),
    (&["-l"], "links are kept anyway; for a limit on the rate, write --bwlimit 20Mbit"),
    (&["--rsync-path"], "write --remote-eoj"),
    (&["--ignore-existing"], "write --on-conflict skip"),
    (&["-u", "--update", "--inplace"], "write --on-conflict overwrite, which replaces a file whatever its age"),
    (&["-b", "--backup"], "write --keep-replaced 30d, for a sync or at a receiver, or --on-conflict rename"),
    (&["-I", "--ignore-times", "--size-only"], "write --checksum, which compares content"),
    (&["--append", "--append-verify", "--partial-dir"], "leave it out: the same command goes on from where it was"),
    (&["-R", "--relative"], "name the paths with --files-from, which keeps their folders"),
    (&["--archive", "--numeric-ids"], "only `eoj sync` carries owners; times, modes and links are kept anyway"),
    (
        &["-g", "-H", "-A", "-X", "--owner", "--group", "--hard-links", "--acls", "--xattrs"],
        "write `eoj sync --archive`, which carries owners, hard links, ACLs and attributes",
    ),
    (&["-D", "--devices", "--specials"], "leave it out: eoj carries no devices, pipes or sockets"),
    (
        &["--delete", "--delete-after", "--delete-before", "--delete-during", "--del"],
        "write `eoj sync --delete`, which deletes once all else has arrived",
    ),
    (&["--delete-excluded"], "leave it out: eoj never deletes what is excluded"),
    (&["--timeout", "--contimeout"], "write --retry-for or --connect-timeout, with a unit"),
];

impl Habits {
    pub fn is_recursive(&self) -> bool {
        self.recursive > 0
    }

    /// `arguments` are those that are no flags. It gives what the user should know, if anything.
    pub fn check(&self, arguments: &[OsString]) -> Result<Option<&'static str>, Failure> {
        let as_port = |word: &OsString| word.to_str()?.parse::<u16>().ok().filter(|_| !Path::new(word).exists());
        if let Some(port) = arguments.iter().rev().skip(1).find_map(as_port).filter(|_| self.partial_with_progress > 0)
        {
            return Err(Failure::usage(format!("-P is as in rsync, and takes no port; write -e 'ssh -p {port}'")));
        }
        Ok((self.usual_attributes > 0).then_some(
            "eoj: -a keeps times, modes and links, as eoj always does, and `eoj sync --archive` adds owners",
        ))
    }
}

/// Exits as clap does, but with advice for a flag of another tool.
pub fn parse(command: Command, words: Vec<OsString>) -> ArgMatches {
    let mut error = match command.clone().try_get_matches_from(&words) {
        Ok(matches) => return matches,
        Err(error) => error,
    };
    if !words.iter().any(|word| ["send", "get", "sync", "check", "ls", "watch"].iter().any(|name| word == name)) {
        error.exit();
    }
    let plain: Vec<_> = words.iter().map(without_human_readable).collect();
    if error.kind() == ErrorKind::DisplayHelp && plain != words {
        return parse(command, plain);
    }
    if let (ErrorKind::UnknownArgument, Some(ContextValue::String(flag))) =
        (error.kind(), error.get(ContextKind::InvalidArg))
    {
        let name = flag.split('=').next().unwrap_or_default();
        let advice = ADVICE.iter().find(|(flags, _)| flags.contains(&name)).map(|(_, advice)| (*advice).into());
        let advice = advice.unwrap_or_else(|| format!("if that is the name of a file, write ./{name}").into());
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![advice]));
    }
    error.exit()
}

/// In `-avh` the last letter asks for sizes that people can read. To print the help and exit 0 would pass for success.
fn without_human_readable(word: &OsString) -> OsString {
    match word.to_str().and_then(|word| word.strip_prefix('-')) {
        Some(letters) if letters.len() > 1 && letters.bytes().all(|letter| letter.is_ascii_alphabetic()) => {
            let (flags, value) = letters.split_at(letters.find('e').unwrap_or(letters.len()));
            format!("-{}{value}", flags.replace('h', "z")).into()
        }
        _ => word.clone(),
    }
}
