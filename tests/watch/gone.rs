//! A queue whose route has left the config.

use crate::harness::*;

/// Three claimed files wait for `hq:old`, and a watcher runs for `hq:new`.
fn strand() -> (World, Process) {
    let mut world = World::paired();
    let watch = |world: &World, to| {
        Process::start(
            world.command("oslo", &["watch", "out", to, "--after=delete", "--settle=100ms", "--order=name", "--json"]),
        )
    };
    ["a", "b", "deep/c"].iter().for_each(|name| world.put(name, name));
    let mut old = watch(&world, "hq:old");
    (0..3).for_each(|_| _ = old.wait_for("queued"));
    old.kill();
    world.start_receiver(&[]);
    let mut new = watch(&world, "hq:new");
    assert!(text(&new.wait_for("warning"), "message").contains("nothing watches"));
    wait_until("the status says so", || world.run("oslo", &["status"]).stdout.contains("no watcher has its route"));
    (world, new)
}

#[test]
fn it_can_be_moved_to_another_route_in_its_order() {
    let (mut world, _watch) = strand();
    world.run("oslo", &["retry", "--all", "--to=hq:other"]).failure(2, &["no other route"]);
    assert_eq!(world.json("oslo", &["retry", "--all", "--to=hq:new"]).events("job_moved").len(), 3);
    assert_eq!(world.arrivals(3), ["new/a", "new/b", "new/deep/c"]);
    wait_until("the sources are removed", || files_under(world.source("out")).is_empty());
    assert_eq!(
        world.json("oslo", &["report"]).events("file").iter().filter(|file| file["outcome"] == "published").count(),
        3
    );
}

#[test]
fn it_can_be_cancelled_and_its_files_are_put_back() {
    let (world, mut watch) = strand();
    watch.stop();
    assert_eq!(world.json("oslo", &["cancel", "b"]).events("requested").len(), 1);
    assert_eq!(world.json("oslo", &["cancel", "deep/c", "--now"]).events("cancelled").len(), 1);
    world.run("oslo", &["untrust", "hq"]).success();
    assert_eq!(world.json("oslo", &["cancel", "--all"]).events("cancelled").len(), 2);
    assert_eq!(files_under(world.source("out")), ["a", "b", "deep/c"]);
    assert!(world.json("oslo", &["status"]).events("job").is_empty());
}

#[test]
fn a_cancelled_file_is_not_sent_by_the_route_that_has_its_folder_now() {
    let (mut world, _watch) = strand();
    assert_eq!(world.json("oslo", &["cancel", "--all"]).events("cancelled").len(), 3);
    world.put("z", "later");
    assert_eq!(world.arrivals(1), ["new/z"]);
    wait_until("only the cancelled ones are left", || files_under(world.source("out")) == ["a", "b", "deep/c"]);
}

#[test]
fn a_moved_job_is_held_if_a_later_file_of_its_name_has_gone_since() {
    let (mut world, mut watch) = strand();
    world.put("b", "newer");
    assert_eq!(world.arrivals(1), ["new/b"]);
    watch.wait_for("removed");
    let moved = world.json("oslo", &["retry", "--all", "--to=hq:new"]).events("job_moved");
    assert_eq!(moved.iter().map(|job| job["held"].is_string()).collect::<Vec<_>>(), [false, true, false]);
    assert_eq!(world.arrivals(2), ["new/a", "new/deep/c"]);
    assert_eq!(names_in(world.target("new")), ["a", "b", "deep"]);
}

#[test]
fn nothing_is_moved_while_no_watcher_shows_which_routes_are_gone() {
    let (world, mut watch) = strand();
    watch.stop();
    world.run("oslo", &["retry", "--all", "--to=hq:new"]).failure(2, &["start the watcher"]);
    assert_eq!(world.json("oslo", &["status"]).events("job").len(), 3);
}

#[test]
fn a_held_job_stays_held_when_it_is_moved_and_a_kept_file_is_not_sent_twice() {
    for after in ["--after=delete", "--after=keep"] {
        let mut world = World::new();
        let watch = |world: &World, to| {
            let flags = [after, "--settle=100ms", "--on-conflict=fail", "--json"];
            Process::start(world.command("oslo", &[&["watch", "out", to][..], &flags].concat()))
        };
        write(world.target("old/a"), "in the way");
        world.put("a", "first");
        let mut old = watch(&world, "hq:old");
        old.wait_for("held");
        old.stop();
        let mut new = watch(&world, "hq:new");
        let is_kept = after == "--after=keep";
        if is_kept {
            assert_eq!(world.arrivals(1), ["new/a"]);
            std::fs::remove_file(world.target("new/a")).unwrap();
            world.put("a", "second");
            assert_eq!(world.arrivals(1), ["new/a"]);
        }
        new.wait_for("warning");
        wait_until("the route is gone", || world.run("oslo", &["status"]).stdout.contains("watching"));
        let moved = world.json("oslo", &["retry", "--all", "--to=hq:new"]).events("job_moved");
        assert_eq!(moved[0]["held"].is_string(), !is_kept);
        world.put("z", "");
        assert_eq!(world.arrivals(1), ["new/z"]);
    }
}
