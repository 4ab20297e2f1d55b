//! `get --remove-source-files`: each file is collected once.

use std::fs::{self, File};
use std::time::Duration;

use crate::harness::*;

const MAILBOX: [&str; 2] = ["--export-remove", "--export-settle=100ms"];

/// `oslo` and `bergen` both collect from the one folder.
fn start_shared(world: &mut World) {
    world.start_receiver(&[&MAILBOX[..], &[&format!("--export={}", world.exported("").display())]].concat());
}

fn shared_mailbox() -> World {
    let mut world = World::paired();
    world.add_sender("bergen");
    fs::create_dir_all(world.exported("")).unwrap();
    start_shared(&mut world);
    world
}

fn collect(world: &World, host: &str, more: &[&str]) -> Process {
    let arguments = ["--json", "get", "hq:", host, "--remove-source-files"];
    Process::start(world.command(host, &[&arguments, more].concat()))
}

#[test]
fn only_files_that_are_ready_are_collected_and_what_is_refused_is_put_back() {
    let world = World::exporting(&MAILBOX);
    for name in ["a", "sub/b", "taken", "c.tmp", ".hidden", "~$d.docx", "e.pdf.part"] {
        write(world.exported(name), name);
    }
    write(world.exported("e.pdf"), "");
    let writer = File::create(world.exported("open")).unwrap();
    write(world.source("oslo/taken"), "another");

    let got = collect(&world, "oslo", &[]).wait().failure(1, &["hq:taken"]);
    assert_eq!(files_under(world.source("oslo")), ["a", "sub/b", "taken"]);
    assert_eq!(
        names_in(world.exported("")),
        [".hidden", "c.tmp", "e.pdf", "e.pdf.part", "open", "sub", "taken", "~$d.docx"]
    );
    assert_eq!(names_in(world.exported("sub")), [""; 0]);
    let sources = |kind| got.events(kind).iter().map(|event| text(event, "source")).collect::<Vec<_>>();
    assert_eq!(
        (sources("removed"), sources("pending")),
        (vec!["a".into(), "sub/b".into()], vec!["e.pdf".into(), "open".into()])
    );

    world.get(&["hq:open", "oslo", "--remove-source-files"]).failure(1, &["open for writing"]);
    write(world.source("list"), "open\n");
    world.get(&["hq:", "oslo", "--files-from=list", "--remove-source-files"]).failure(1, &["open for writing"]);
    drop(writer);
    world.get(&["hq:open", "oslo", "--remove-source-files"]).success();
    assert!(world.source("oslo/open").exists() && !world.exported("open").exists());
}

#[test]
fn a_claim_outlasts_its_collector_and_the_exporter_until_a_person_ends_it() {
    let mut world = shared_mailbox();
    let content = random(20 * MIB);
    for by_a_person in [false, true] {
        write(world.exported("sub/big"), &content);
        let mut first = collect(&world, "oslo", &["--bwlimit=2MB/s"]);
        first.wait_for("accepted");
        world.run("hq", &["unclaim", world.exported("").to_str().unwrap()]).failure(75, &["its collector is at work"]);
        first.kill();
        start_shared(&mut world);
        collect(&world, "bergen", &[]).wait().failure(1, &["found nothing"]);

        let collector = if by_a_person { "bergen" } else { "oslo" };
        if by_a_person {
            world.run("hq", &["unclaim", world.exported("").to_str().unwrap()]).success();
        }
        world.run(collector, &["get", "hq:sub/big", collector, "--remove-source-files"]).success();
        assert!(fs::read(world.source(collector).join("big")).unwrap() == content);
        assert_eq!(names_in(world.exported("sub")), [""; 0]);
    }
}

#[test]
fn each_file_is_collected_once_by_two_collectors_through_random_kills() {
    let (mut world, mut chance) = (shared_mailbox(), fastrand::Rng::with_seed(seed()));
    let (mut dropped, mut consumed) = (Vec::new(), Vec::new());
    // It takes each file away, so that one which came again would be no conflict.
    let mut consume = |world: &World| {
        for host in ["oslo", "bergen"] {
            for name in files_under(world.source(host)).into_iter().filter(|name| !name.starts_with(".eoj-staging")) {
                consumed.push(fs::read_to_string(world.source(host).join(&name)).unwrap()[..8].to_owned());
                fs::remove_file(world.source(host).join(name)).unwrap();
            }
        }
    };
    for round in 0..rounds(14) {
        for number in 0..30 {
            let mark = format!("{round:04}{number:04}");
            write(world.exported(format!("{}/{mark}", number % 3)), mark.repeat(chance.usize(1..20_000)));
            dropped.push(mark);
        }
        let mut collectors = ["oslo", "bergen"].map(|host| collect(&world, host, &["--retry-for=20s"]));
        std::thread::sleep(Duration::from_millis(chance.u64(50..500)));
        match chance.usize(..3) {
            2 => start_shared(&mut world),
            which => _ = collectors[which].kill(),
        }
        std::thread::sleep(Duration::from_millis(chance.u64(..300)));
        drop(collectors);
        consume(&world);
    }
    for host in ["oslo", "bergen", "oslo"] {
        let ended = collect(&world, host, &[]).wait();
        assert!(ended.code == Some(0) || ended.stderr.contains("found nothing"), "{ended:?}");
        consume(&world);
    }
    consumed.sort();
    assert_eq!(consumed, dropped);
    assert_eq!(files_under(world.exported("")), [""; 0]);
}

#[test]
fn two_gets_of_one_collector_take_turns() {
    let world = World::exporting(&MAILBOX);
    (0..40).for_each(|number| write(world.exported(format!("{number}")), random(100 * KIB)));
    let gets =
        ["one", "two"].map(|folder| world.start_get(&["hq:", folder, "--remove-source-files", "--bwlimit=4MB/s"]));
    let files: usize = gets.into_iter().map(|mut get| get.wait().summary("files")).sum();
    assert_eq!((files, files_under(world.source("")).len()), (40, 40));
}
