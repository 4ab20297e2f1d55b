//! The libraries in a program that has a runtime of its own.

use std::fs;
use std::sync::mpsc;
use std::time::Duration;

use eoj_receiver::Receiver;
use eoj_sender::{After, Config, Mode, Request, Sender, WatchedFolder};
use futures_util::future::try_join_all;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};

use crate::harness::*;

async fn sender(world: &World) -> Sender {
    Sender::new(Config::new(world.path("oslo")), |_| {}).await.unwrap()
}

fn outbox(world: &World) -> WatchedFolder {
    fs::create_dir_all(world.source("out")).unwrap();
    let mut folder = WatchedFolder::new(world.source("out"), "hq");
    folder.settle = Some(Duration::ZERO);
    folder.after = After::Delete;
    folder
}

async fn until_gone(world: &World, name: &str) {
    while !world.target(name).exists() || !names_in(world.source("out")).is_empty() {
        sleep(Duration::from_millis(10)).await;
    }
}

/// The partner has a plain address, since a name would be looked up on one of those threads.
#[test]
fn transfers_go_on_while_the_program_keeps_all_its_blocking_threads_busy() {
    let runtime = Builder::new_current_thread().max_blocking_threads(1).enable_all().build().unwrap();
    let (_until_the_end, end) = mpsc::channel::<()>();
    runtime.spawn_blocking(move || end.recv());

    let world = World::paired();
    let modes = [Mode::Send, Mode::Sync, Mode::Send, Mode::Sync];
    let contents: Vec<_> = (0..modes.len()).map(|number| world.make(format!("tree{number}/file"), MIB)).collect();
    world.put("watched", "1");

    let transfers = async {
        let mut config = eoj_receiver::Config::new(world.path("hq"), world.target("").parent().unwrap());
        config.listen = Some(([127, 0, 0, 1], 0).into());
        config.policy.allow_sync = true;
        let receiver = Receiver::bind(config, |_| {}).await.unwrap();
        world.send_to(receiver.address());

        let sender = sender(&world).await;
        let sends = modes.into_iter().enumerate().map(|(number, mode)| {
            let mut request = Request::new([world.source(format!("tree{number}"))], "hq");
            request.mode = mode;
            sender.send(request, std::future::pending())
        });
        let watcher = sender.watch(vec![outbox(&world)]).await.unwrap();
        let sending = async {
            let (sent, ()) = tokio::join!(try_join_all(sends), watcher.run(until_gone(&world, "watched")));
            sent.unwrap();
        };
        receiver.run(sending).await.unwrap();
    };
    runtime.block_on(async { timeout(PATIENCE, transfers).await }).expect("the transfers hang");

    world.assert_delivered("watched", b"1");
    for (number, content) in contents.iter().enumerate() {
        world.assert_delivered(format!("tree{number}/file"), content);
    }
}

#[test]
fn a_reloader_that_outlives_its_watcher_does_not_keep_the_folder() {
    let world = World::new();
    Runtime::new().unwrap().block_on(async {
        let (sender, mut reloaders) = (sender(&world).await, Vec::new());
        for name in ["first", "second"] {
            world.put(name, name);
            let watcher = sender.watch(vec![outbox(&world)]).await.unwrap();
            reloaders.push(watcher.reloader());
            timeout(PATIENCE, watcher.run(until_gone(&world, name))).await.unwrap();
            world.assert_delivered(name, name.as_bytes());
        }
    });
}

#[test]
fn a_watcher_whose_runtime_is_dropped_leaves_the_rest_to_the_next() {
    let world = World::new();
    let names: Vec<_> = (0..200).map(|number| format!("{number:03}")).collect();
    names.iter().for_each(|name| world.put(name, name));

    Runtime::new().unwrap().block_on(async {
        let watcher = sender(&world).await.watch(vec![outbox(&world)]).await.unwrap();
        tokio::spawn(watcher.run(std::future::pending()));
        wait_until("a file has arrived", || names.iter().any(|name| world.target(name).exists()));
    });
    Runtime::new().unwrap().block_on(async {
        let watcher = sender(&world).await.watch(vec![outbox(&world)]).await.unwrap();
        timeout(PATIENCE, watcher.run(until_gone(&world, "199"))).await.unwrap();
    });
    assert_eq!(names_in(world.target("")).into_iter().filter(|name| !name.starts_with('.')).collect::<Vec<_>>(), names);
}
