//! A job that was being published when its receiver stopped, and a receiver that then starts into another folder.

use eoj_disk::simulated::Fault;
use eoj_disk::{Disk, Existing};
use tokio::task::block_in_place;

use super::rig::Rig;
use crate::harness::*;

async fn send(rig: &Rig) -> Ended {
    rig.send(&["a", "b", "hq:", "--retry-for=0s", "--remove-source-files"]).await
}

fn unmount(rig: &Rig) {
    let root = rig.disk.open("/".as_ref()).unwrap();
    root.rename(b"in", &*root, b"unmounted", Existing::Keep).unwrap();
}

async fn halted_before(name: &'static str) -> Rig {
    let (mut rig, mut has_halted) = (Rig::new(), false);
    ["a", "b"].iter().for_each(|name| write(rig.world.source(name), name));
    rig.disk.plan(move |_, call| {
        has_halted |= call.what == "rename" && call.path.ends_with(name);
        has_halted.then_some(Fault::Halt)
    });
    rig.start().await.unwrap();
    send(&rig).await.failure(75, &[]);
    rig.stop().await;
    rig.disk.mend();
    rig.folder = "/other".into();
    rig
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_of_which_nothing_was_published_comes_to_the_new_folder() {
    let mut rig = halted_before("a").await;
    rig.start().await.unwrap();
    send(&rig).await.success();
    rig.folder = "/in".into();
    rig.start().await.unwrap();
    assert_eq!(rig.files_in("/other/oslo"), ["a=a", "b=b"]);
    assert!(rig.files_in("/in/oslo").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_was_published_in_part_is_finished_where_it_was() {
    let mut rig = halted_before("b").await;
    rig.start().await.unwrap();
    send(&rig).await.success();
    assert_eq!(rig.files_in("/in/oslo"), ["a=a", "b=b"]);
    assert!(rig.files_in("/other/oslo").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_whose_old_folder_is_gone_is_in_doubt_once() {
    let mut rig = halted_before("b").await;
    unmount(&rig);
    rig.start().await.unwrap();
    send(&rig).await.failure(1, &["may or may not have been delivered"]);
    assert_eq!(names_in(rig.world.source("")), ["a", "b"]);
    send(&rig).await.success();
    assert_eq!(rig.files_in("/other/oslo"), ["a=a", "b=b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watched_job_whose_old_folder_is_gone_is_held_until_it_is_retried() {
    let mut rig = Rig::new();
    rig.disk.plan(|before, call| before.iter().chain([call]).any(|call| call.what == "rename").then_some(Fault::Halt));
    rig.start().await.unwrap();
    rig.world.put("a", "1");
    let mut watch = block_in_place(|| rig.world.watch(&[]));
    block_in_place(|| wait_until("it has halted", || rig.disk.calls().iter().any(|call| call.fault.is_some())));
    rig.stop().await;
    rig.disk.mend();
    unmount(&rig);
    rig.folder = "/other".into();
    rig.start().await.unwrap();
    block_in_place(|| {
        let held = watch.wait_for("held");
        assert!(text(&held, "reason").contains("in doubt") && rig.files_in("/other/oslo").is_empty());
        rig.world.run("oslo", &["retry", &text(&held, "job")]).success();
        watch.wait_for("receipt");
    });
    assert_eq!(rig.files_in("/other/oslo"), ["a=1"]);
}
