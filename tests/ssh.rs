//! Transfers over ssh, with a script in its place that runs the far command on this host. `tests/system/ssh.sh` has
//! OpenSSH itself.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};

use crate::harness::*;

/// It reads its arguments as ssh does. What is in `login` runs first, and may set a forced `command`.
const SSH: &str = r#"#!/bin/sh
top=$(dirname "$0")
while case $1 in -G) echo "hostname 127.0.0.1"; exit ;; -l) shift ;; -*) ;; *) false ;; esac; do shift; done
command=$2
unset EOJ_STATE XDG_STATE_HOME
export HOME="$top/home" PATH=/usr/bin:/bin SSH_CONNECTION="127.0.0.1 1 127.0.0.1 22"
echo $$ >>"$top/logins"
. "$top/login"
exec sh -c "exec $command"
"#;

struct Login {
    world: World,
}

impl Login {
    fn new() -> Self {
        let login = Self::without_eoj();
        fs::create_dir_all(login.home(".local/bin")).unwrap();
        symlink(env!("CARGO_BIN_EXE_eoj"), login.home(".local/bin/eoj")).unwrap();
        login
    }

    fn without_eoj() -> Self {
        let world = World::strangers();
        write(world.path("ssh.txt"), SSH);
        // A file that this process has had open for writing may still be so in a child that another test is starting.
        assert!(
            std::process::Command::new("install")
                .args(["ssh.txt", "ssh"])
                .current_dir(world.path(""))
                .status()
                .unwrap()
                .success()
        );
        write(world.path("login"), "");
        fs::create_dir(world.path("home")).unwrap();
        Self { world }
    }

    fn home(&self, name: impl AsRef<Path>) -> PathBuf {
        self.world.path("home").join(name)
    }

    fn start(&self, arguments: &[&str]) -> Process {
        let mut command = self.world.command("oslo", &[&["--json"], arguments].concat());
        command.env("PATH", format!("{}:/usr/bin:/bin", self.world.path("").display()));
        Process::start(command)
    }

    fn run(&self, arguments: &[&str]) -> Ended {
        self.start(arguments).wait()
    }

    fn far_processes(&self) -> Vec<Pid> {
        read(self.world.path("logins")).lines().map(|line| Pid::from_raw(line.parse().unwrap()).unwrap()).collect()
    }

    fn wait_for_far_ends(&self) {
        let is_running =
            |pid: Pid| test_kill_process(pid).is_ok() && !read(format!("/proc/{pid}/stat")).contains(") Z ");
        wait_until("no far end is left", || !self.far_processes().into_iter().any(is_running));
    }
}

#[test]
fn a_tree_goes_there_and_back_on_each_transport_and_leaves_nothing_else() {
    let login = Login::new();
    let world = &login.world;
    write(world.path("login"), "echo 'Welcome!'; printf 'no line end'; echo 'You have mail.' >&2; cd /");
    world.make("tree/big", 3 * MIB);
    world.make("tree/sub/small", 10);
    for transport in ["auto", "quic", "tcp", "ssh"] {
        // No shell may see these.
        let (flag, folder) = (format!("--transport={transport}"), format!("-{transport} $(touch x) 'a\"; *"));
        let sent = login.run(&["send", &flag, "tree", &format!("me@far:~/{folder}")]).success();
        assert_same_tree(&world.source("tree"), &login.home(&folder).join("tree"));
        assert_eq!(names_in(login.home(&folder)), ["tree"]);
        assert!(sent.events("delivered").iter().any(|event| text(event, "path") == format!("{folder}/tree/big")));

        let got =
            login.run(&["get", &flag, &format!("me@far:{}/tree", login.home(&folder).display()), transport]).success();
        assert_same_tree(&world.source("tree"), &world.source(transport).join("tree"));
        assert_eq!(names_in(world.source(transport)), ["tree"]);
        for ended in [sent, got] {
            assert!(transport == "auto" || ended.events("summary")[0]["transport"] == transport, "{ended:?}");
        }
    }
    assert!(login.far_processes().into_iter().all(|pid| test_kill_process(pid).is_err()));
    for state in [world.path("oslo"), login.home(".local/state/eoj")] {
        assert_eq!(world.run(state.to_str().unwrap(), &["--json", "partners"]).success().events("partner").len(), 0);
        let log = world.run(state.to_str().unwrap(), &["log"]).success().stdout;
        assert!(log.matches("published").count() == 8 && log.contains('@'), "{log}");
    }
}

