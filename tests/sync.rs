//! `eoj sync`, to and from a partner.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, SystemTime};

use eoj_protocol::types::{RelativePath, Timestamp};
use eoj_protocol::wire::{Compare, Entry, EntryKind, Message, RefusalCode, Verdict, Verdicts};

use crate::harness::*;

fn start_sync(world: &World, arguments: &[&str]) -> Process {
    Process::start(world.command("oslo", &[&["--json", "sync"], arguments].concat()))
}

fn sync(world: &World, arguments: &[&str]) -> Ended {
    start_sync(world, arguments).wait()
}

fn paths(ended: &Ended, event: &str) -> Vec<String> {
    ended.events(event).iter().map(|event| text(event, "path")).collect()
}

fn set_time(path: impl AsRef<Path>, seconds: u64) {
    File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
}

fn make_tree(top: &Path) {
    for name in ["a", "deep/er/b", "deep/c", "quiet/d"] {
        write(top.join(name), name);
    }
    fs::create_dir(top.join("empty")).unwrap();
    symlink("a", top.join("link")).unwrap();
    for folder in ["deep/er", "deep", "quiet", "empty", ""] {
        set_time(top.join(folder), 1_000_000);
    }
}

#[test]
fn only_what_differs_is_offered_in_either_direction_and_the_rest_leaves_no_record() {
    for is_pull in [false, true] {
        let world = World::exporting(&["--allow-sync"]);
        let (source, target, arguments, shown) = match is_pull {
            false => (world.source("tree"), world.target("in/tree"), ["tree", "hq:in"], "in/tree"),
            true => (world.exported("tree"), world.source("in/tree"), ["hq:tree", "in"], "in/tree"),
        };
        let dry_run = || sync(&world, &[&arguments[..], &["-n"]].concat()).success();
        make_tree(&source);
        assert_eq!(paths(&dry_run(), "add").len(), 10);
        assert!(!target.parent().unwrap().exists());
        sync(&world, &arguments).success();
        assert_same_tree(&source, &target);

        let logs = || ["oslo", "hq"].map(|host| world.run(host, &["log"]).success().stdout);
        let again = sync(&world, &arguments).success();
        let before = logs();
        sync(&world, &arguments).success();
        assert_eq!((again.summary("up_to_date"), again.events("accepted").len(), logs()), (10, 0, before));

        write(source.join("deep/er/b"), "other text");
        set_mode(source.join("deep/c"), 0o600);
        set_time(source.join("a"), 5);
        write(source.join("quiet/new"), "new");
        let listed = dry_run();
        let under = |names: &[&str]| names.iter().map(|name| format!("{shown}/{name}")).collect::<Vec<_>>();
        assert_eq!(paths(&listed, "add"), under(&["quiet/new"]));
        assert_eq!(paths(&listed, "change"), under(&["a", "deep/c", "deep/er/b", "quiet"]));
        assert_eq!((listed.summary("bytes"), read(target.join("deep/er/b"))), (20, "deep/er/b".into()));

        let done = sync(&world, &arguments).success();
        assert_same_tree(&source, &target);
        assert_eq!((paths(&done, "change"), done.summary("bytes_sent")), (paths(&listed, "change"), 13));
        assert_eq!(sync(&world, &arguments).success().summary("up_to_date"), 11);
    }
}

#[test]
fn a_tree_that_is_changed_at_random_at_either_end_is_the_same_after_each_sync() {
    let (world, mut chance) = (World::with_receiver(&["--allow-sync"]), fastrand::Rng::with_seed(seed()));
    let (source, target) = (world.source("tree"), world.target("tree"));
    // Over several pages.
    let name = |number: usize| format!("{}/{}/{number}", number % 7, number % 3);
    (0..4500).for_each(|number| write(source.join(name(number)), ""));
    for round in 0..rounds(4) {
        sync(&world, &["tree", "hq:"]).success();
        assert_same_tree(&source, &target);
        for number in
            std::iter::repeat_with(|| chance.usize(..4500)).take(12).collect::<std::collections::BTreeSet<_>>()
        {
            let path = [&source, &target][number % 2].join(name(number));
            match (number / 2 + round) % 4 {
                0 => write(&path, random(number)),
                1 => set_mode(&path, 0o600 + (number as u32 & 0o77)),
                2 => set_time(&path, number as u64),
                _ if path.starts_with(&target) => fs::remove_file(&path).unwrap(),
                _ => write(path.with_extension(round.to_string()), "new"),
            }
        }
    }
}

#[test]
fn it_needs_the_receivers_leave_and_goes_by_its_policy() {
    let mut world = World::new();
    make_tree(&world.source("tree"));
    sync(&world, &["tree", "hq:"]).failure(1, &["--allow-sync"]);
    assert!(!world.target("tree").exists());
    world.start_receiver(&["--allow-sync", "--name-template={job}-{name}"]);
    sync(&world, &["tree", "hq:"]).failure(1, &["template"]);

    world.start_receiver(&["--allow-sync", "--file-mode=640", "--dir-mode=750"]);
    sync(&world, &["tree", "hq:"]).success();
    assert_eq!(sync(&world, &["tree", "hq:"]).success().summary("up_to_date"), 10);

    world.start_receiver(&["--allow-sync", "--no-overwrite"]);
    assert_eq!(sync(&world, &["tree", "hq:"]).success().summary("up_to_date"), 10);
    write(world.source("tree/a"), "changed");
    sync(&world, &["tree", "hq:"]).failure(1, &["--no-overwrite"]);
    assert_eq!(read(world.target("tree/a")), "a");

    for arguments in [&["tree", "other"][..], &["hq:a", "hq:b"], &["hq:"]] {
        sync(&world, arguments).failure(2, &["one side on another host"]);
    }
}

