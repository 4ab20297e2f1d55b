//! `--archive`, as far as any user can try it. Owners and ACLs are in the system tests.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, removexattr, setxattr};

use crate::harness::*;

fn note_of(path: &Path) -> Option<Vec<u8>> {
    let mut value = [0; 64];
    getxattr(path, "user.note", &mut value).ok().map(|length| value[..length].into())
}

fn inode(path: impl AsRef<Path>) -> u64 {
    path.as_ref().metadata().unwrap().ino()
}

#[test]
fn hard_links_attributes_and_links_to_anywhere_arrive_and_follow_their_source() {
    let world = World::exporting(&["--allow-archive"]);
    let ways = [
        (world.source("tree"), world.target("tree"), ["--archive", "tree/", "hq:tree"]),
        (world.exported("tree"), world.source("in"), ["--archive", "hq:tree/", "in"]),
    ];
    for (source, target, arguments) in ways {
        write(source.join("a"), random(MIB));
        write(source.join("sub/noted"), "");
        fs::hard_link(source.join("a"), source.join("sub/b")).unwrap();
        symlink("/etc/passwd", source.join("out")).unwrap();
        set_mode(&source, 0o1750);
        // Not every volume for temporary files has them.
        let has_xattrs = setxattr(source.join("sub/noted"), "user.note", b"text", XattrFlags::empty()).is_ok();
        let sync = || {
            let synced = world.sync(&arguments).success();
            assert_same_tree(&source, &target);
            assert_eq!(inode(target.join("a")), inode(target.join("sub/b")));
            assert_eq!(note_of(&target.join("sub/noted")), note_of(&source.join("sub/noted")));
            assert_eq!(world.sync(&arguments).success().events("accepted").len(), 0);
            synced.summary("bytes_sent")
        };
        assert_eq!((sync(), target.metadata().unwrap().mode() & 0o7777), (MIB, 0o1750));

        write(source.join("a"), "changed");
        assert_eq!(sync(), 7);
        set_mode(source.join("a"), 0o600);
        fs::hard_link(source.join("a"), source.join("0 first")).unwrap();
        assert_eq!(removexattr(source.join("sub/noted"), "user.note").is_ok(), has_xattrs);
        sync();
        assert_eq!(inode(target.join("a")), inode(target.join("0 first")));
    }
}

#[test]
fn it_needs_the_receivers_leave_and_setuid_is_never_for_a_partner_to_set() {
    let mut world = World::with_receiver(&["--allow-delete"]);
    world.make("tree/program", 1);
    set_mode(world.source("tree/program"), 0o6755);
    set_mode(world.source("tree"), 0o777);
    world.sync(&["--archive", "tree/", "hq:"]).failure(1, &["--allow-archive"]);
    world.start_receiver(&["--allow-archive", "--file-mode=600"]);
    world.sync(&["--archive", "tree/", "hq:"]).failure(1, &["mode or group"]);

    world.start_exporter(&["--allow-archive"]);
    world.sync(&["--archive", "--privileged", "tree/", "hq:"]).failure(1, &["--privileged is only"]);
    assert!(
        text(&world.sync(&["--archive", "tree/", "hq:"]).success().events("warning")[0], "message").contains("setuid")
    );
    let mode = |path: std::path::PathBuf| path.metadata().unwrap().mode() & 0o7777;
    assert_eq!((mode(world.target("program")), mode(world.target("")) & 0o002), (0o755, 0));

    fs::create_dir_all(world.exported("")).unwrap();
    fs::rename(world.source("tree"), world.exported("tree")).unwrap();
    for (flags, wanted) in [(&["--archive"][..], 0o755), (&["--archive", "--privileged"], 0o6755)] {
        world.sync(&[flags, &["hq:tree", "in"]].concat()).success();
        assert_eq!(mode(world.source("in/tree/program")), wanted);
    }
}

#[test]
fn a_link_that_was_stored_is_no_way_out_for_any_later_job() {
    let mut world = World::paired();

    world.start_receiver(&["--allow-archive", "--allow-delete", "--export={partner}"]);
    let secret = random(100 * KIB);
    write(world.path("outside/secret"), &secret);
    fs::create_dir(world.source("links")).unwrap();
    symlink(world.path("outside"), world.source("links/folder")).unwrap();
    symlink(world.path("outside/secret"), world.source("links/file")).unwrap();
    world.sync(&["--archive", "links/", "hq:"]).success();

    world.make("later/folder/new", 1);
    world.send(&["later/folder", "hq:", "--on-conflict=overwrite"]).failure(1, &["symbolic link"]);
    for [command, source, target] in [
        ["send", "later/", "hq:folder"],
        ["check", "later/", "hq:folder"],
        ["get", "hq:folder/secret", "in"],
        ["get", "hq:folder/", "in"],
    ] {
        world.run("oslo", &[command, source, target]).failure(1, &["symbolic link"]);
    }
    world.sync(&["--archive", "hq:file", "in"]).success();
    assert!(world.source("in/file").is_symlink());

    write(world.source("file"), &secret);
    assert_eq!(world.sync(&["file", "hq:"]).success().summary("bytes_sent"), secret.len());
    assert_eq!(files_under(world.path("outside")), ["secret"]);
}

/// The receiver itself follows links on the way to those.
#[test]
fn no_link_is_stored_on_the_way_to_a_folder_in_the_receivers_settings() {
    let mut world = World::paired();
    let export = format!("--export={}", world.target("out-2/files").display());
    world.start_receiver(&["--allow-archive", "--notice-dir=../incoming/oslo/notices/new", &export]);
    fs::create_dir(world.source("links")).unwrap();
    symlink(world.path("outside"), world.source("links/anywhere")).unwrap();
    world.sync(&["--archive", "links/", "hq:"]).success();
    write(world.target("out"), "");
    for (name, target, flag) in
        [("notices", "/", "--archive"), ("out-2", "anywhere", "-v"), ("Notices", "anywhere", "-v")]
    {
        let folder = world.source(format!("with {name}"));
        fs::create_dir(&folder).unwrap();
        symlink(target, folder.join(name)).unwrap();
        world.sync(&[flag, &format!("with {name}/"), "hq:"]).failure(1, &["in the receiver's settings"]);
    }
    fs::rename(world.source("with out-2/out-2"), world.source("with out-2/out")).unwrap();
    world.send(&["with out-2/", "hq:", "--on-conflict=rename"]).failure(1, &["in the receiver's settings"]);
}

#[test]
fn a_file_that_has_been_taken_away_does_not_expire_through_a_link() {
    let world = World::with_receiver(&["--allow-archive", "--delete-after=2s"]);
    world.make("tree/folder/a", 1);
    world.make("tree/witness", 1);
    world.sync(&["tree/", "hq:"]).success();
    fs::rename(world.target("folder"), world.path("processed")).unwrap();
    symlink(world.path("processed"), world.target("folder")).unwrap();
    wait_until("the other file has expired", || !world.target("witness").exists());
    std::thread::sleep(std::time::Duration::from_millis(600));
    assert!(world.path("processed/a").exists());
}

#[test]
fn no_sync_changes_the_state_folder_that_lies_in_its_destination() {
    let world = World::exporting(&[]);
    fs::create_dir(world.exported("oslo")).unwrap();
    set_mode(world.exported("oslo"), 0o777);
    for flags in [&["--archive"][..], &[]] {
        world.sync(&[flags, &["hq:oslo", ".."]].concat()).failure(1, &["oslo"]);
    }
    assert_eq!(world.path("oslo").metadata().unwrap().mode() & 0o777, 0o700);
}
