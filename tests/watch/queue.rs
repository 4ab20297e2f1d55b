//! Once and in order, through restarts and outages.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::harness::*;

#[test]
fn a_file_that_was_claimed_before_a_kill_is_sent_after_it() {
    let mut world = World::paired();
    let mut watch = world.watch(&["--after=delete"]);
    world.put("a", "1");
    watch.wait_for("queued");
    watch.kill();
    assert!(names_in(world.source("out")).concat().starts_with(".eoj-claimed."));
    world.start_receiver(&[]);
    let mut watch = world.watch(&["--after=delete"]);
    watch.wait_for("removed");
    world.assert_delivered("a", b"1");
    assert_eq!(names_in(world.source("out")), [""; 0]);
}

#[test]
fn a_kill_between_publish_and_receipt_does_not_deliver_twice() {
    for after in ["--after=keep", "--after=delete"] {
        // The limit makes the receiver wait a second before it writes.
        let mut world = World::with_receiver(&["--bwlimit=64kbit"]);
        let (relay, mut watch) = (world.relay(), world.watch(&[after]));
        world.put("a", random(8000));
        watch.wait_for("end_of_job");
        relay.drop_answers();
        assert_eq!(world.arrivals(1), ["a"]);
        watch.kill();
        fs::remove_file(world.target("a")).unwrap();
        relay.mend();
        let _watch = world.watch(&[after]);
        world.assert_nothing_else_comes();
        assert!(!world.target("a").exists());
    }
}

#[test]
fn a_file_whose_receipt_was_lost_is_known_by_its_content_after_a_remount() {
    let mut world = World::with_receiver(&["--bwlimit=64kbit"]);
    let (relay, mut watch, content) = (world.relay(), world.watch(&[]), random(8000));
    world.put("a", &content);
    watch.wait_for("end_of_job");
    relay.drop_answers();
    assert_eq!(world.arrivals(1), ["a"]);
    watch.kill();
    fs::remove_file(world.target("a")).unwrap();
    // A remount may give it another inode.
    let path = world.source("out/a");
    let modified = path.metadata().unwrap().modified().unwrap();
    world.put("a", &content);
    File::open(&path).unwrap().set_modified(modified).unwrap();
    let mut watch = world.watch(&["--settle=6s"]);
    relay.mend();
    watch.wait_for("receipt");
    world.assert_nothing_else_comes();
}

#[test]
fn every_version_of_one_name_arrives_in_order_though_the_receiver_was_down() {
    let mut world = World::paired();
    let mut watch = world.watch(&["--after=delete"]);
    for version in ["1", "2", "3", "4"] {
        world.put("a.csv", version);
        watch.wait_for("queued");
    }
    world.start_receiver(&[]);
    let names = world.arrivals(4);
    assert_eq!(names, ["a.csv", "a-2.csv", "a-3.csv", "a-4.csv"]);
    assert_eq!(names.iter().map(|name| read(world.target(name))).collect::<String>(), "1234");
}

#[test]
fn a_kept_version_that_is_overwritten_first_is_reported_as_superseded() {
    let mut world = World::paired();
    let mut watch = world.watch(&[NOTE_FAILURE]);
    for version in ["1", "22", "333"] {
        world.put("a", version);
        watch.wait_for("queued");
    }
    world.start_receiver(&[]);
    assert_eq!(world.arrivals(1), ["a"]);
    world.assert_delivered("a", b"333");
    world.assert_nothing_else_comes();
    wait_until("both were reported", || lines_of(world.source("failures")) == ["superseded"; 2]);
    assert!(text(&watch.stop().events("superseded")[1], "reason").contains("a was overwritten before it was sent"));
}

#[test]
fn a_large_file_is_published_before_the_small_ones_that_were_ready_after_it() {
    let mut world = World::new();
    let _watch = world.watch(&[]);
    world.put("0-large", random(48 * MIB));
    let small: Vec<_> = (100..200).map(|number| number.to_string()).collect();
    small.iter().for_each(|name| world.put(name, name));
    let names = world.arrivals(101);
    assert_eq!((&*names[0], &names[1..]), ("0-large", &small[..]));
}

#[test]
fn the_order_is_by_age_or_by_name() {
    for (order, expected) in [("--order=oldest", ["c", "a", "b"]), ("--order=name", ["a", "b", "c"])] {
        let mut world = World::new();
        for (name, age) in [("a", 20), ("b", 10), ("c", 30)] {
            world.put(name, name);
            File::open(world.source("out").join(name))
                .unwrap()
                .set_modified(SystemTime::now() - Duration::from_secs(age))
                .unwrap();
        }
        let _watch = world.watch(&[order]);
        assert_eq!(world.arrivals(3), expected);
    }
}