#[test]
fn a_sync_works_both_ways_and_its_dry_run_makes_no_folder() {
    let login = Login::new();
    login.world.make("tree/sub/a", 10);
    for (source, target, made) in
        [("tree", "me@far:new/in", login.home("new")), ("me@far:new/in/tree", "back", login.world.source("back"))]
    {
        assert_eq!(login.run(&["sync", "-n", source, target]).success().events("add").len(), 3);
        assert!(!made.exists());
        assert_eq!(login.run(&["sync", source, target]).success().summary("files"), 1);
        assert_eq!(login.run(&["sync", source, target]).success().summary("up_to_date"), 3);
    }
    assert_same_tree(&login.world.source("tree"), &login.world.source("back/tree"));
}

#[test]
fn a_mirror_needs_nothing_set_up_unless_a_command_is_forced() {
    let login = Login::new();
    login.world.make("tree/a", 10);
    symlink("/etc", login.world.source("tree/out")).unwrap();
    write(login.home("copy/gone"), "");
    let mirror = ["sync", "--archive", "--delete", "tree/", "me@far:copy"];
    login.run(&mirror).success();
    login.wait_for_far_ends();
    assert_same_tree(&login.world.source("tree"), &login.home("copy"));
    assert_eq!(login.run(&mirror).success().events("accepted").len(), 0);
    login.run(&["check", "--archive", "tree/", "me@far:copy"]).success();
    write(login.home("copy/gone"), "");
    login.run(&[&mirror[..], &["--keep-replaced=1d"]].concat()).success();
    assert_eq!(files_under(login.home("copy/.eoj-replaced")).len(), 1);

    let refused = [
        ("", "", "--allow-sync"),
        ("--allow-sync", "--delete", "--allow-delete"),
        ("--allow-delete", "--archive", "--allow-archive"),
    ];
    for (allowed, asked, words) in
        refused.into_iter().chain([("--allow-archive", "--archive --privileged", "--privileged")])
    {
        write(
            login.world.path("login"),
            format!("command='.local/bin/eoj ssh-server --into copy {allowed}'; cd $HOME"),
        );
        login
            .run(&[vec!["sync", "tree/", "me@far:"], asked.split_whitespace().collect()].concat())
            .failure(1, &[words]);
    }
    login.run(&["sync", "--archive", "tree/", "me@far:"]).success();

    // The link that it has stored is no way out for its own export.
    write(login.world.path("login"), "command='.local/bin/eoj ssh-server --into copy --export copy/out'; cd $HOME");
    login.run(&["get", "me@far:passwd", "in"]).failure(1, &["symbolic link"]);
}

#[test]
fn far_paths_are_as_for_scp() {
    let login = Login::new();
    write(login.home("real/a.iso"), "a");
    write(login.world.path("elsewhere/b.iso"), "b");
    symlink("real", login.home("link")).unwrap();
    symlink("../../elsewhere/b.iso", login.home("real/b.iso")).unwrap();
    login.run(&["get", "me@far:link/*.iso", "one"]).success();
    login.run(&["get", "--ssh", "far:~/../elsewhere/", "two"]).success();
    assert_eq!(["one/a.iso", "one/b.iso", "two/b.iso"].map(|name| read(login.world.source(name))), ["a", "b", "b"]);
    assert_eq!(login.run(&["ls", "me@[::1]:link"]).success().events("entry").len(), 2);
    login.run(&["get", "me@far:.local/state/eoj/key", "."]).failure(1, &["private key"]);
    login.run(&["send", "one/a.iso", "me@far:link"]).success();
    login.run(&["send", "one", "me@far:real/a.iso"]).failure(2, &["on me@far", "a.iso"]);
    login.run(&["send", "one", "me@far"]).failure(2, &["lacks its colon"]);
    login.run(&["send", "one", "me@far:~you/x"]).failure(2, &["whole path"]);
    login.run(&["send", "--from-command=echo dump", "--stdin-name=db.sql", "me@far:"]).success();
    assert_eq!(read(login.home("db.sql")), "dump\n");
    // The same file, seen from both ends.
    let same = format!("me@far:{}", login.world.source("one").display());
    login.run(&["send", "one/a.iso", &same, "--remove-source-files"]).failure(1, &["the source itself"]);
    assert_eq!(read(login.world.source("one/a.iso")), "a");
}

