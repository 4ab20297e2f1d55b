//! Signal files and groups.

use std::fs;

use crate::harness::*;

fn entries(watch: &mut Process) -> usize {
    watch.wait_for("receipt")["entries"].as_u64().unwrap() as usize
}

#[test]
fn a_signal_names_its_work_file_by_its_own_name() {
    let mut world = World::new();
    let mut watch = world.watch(&["--signal-ext=.sig", "--after=delete"]);
    for (work, signal, content) in
        [("a.csv", "a.csv.sig", ""), ("sub/b.csv", "sub/b.sig", "OK\r\n"), ("c.csv", "C.SIG", "<done/>")]
    {
        world.put(work, "1");
        assert_eq!(text(&watch.wait_for("pending"), "reason"), "it waits for a new signal");
        world.put(signal, content);
        assert_eq!((entries(&mut watch), world.arrivals(1)), (1, vec![work.into()]));
    }
    assert_eq!((names_in(world.source("out")), names_in(world.source("out/sub"))), (vec!["sub".into()], vec![]));
}

#[test]
fn a_list_or_xml_names_its_files_however_it_was_saved() {
    let mut world = World::new();
    fs::create_dir(world.source("signals")).unwrap();
    let mut watch = world.watch(&["--signal-dir=signals", "--after=delete"]);
    let xml = "<?xml version=\"1.0\"?>\r\n\r\n<n:S xmlns:n=\"u\"><WorkFileName> z é </WorkFileName><WorkFileName>sub/a</WorkFileName></n:S>\r\n";
    let saved: [Vec<u8>; 7] = [
        "z é\nsub/a".into(),
        "\u{feff}z é\r\n\r\nsub\\a\r\nz é\r\n".into(),
        format!("D:\\sap\\z é\n{}", world.source("out/sub/a").display()).into(),
        utf16("z é\r\nsub/a\r\n"),
        xml.into(),
        format!("\u{feff}{xml}").into(),
        utf16(xml),
    ];
    for signal in saved {
        ["sub/a", "z é"].iter().for_each(|name| world.put(name, random(10)));
        write(world.source("signals/batch"), signal);
        assert_eq!((entries(&mut watch), world.arrivals(2)), (2, vec!["z é".into(), "sub/a".into()]));
        fs::remove_dir_all(world.target("")).unwrap();
    }
    assert_eq!(names_in(world.source("signals")), [""; 0]);
}

#[test]
#[cfg(unix)]
fn a_signal_cannot_name_a_file_outside_and_an_unreadable_one_says_why() {
    let world = World::new();
    let mut watch = world.watch(&["--signal-ext=sig"]);
    std::os::unix::fs::symlink(world.path("oslo"), world.source("out/.link")).unwrap();
    let key = world.path("oslo/key").display().to_string();
    for (content, reason) in [
        (&b"../../oslo/key"[..], "it waits for ../../oslo/key"),
        (key.as_bytes(), &format!("it waits for {key}")),
        (b".link/key", "it waits for .link/key"),
        (b"caf\xe9", "save it as UTF-8"),
        (b"<S><WorkFileName>a</WorkFileName>", "it ends before </S>"),
    ] {
        world.put("a.sig", content);
        assert!(text(&watch.wait_for("pending"), "reason").contains(reason), "{reason}");
    }
    assert!(watch.stop().events("queued").is_empty());
}

#[test]
fn yesterdays_signal_does_not_count_for_todays_file() {
    let mut world = World::new();
    world.put("a.csv", "yesterday");
    world.put("a.sig", "");
    let mut watch = world.watch(&["--signal-ext=.sig"]);
    watch.wait_for("delivered");
    for restarts in [false, true] {
        if restarts {
            watch.stop();
            watch = world.watch(&["--signal-ext=.sig"]);
        }
        write(world.source("out/a.csv"), "half of today");
        assert_eq!(text(&watch.wait_for("pending"), "reason"), "it waits for a new signal");
    }
    write(world.source("out/a.csv"), "all of today");
    write(world.source("out/a.sig"), "");
    assert_eq!(world.arrivals(2), ["a.csv", "a-2.csv"]);
    world.assert_delivered("a-2.csv", b"all of today");
}