#[test]
fn the_queue_goes_on_from_an_old_copy_of_the_senders_ledger() {
    let mut world = World::new();
    world.watch(&["--after=delete"]).stop();
    world.key("oslo");
    let old = fs::read(world.path("oslo/ledger.db")).unwrap();
    for name in ["a", "b"] {
        let mut watch = world.watch(&["--after=delete"]);
        world.put(name, name);
        watch.wait_for("removed");
        watch.stop();
        world.key("oslo");
        write(world.path("oslo/ledger.db"), &old);
    }
    assert_eq!(world.arrivals(2), ["a", "b"]);
}

#[test]
fn one_route_never_holds_up_another() {
    let mut world = World::with_receiver(&["--max-file-size=10"]);
    world.run("oslo", &["trust", "away", &world.key("away"), "--address", &unused_address().to_string()]).success();
    let route = |dir, to| format!("[[route]]\ndir = '{dir}'\nto = '{to}'\n");
    write(
        world.source("watch.toml"),
        ["settle = '100ms'\n".into(), route("down", "away:"), route("held", "hq:"), route("out", "hq:")].concat(),
    );
    world.make("down/a", 1);
    world.make("held/a", 11);
    fs::create_dir(world.source("out")).unwrap();
    let mut watch = Process::start(world.command("oslo", &["--json", "watch", "--config=watch.toml"]));
    watch.wait_for("held");
    world.assert_nothing_else_comes();
}

#[test]
#[cfg(target_os = "linux")]
fn routes_that_all_have_a_backlog_share_the_memory() {
    const ROUTES: usize = 20;
    const FILES: usize = 300;
    let mut world = World::in_memory();
    world.start_receiver(&[]);
    let routes: String = (0..ROUTES).map(|route| format!("[[route]]\ndir = '{route}'\nto = 'hq:{route}'\n")).collect();
    write(world.source("watch.toml"), format!("settle = '0s'\n{routes}"));
    for number in 0..ROUTES * FILES {
        world.make(format!("{}/{number}", number % ROUTES), 1);
    }
    let start = |memory| Process::start(world.command("oslo", &["--json", "watch", "--config=watch.toml", memory]));

    let mut watch = start("--memory=64MiB");
    for _ in 0..ROUTES * FILES {
        watch.wait_for("receipt");
    }
    let peak = watch.peak_memory() - watch.mapped_code();
    assert!(peak < 48 * MIB, "{peak}");
    assert!(watch.stop().events("warning").is_empty());

    let warning = start("--memory=32MiB").wait_for("warning");
    assert!(
        text(&warning, "message")
            .contains("20 routes may take more than --memory when all are busy; raise it to 60MiB")
    );
}

#[test]
fn a_route_runs_only_once_and_one_that_is_left_out_is_pointed_out() {
    let world = World::paired();
    let mut watch = world.watch(&["--after=delete"]);
    Process::start(world.watch_command(&[])).wait().failure(75, &["another process is watching"]);
    world.put("a", "1");
    watch.wait_for("queued");
    watch.stop();
    let mut other = Process::start(world.command("oslo", &["--json", "watch", "out", "hq:other"]));
    assert!(text(&other.wait_for("warning"), "message").contains("which has 1 queued"));
}

#[test]
fn a_backlog_of_several_commits_is_queued_in_order_and_once() {
    let world = World::paired();
    let folder = world.source("out");
    // Files of one stem in two folders are no group.
    let stems: Vec<_> = (0..1200).map(|number| format!("{}/{:04}", number / 600, number % 600)).collect();
    for name in ["0", "1"] {
        fs::create_dir_all(folder.join(name)).unwrap();
    }
    for stem in stems.iter().rev() {
        for ending in ["xml", "pdf"] {
            fs::write(folder.join(format!("{stem}.{ending}")), "").unwrap();
        }
    }
    let mut watch = world.watch(&["--order=name", "--group=pdf,xml"]);
    for stem in stems {
        let expected = ["pdf", "xml"].map(|ending| json!({"source": native(folder.join(format!("{stem}.{ending}")))}));
        assert_eq!(watch.wait_for("queued")["files"], json!(expected));
    }
    world.put("last.pdf", "");
    world.put("last.xml", "");
    assert!(watch.wait_for("queued")["files"].to_string().contains("last.pdf"));
}