#[test]
fn a_host_that_could_be_taken_for_a_flag_or_a_command_is_refused() {
    let login = Login::new();
    login.world.make("a", 1);
    for host in ["me@-oProxyCommand=x", "-oProxyCommand=x@far", "me@far;reboot", "me@$(x)", "m e@far", "me@", "@far"] {
        login.run(&["send", "--", "a", &format!("{host}:")]).failure(2, &["is not USER@HOST"]);
        login.run(&["install-on", "--", host]).failure(2, &["is not USER@HOST"]);
    }
    login.run(&["ls", "--ssh", "--", "-F:"]).failure(2, &["is not USER@HOST"]);
    assert_eq!(login.far_processes(), []);
    login.world.run("oslo", &["trust", "me@far", &login.world.key("hq")]).failure(2, &["stands for a login"]);
}

#[test]
fn a_missing_or_old_eoj_is_mended_by_the_line_that_the_message_gives() {
    let login = Login::without_eoj();
    login.world.make("a", 1);
    login.run(&["send", "a", "me@far:"]).failure(2, &["there is no eoj on me@far", "`eoj install-on me@far`"]);
    write(login.world.path("login"), r#"command="sh -c 'echo error: unrecognized subcommand >&2; exit 2'""#);
    login.run(&["ls", "-e", "ssh -4", "me@far:"]).failure(2, &["too old", "`eoj install-on -e 'ssh -4' me@far`"]);
    write(login.world.path("login"), "echo 'me@far: Permission denied (publickey).' >&2; exit 255");
    login.run(&["send", "a", "me@far:"]).failure(77, &["cannot log in to me@far", "Permission denied"]);
    write(login.world.path("login"), "echo 'ssh: connect to host far port 22: No route to host' >&2; exit 255");
    login.run(&["send", "a", "me@far:"]).failure(75, &["No route to host"]);

    // What arrives there is not what was sent, as if it were for another processor.
    write(login.world.path("login"), r#"LC_ALL=C tr E X | sh -c "$command"; exit"#);
    login.run(&["install-on", "me@far"]).failure(1, &["does not run on me@far", "cargo install"]);
    assert_eq!(files_under(login.home("")), [""; 0]);
    write(login.world.path("login"), "echo Welcome");
    let installed = login.run(&["install-on", "me@far"]).success();
    assert_eq!(Path::new(&text(&installed.events("installed")[0], "path")), login.home(".local/bin/eoj"));
    login.run(&["send", "a", "me@far:"]).success();
}

#[test]
fn work_is_kept_through_a_kill_of_either_end_and_no_far_end_outlives_its_caller() {
    let login = Login::new();
    let content = login.world.make("big", 40 * MIB);
    let mut send = login.start(&["send", "big", "me@far:in", "--bwlimit=10MB/s"]);
    login.world.wait_for_partial_in(login.home("in"), 8 * MIB);
    login.run(&["send", "big", "me@far:in"]).failure(75, &["running already"]);
    kill_process(login.far_processes()[0], Signal::KILL).unwrap();
    login.world.wait_for_partial_in(login.home("in"), 20 * MIB);
    send.kill();
    login.wait_for_far_ends();
    assert_eq!((login.far_processes().len(), names_in(login.home("in"))), (2, vec![".eoj-staging".into()]));

    login.world.make("more", 1);
    let sent = login.run(&["send", "big", "more", "me@far:./in/"]).success();
    assert!(sent.summary("bytes_sent") < 26 * MIB, "{}", sent.summary("bytes_sent"));
    assert!(fs::read(login.home("in/big")).unwrap() == content);
    assert_eq!(names_in(login.home("in")), ["big", "more"]);
}

#[test]
fn a_login_that_would_need_a_prompt_is_not_tried_again_and_again() {
    let login = Login::new();
    write(login.home("big"), random(20 * MIB));
    let mut get = login.start(&["get", "me@far:big", "in", "--bwlimit=4MB/s"]);
    login.world.wait_for_partial_in(login.world.source("in"), 2 * MIB);
    write(login.world.path("login"), "echo 'Permission denied (password).' >&2; exit 255");
    kill_process(login.far_processes()[0], Signal::KILL).unwrap();
    get.wait().failure(75, &["would need a prompt"]);
    assert_eq!(login.far_processes().len(), 2);
}

#[test]
fn several_sends_share_a_folder_with_each_other_and_with_a_daemon() {
    let login = Login::new();
    let (state, folder) = (login.home(".local/state/eoj"), login.home("in"));
    let listen = format!("--listen={}", login.world.address);
    let mut daemon = Process::start(
        login.world.command(state.to_str().unwrap(), &["--json", "receive", folder.to_str().unwrap(), &listen]),
    );
    daemon.wait_to_start("listening");
    let names = ["a", "b", "c", "d", "e"];
    let sends = names.map(|name| {
        login.world.make(name, 2 * MIB);
        login.start(&["send", name, "me@far:in", "--bwlimit=4MB/s"])
    });
    sends.into_iter().for_each(|mut send| _ = send.wait().success());
    names.iter().for_each(|name| assert_same_tree(&login.world.source(name), &folder.join(name)));
    assert_eq!(names_in(folder.join(".eoj-staging")).len(), 1);

    let paired = login.run(&["pair", "me@far", "--name=oslo"]).success();
    assert_eq!(paired.events("joined")[0]["known_as"], "oslo");
    login.world.run("oslo", &["send", "a", "far:"]).success();
    assert_same_tree(&login.world.source("a"), &folder.join("oslo/a"));
    daemon.stop();
}

#[test]
fn an_unfinished_send_to_one_folder_does_not_pass_for_one_to_another() {
    let login = Login::new();
    let mut chance = fastrand::Rng::with_seed(seed());
    for round in 0..rounds(8) {
        let name = format!("file{round}");
        let content = login.world.make(&name, 100 * KIB);
        let mut send = login.start(&["send", &name, "me@far:one"]);
        send.wait_for("end_of_job");
        std::thread::sleep(std::time::Duration::from_millis(chance.u64(..8)));
        send.kill();
        for folder in ["two", "one"] {
            login.run(&["send", &name, &format!("me@far:{folder}")]).success();
            assert!(fs::read(login.home(folder).join(&name)).unwrap() == content);
        }
    }
}

#[test]
fn a_forced_command_holds_a_key_to_one_folder_and_direction() {
    let login = Login::new();
    let force = |flags: &str| {
        write(login.world.path("login"), format!("command='.local/bin/eoj ssh-server {flags}'; cd $HOME"))
    };
    login.world.make("a", 1);
    write(login.home("secret"), "secret");
    fs::create_dir(login.home("drop")).unwrap();
    symlink("..", login.home("drop/up")).unwrap();

    force("--into drop --no-overwrite --no-port");
    let sent = login.run(&["send", "--transport=auto", "a", "me@far:sub"]).success();
    assert_eq!((sent.summary("bytes_sent_over_ssh"), files_under(login.home("drop/sub"))), (1, vec!["a".into()]));
    for folder in ["..", "/tmp", "sub/../..", ".eoj-staging"] {
        login.run(&["send", "a", &format!("me@far:{folder}")]).failure(2, &["only under a folder of its own"]);
    }
    login.run(&["send", "--transport=auto", "a", "me@far:up"]).failure(1, &["symbolic link"]);
    login.world.make("a", 2);
    login.run(&["send", "--transport=auto", "a", "me@far:sub", "--on-conflict=overwrite"]).failure(1, &[]);
    login.run(&["get", "me@far:sub/a", "in"]).failure(77, &["may only send"]);
    login.run(&["pair", "me@far"]).failure(77, &["may only send"]);

    force("--export drop");
    login.run(&["get", "me@far:sub/a", "in"]).success();
    for path in ["../secret", "up/secret", login.home("secret").to_str().unwrap()] {
        login.run(&["get", &format!("me@far:{path}"), "in"]).failure(1, &[]);
    }
    login.run(&["get", "me@far:sub/a", "in", "--remove-source-files"]).failure(1, &["--export-remove"]);
    login.run(&["send", "a", "me@far:"]).failure(77, &["may only get"]);
    assert_eq!(files_under(login.world.source("in")), ["a"]);
    assert_eq!(names_in(login.home("")), [".local", "drop", "secret"]);
}