#[test]
fn what_cannot_be_stored_is_a_warning_and_what_cannot_be_read_a_failure() {
    let world = World::with_receiver(&["--allow-sync"]);
    world.make("tree/a", 1);
    symlink("/etc/passwd", world.source("tree/out")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(world.source("tree/socket")).unwrap();
    let synced = sync(&world, &["tree", "hq:"]).success();
    assert_eq!((synced.events("warning").len(), names_in(world.target("tree"))), (2, vec!["a".into()]));
    sync(&world, &["tree", "absent", "hq:"]).failure(1, &["absent"]);
    sync(&world, &["tree/socket", "hq:"]).failure(1, &["a socket"]);
}

#[test]
fn an_empty_folder_is_up_to_date() {
    let world = World::exporting(&["--allow-sync"]);
    fs::create_dir_all(world.source("empty")).unwrap();
    for arguments in [["empty/", "hq:"], ["hq:", "empty"]] {
        assert_eq!(sync(&world, &arguments).success().summary("files"), 0);
    }
}

#[test]
fn a_change_within_the_second_of_a_round_time_is_seen() {
    let world = World::with_receiver(&["--allow-sync"]);
    for (content, millis) in [("aaaa", 10_000), ("bbbb", 10_900), ("cccc", 10_000), ("dddd", 9_100)] {
        write(world.source("a"), content);
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
        File::open(world.source("a")).unwrap().set_modified(time).unwrap();
        sync(&world, &["a", "hq:"]).success();
        assert_eq!(read(world.target("a")), content);
    }
}

#[test]
fn a_file_that_a_killed_run_delivered_comes_again_if_it_has_gone_since() {
    // The limit holds the chunk back for two seconds after the manifest has gone.
    let mut world = World::with_receiver(&["--allow-sync", "--bwlimit=100kB/s"]);
    let content = world.make("a", 200 * KIB);
    let mut first = start_sync(&world, &["a", "hq:"]);
    first.wait_for("end_of_job");
    std::thread::sleep(Duration::from_millis(300));
    first.signal(rustix::process::Signal::STOP);
    world.receiver().wait_for("receipt");
    first.kill();
    fs::remove_file(world.target("a")).unwrap();
    sync(&world, &["a", "hq:"]).success();
    world.assert_delivered("a", &content);
}

#[test]
fn it_outlasts_a_restart_of_the_receiver() {
    let mut world = World::with_receiver(&["--allow-sync"]);
    (0..6000).for_each(|number| write(world.source(format!("tree/{}/{number}", number % 10)), ""));
    let mut running = start_sync(&world, &["tree", "hq:"]);
    running.wait_for("connected");
    world.start_receiver(&["--allow-sync"]);
    running.wait().success();
    assert_same_tree(&world.source("tree"), &world.target("tree"));
}

async fn ask(peer: &Peer, compare: Compare) -> Message {
    let (mut sender, mut receiver) = peer.connection.open_control().await.unwrap();
    sender.send(&Message::Compare(compare)).await.unwrap();
    receiver.receive().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partner_learns_nothing_through_a_link_or_of_a_name_that_it_may_not_send() {
    let world = World::with_receiver(&["--allow-sync", "--deny=*.key"]);
    for path in [world.target("own"), world.target("denied.key"), world.path("outside/secret")] {
        write(&path, "text");
        set_mode(&path, 0o644);
        set_time(&path, 5);
    }
    symlink(world.path("outside"), world.target("way")).unwrap();
    let entry = |name: &str| Entry {
        path: RelativePath::new(name).unwrap(),
        kind: EntryKind::File { size: 4, stored: 4 },
        mode: 0o644,
        modified: Timestamp::new(5, 0),
        source: None,
        is_in_tree: false,
    };
    let page =
        |names: &[&str]| Compare::new(RelativePath::default(), names.iter().copied().map(entry).collect()).unwrap();
    let peer = Peer::connect(&world, "oslo").await;
    let answer = ask(&peer, page(&["own", "absent", "way/secret", "way/absent", "denied.key", "absent.key"])).await;
    let verdicts = [[Verdict::Same, Verdict::Absent].as_slice(), &[Verdict::Different; 4]].concat();
    assert_eq!(answer, Message::Verdicts(Verdicts(verdicts)));

    let folder = |name| Entry { kind: EntryKind::Folder, ..entry(name) };
    let as_folders = Compare::new(RelativePath::default(), vec![folder("denied.key"), folder("absent.key")]).unwrap();
    assert_eq!(ask(&peer, as_folders).await, Message::Verdicts(Verdicts(vec![Verdict::Different; 2])));

    for broken in [page(&[""]), Compare { packed: vec![1, 2, 3].into(), ..page(&[]) }] {
        assert!(matches!(ask(&peer, broken).await, Message::Refuse(refusal) if refusal.code == RefusalCode::INVALID));
    }
}