#[test]
fn an_early_signal_and_half_a_pair_say_what_they_wait_for_and_are_reported() {
    for (flag, first, content, second) in
        [("--signal-ext=.sig", "a.sig", "a.pdf", "a.pdf"), ("--group=pdf,xml", "a.xml", "<a/>", "a.pdf")]
    {
        let mut world = World::new();
        let mut watch = world.watch(&[flag, "--wait-limit=300ms", NOTE_FAILURE]);
        world.put(first, content);
        assert_eq!(text(&watch.wait_for("pending"), "reason"), "it waits for a.pdf");
        assert_eq!(text(&watch.wait_for("incomplete"), "reason"), "it waits for a.pdf");
        wait_until("the hook has run", || lines_of(world.source("failures")) == ["incomplete"]);
        world.put(second, "1");
        assert_eq!(world.arrivals(1), ["a.pdf"]);
    }
}

#[test]
fn a_pair_travels_as_one_job_in_any_case_and_order_with_its_metadata() {
    let mut world = World::new();
    let mut watch =
        world.watch(&["--group=pdf,xml", "--meta-xml=ID=Batch/ID", "--meta-xml=None=Missing", "--meta-xml=Empty=E"]);
    let xml = "<?xml version='1.0' encoding='UTF-16'?>\r\n<Batch><ID>é7</ID><E/></Batch>";
    world.put("scan1.xml", utf16(xml));
    world.put("SCAN1.PDF", "1");
    assert_eq!(watch.wait_for("receipt")["meta"], serde_json::json!({"ID": "é7", "None": "", "Empty": ""}));
    assert_eq!(world.arrivals(2), ["SCAN1.PDF", "scan1.xml"]);

    // The XML is the same as before, and the pair must still get one suffix.
    world.put("SCAN1.PDF", "2");
    world.put("scan1.xml", utf16(xml));
    assert_eq!(world.arrivals(2), ["SCAN1-2.PDF", "scan1-2.xml"]);
}

#[test]
fn broken_xml_is_held_until_it_is_repaired() {
    let mut world = World::new();
    let mut watch = world.watch(&["--group=pdf,xml", "--meta-xml=ID=ID", "--after=delete"]);
    world.put("a.pdf", "1");
    world.put("a.xml", "<ID>7");
    let held = watch.wait_for("held");
    write(text(&held, "reason").split_once(": it is not usable XML").unwrap().0, "<ID>7</ID>");
    world.run("oslo", &["retry", &text(&held, "job")]).success();
    assert_eq!(watch.wait_for("receipt")["meta"]["ID"], "7");
    assert_eq!(world.arrivals(2), ["a.pdf", "a.xml"]);
}

/// With 16,384 files in each, their paths are as many and as long as one job may have.
#[test]
#[cfg(target_os = "linux")]
fn large_sets_take_work_in_step_with_their_files_and_stay_within_memory() {
    const SETS: usize = 4;
    let files: usize = std::env::var("EOJ_SET_FILES").map_or(1500, |count| count.parse().unwrap());
    let mut world = World::in_memory();
    world.start_receiver(&[]);
    let names: Vec<_> = (0..files).map(|number| format!("{number:0>245}")).collect();
    let folders: Vec<_> = (0..SETS).map(|set| format!("{set:0>230}")).collect();
    for folder in &folders {
        for name in &names {
            write(world.source(format!("out/{folder}/{name}")), "");
        }
        write(world.source(format!("out/{folder}/all.sig")), names.join("\n"));
    }

    let watch = world.watch(&["--signal-ext=.sig", "--after=delete", "--order=name"]);
    for folder in &folders {
        wait_until("the set is queued", || !world.source(format!("out/{folder}/all.sig")).exists());
    }
    for folder in &folders {
        wait_until("the set has come", || world.target(format!("{folder}/{}", names[files - 1])).exists());
    }
    wait_until("the sources have gone", || names_in(world.source("out")) == folders);
    let read_for_each_file = watch.bytes_read() / (SETS * files);
    assert!(read_for_each_file < MIB / 8, "{read_for_each_file}");
    for peak in [watch.peak_memory(), world.receiver().peak_memory()] {
        assert!(peak < 256 * MIB, "{peak}");
    }
}
