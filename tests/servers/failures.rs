//! `--forward`, when the server does not work. Nothing may be lost, and nothing partial may have its name.

use std::fs;

use crate::harness::*;
use crate::server::{KEY_ID, Kind, PASSWORD, Server, notice, send, shell};

fn failure(world: &World, job: &str) -> String {
    let told = notice(world, &format!("{job}.failed"));
    assert_eq!(
        [&told["status"], &told["forward"], &told["forward_error"]],
        [&"forward_failed".into(), &"failed".into(), &told["reason"]]
    );
    println!("{}", told["reason"]);
    text(&told, "reason")
}

fn has_only_temporary_files(server: &Server) -> bool {
    server.files().iter().all(|name| name.ends_with(".part"))
}

#[test]
fn after_a_wrong_password_jobs_go_in_order_though_a_consumer_took_them_and_no_secret_is_shown() {
    for (kind, words) in
        [(Kind::Ftps, "530 Login incorrect"), (Kind::WebDav, "401 Unauthorized"), (Kind::S3, "SignatureDoesNotMatch")]
    {
        let server = Server::new(kind);
        let mut world = World::paired();
        let mut command = world.receive_command(&["-vv", "--delete-after=1s", "--on-delivery=env | grep ^EOJ_ >&2"]);
        command.args(server.forward_flags().iter().filter(|flag| !flag.contains("password-file")));
        command.envs([
            ("EOJ_FORWARD_PASSWORD", "wr0ng-word"),
            ("AWS_ACCESS_KEY_ID", KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", "wr0ng-word"),
        ]);
        world.start_receiver_by(command);
        let contents = ["c", "b", "a", "skipped"].map(|name| world.make(name, 100));
        let jobs = ["skipped", "c", "b", "a"].map(|name| send(&world, &[name, "hq:"]));
        assert!(failure(&world, &jobs[0]).contains(words));
        wait_until("the job can be cancelled", || world.run("hq", &["cancel", &jobs[0]]).code == Some(0));
        let told = notice(&world, &jobs[0]);
        assert!(told["forward"] == "cancelled" && text(&told, "forward_error").contains(words));
        failure(&world, &jobs[1]);
        wait_until("only the files that wait are kept", || names_in(world.target("")) == ["a", "b", "c"]);
        fs::remove_file(world.target("b")).unwrap();
        let first = world.receiver().kill();
        assert!(first.stderr.contains("EOJ_FORWARD=cancelled"));

        server.start_receiver(&mut world, &["-vv"]);
        let order = [0, 1, 2].map(|_| text(&world.receiver().wait_for("forwarded"), "job"));
        assert_eq!(order, jobs[1..]);
        assert_eq!(["c", "b", "a"].map(|name| server.content(&format!("oslo/{name}"))), contents[..3]);
        assert_eq!(notice(&world, &jobs[3])["forward"], "forwarded");
        let second = world.receiver().stop();
        let shown = format!("{first:?}{second:?}{}", shell(&world.path(""), "cat hq/ledger* sources/notices/*"));
        assert!(shown.contains(words) && ["wr0ng-word", PASSWORD, KEY_ID].iter().all(|secret| !shown.contains(secret)));
    }
}

#[test]
fn a_server_that_cannot_prove_itself_gets_nothing() {
    for kind in [Kind::Ftps, Kind::WebDavTls] {
        let server = Server::new(kind);
        server.shell("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test-ca -keyout /dev/null -out other.pem");
        for other in [None, Some(format!("--forward-ca-file={}", server.path("other.pem").display()))] {
            let mut world = World::paired();
            let mut command = world.receive_command(&[]);
            command.args(server.forward_flags().into_iter().filter(|flag| !flag.contains("ca-file")).chain(other));
            world.start_receiver_by(command);
            world.make("a", 1);
            let why = failure(&world, &send(&world, &["a", "hq:"]));
            assert!(why.contains("invalid peer certificate") && why.contains("CA file") && server.files().is_empty());
        }
    }
}

#[test]
fn a_server_that_stops_mid_upload_gets_the_whole_file_once_it_is_back() {
    for kind in [Kind::Ftp, Kind::Ftps, Kind::WebDav, Kind::S3] {
        let mut server = Server::new(kind);
        let world = server.receiver(&[]);
        let content = world.make("a", 48 * MIB);
        server.cut_link_soon();
        let job = send(&world, &["a", "hq:"]);
        server.kill_during_cut();
        assert!(failure(&world, &job).contains("cannot write"));
        assert!(kind == Kind::S3 || has_only_temporary_files(&server));
        server.start();
        assert_eq!(notice(&world, &job)["forward"], "forwarded");
        assert_eq!(server.files(), ["oslo/a"]);
        assert!(server.content("oslo/a") == content);
    }
}

#[test]
fn a_silent_server_is_given_up_on_and_a_receiver_that_stops_mid_upload_goes_on_later() {
    for kind in [Kind::Ftp, Kind::WebDav, Kind::S3] {
        let server = Server::new(kind);
        let mut world = server.receiver(&["--forward-timeout=2s"]);
        let content = world.make("a", 48 * MIB);
        server.cut_link_soon();
        let job = send(&world, &["a", "hq:"]);
        assert!(failure(&world, &job).contains("the server did not answer in time"));
        world.receiver().stop();
        server.mend_link();

        server.cut_link_soon();
        server.start_receiver(&mut world, &[]);
        server.wait_for_cut();
        world.receiver().stop();
        server.mend_link();
        assert!(has_only_temporary_files(&server));

        server.start_receiver(&mut world, &[]);
        assert_eq!(notice(&world, &job)["forward"], "forwarded");
        assert!(server.content("oslo/a") == content);
    }
}

#[test]
fn a_full_target_is_reported_in_the_servers_words_and_gets_the_file_once_there_is_room() {
    for (kind, words) in [
        (Kind::Ftp, "451 Failure writing"),
        (Kind::Ftps, "451 Failure writing"),
        (Kind::WebDav, "507 Insufficient Storage"),
        (Kind::S3, "InternalError"),
    ] {
        let server = Server::with(kind, Some("8m"), "");
        let world = server.receiver(&[]);
        let content = world.make("a", 24 * MIB);
        let job = send(&world, &["a", "hq:"]);
        assert!(failure(&world, &job).contains(words));
        assert!(has_only_temporary_files(&server));
        server.shell("mount -o remount,size=200m data");
        assert_eq!(notice(&world, &job)["forward"], "forwarded");
        assert!(server.files() == ["oslo/a"] && server.content("oslo/a") == content);
    }
}

#[test]
fn a_file_that_was_edited_after_its_receipt_is_not_handed_on() {
    for kind in [Kind::Ftp, Kind::WebDav, Kind::S3] {
        let mut server = Server::new(kind);
        server.kill();
        let mut world = server.receiver(&[]);
        world.make("a", 6 * MIB);
        failure(&world, &send(&world, &["a", "hq:"]));
        write(world.target("a"), random(6 * MIB));
        server.start();
        while !text(&world.receiver().wait_for("warning"), "message")
            .contains("has been changed since it was delivered")
        {}
        world.receiver().stop();
        assert_eq!(server.files(), [""; 0]);
    }
}

#[test]
fn webdav_follows_no_redirect_and_says_when_properties_are_refused() {
    let alias =
        "LoadModule alias_module /usr/lib/apache2/modules/mod_alias.so\nRedirect /out/oslo/away http://127.0.0.1:9/\n";
    let server = Server::with(Kind::WebDav, None, alias);
    let world = server.receiver(&[]);
    world.make("a", 1);
    let job = send(&world, &["a", "hq:away"]);
    assert!(failure(&world, &job).contains("only the address that it was given"));
    wait_until("the job can be cancelled", || world.run("hq", &["cancel", &job]).code == Some(0));

    server.shell("mkdir -p -m 777 data/out data/out/oslo && mkdir -m 555 data/out/oslo/.DAV");
    assert!(failure(&world, &send(&world, &["a", "hq:", "--meta=k=v"])).contains("cannot set the properties"));
    assert!(has_only_temporary_files(&server));
}

#[test]
fn a_forward_that_waits_outlasts_a_start_without_the_flag() {
    let mut server = Server::new(Kind::Ftp);
    server.kill();
    let mut world = server.receiver(&[]);
    let content = world.make("a", 5);
    let job = send(&world, &["a", "hq:"]);
    fs::remove_file(world.target("a")).unwrap();
    world.start_receiver(&[]);
    assert!(text(&world.receiver().wait_for("warning"), "message").contains("no longer set"));
    server.start();
    // A folder has its name there.
    server.shell("mkdir -p data/out/oslo/a");
    server.start_receiver(&mut world, &[]);
    wait_until("it has gone", || world.source(format!("notices/{job}.json")).exists());
    assert_eq!(server.content("oslo/a-2"), content);
}

#[test]
fn an_ftp_server_that_lacks_a_command_loses_no_file_by_that() {
    for (denied, flag, words) in
        [("SIZE", "--on-conflict=fail", "must allow SIZE"), ("RNFR", "--on-conflict=overwrite", "550")]
    {
        let server = Server::with(Kind::Ftp, None, &format!("cmds_denied={denied}\n"));
        write(server.path("data/out/oslo/a"), "old");
        let world = server.receiver(&[]);
        world.make("a", 3);
        assert!(failure(&world, &send(&world, &["a", "hq:", flag])).contains(words));
        assert_eq!(server.content("oslo/a"), b"old");
    }
}
