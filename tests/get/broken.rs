//! Peers that break the rules of a line: an exporter that offers what it likes, and a caller that asks for it.

use std::time::Duration;

use eoj_agent::State;
use eoj_agent::network::Caller;
use eoj_protocol::types::{CallId, LedgerId, RelativePath};
use eoj_protocol::wire::*;
use eoj_transport::{Connect, ControlReceiver, ControlSender, Listener, Transports, Tuning};

use crate::harness::*;
use crate::sync::broken::{deletion_of, job_of, survey};

/// Runs a get, or with `sync` as its first argument a sync, against an exporter that does as `script` says, and then claims that all went well.
async fn get_from(world: &World, arguments: &[&str], script: impl AsyncFnOnce(Peer, &Caller)) -> Ended {
    let key = State::open(&world.path("hq")).unwrap().key();
    let mut listener = Listener::new(&key);
    listener.bind(world.address, transport()).unwrap();
    let mut get = if let ["sync", rest @ ..] = arguments { world.start_sync(rest) } else { world.start_get(arguments) };
    let accept = async || listener.accept(transport()).await.unwrap().finish(|| {}).await.unwrap();
    let line = accept().await.unwrap();
    line.admit();
    let (mut sender, _request) = line.accept_control().await.unwrap();
    let welcome = Welcome {
        node: None,
        is_crowded: false,
        capabilities: Capabilities(0),
        ledger: LedgerId([1; 16]),
        your_name: "oslo".parse().unwrap(),
        socket_buffer: 0,
    };
    sender.send(&Message::Welcome(welcome)).await.unwrap();
    let caller = Caller::new(line.peer(), listener.tickets().clone(), false);
    let play = async {
        let tuning = Tuning::default();
        let (connection, _) = tokio::join!(caller.connect(&tuning, Transports::Only(transport()), PATIENCE), accept());
        let peer = Peer { connection: connection.unwrap(), key: key.clone() };
        let (mut hello, _) = peer.connection.open_control().await.unwrap();
        hello
            .send(&Message::Hello(Hello { capabilities: Capabilities(0), join: None, ..Hello::default() }))
            .await
            .unwrap();
        script(peer, &caller).await;
        caller.finish(Finished::default());
    };
    tokio::join!(play, caller.serve_line(&line, &mut sender));
    let ended = tokio::task::spawn_blocking(move || get.wait()).await.unwrap();
    listener.close("the test is over").await;
    ended
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_not_asked_for_is_refused_whole() {
    let changes: [fn(&mut Offer); 7] = [
        |offer| offer.entries[1].path = RelativePath::new(".bashrc").unwrap(),
        |offer| offer.entries[1].path = RelativePath::new(".hidden.csv").unwrap(),
        |offer| offer.entries[1].path = RelativePath::new("bin/b.csv").unwrap(),
        |offer| offer.entries[1].path = RelativePath::new("private.csv").unwrap(),
        |offer| offer.folder = RelativePath::new("x.csv").unwrap(),
        |offer| offer.on_conflict = OnConflict::Overwrite,
        |offer| {
            offer.entries.truncate(1);
            offer.entries[0].kind = EntryKind::Stream;
        },
    ];
    for change in changes {
        let world = World::paired();
        write(world.source("in/b.csv"), "mine");
        let script = async |peer: Peer, _: &Caller| {
            let mut job = peer.job(&[("a.csv", b"asked"), ("b.csv", b"asked")]).await;
            change(&mut job.offer);
            job.say(Message::Offer(job.offer.clone())).await;
            job.refused(RefusalCode::POLICY, "not asked for").await;
        };
        get_from(&world, &["hq:*.csv", "in", "--exclude=private*"], script).await.failure(1, &["not asked for"]);
        assert_eq!(
            (files_under(world.source("in")), read(world.source("in/b.csv"))),
            (vec!["b.csv".into()], "mine".into())
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_question_about_an_earlier_job_is_no_offence_and_far_text_stays_text() {
    let world = World::paired();
    let script = async |peer: Peer, caller: &Caller| {
        let mut earlier = peer.job(&[("other", b"")]).await;
        earlier.say(Message::Offer(earlier.offer.clone())).await;
        earlier.say(Message::Cancel(Cancel { keep_partials: true })).await;
        assert_eq!(earlier.hear().await, Message::Cancelled);
        let mut job = peer.job(&[("a", b"asked")]).await;
        job.open().await;
        job.send_all().await;
        job.receipt().await;
        caller
            .send(Message::Note(Note::Failed { source: b"\x1b[2J".to_vec().into(), reason: "\u{1b}]0;x\n".into() }))
            .await;
    };
    let got = get_from(&world, &["hq:a", "in"], script).await.success();
    assert!(got.stderr.contains("]0;x") && !got.stderr.contains('\u{1b}'), "{got:?}");
    assert_eq!(files_under(world.source("in")), ["a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_out_of_turn_ends_the_get() {
    let script =
        async |_: Peer, caller: &Caller| caller.send(Message::ListPage(ListPage { entries: Vec::new() })).await;
    get_from(&World::paired(), &["hq:a", "in"], script).await.failure(1, &["broke the protocol", "out of turn"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_far_end_that_sends_nothing_cannot_claim_success() {
    let script = async |_: Peer, caller: &Caller| {
        caller.finish(Finished { failure: None, totals: Some(Totals { files: 1, bytes: 5, ..Totals::default() }) });
    };
    get_from(&World::paired(), &["hq:a", "in"], script).await.failure(1, &["nothing has come"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_far_end_cannot_ask_what_is_here() {
    let script = async |peer: Peer, _: &Caller| {
        let mut job = peer.job(&[("a", b"guess")]).await;
        job.say(Message::Compare(
            Compare::new(RelativePath::default(), false, vec![(job.offer.entries[0].clone(), None)]).unwrap(),
        ))
        .await;
        job.refused(RefusalCode::POLICY, "--allow-sync").await;
    };
    get_from(&World::paired(), &["hq:a", "in"], script).await.failure(1, &[]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_far_end_sees_and_deletes_no_more_than_a_sync_has_asked() {
    let (first, world) = (World::paired(), World::paired());
    for name in ["tree/a", "tree/b", "tree/c.log", "private"] {
        write(first.source("in").join(name), "");
        write(world.source("in").join(name), "");
    }
    let script = async |peer: Peer, _: &Caller| {
        let listed = survey(&peer, &[("", Scope::Tree)]).await;
        assert_eq!(listed.len(), 3, "{listed:?}");
        let mut job = job_of(&peer, vec![deletion_of(&listed[1])]).await;
        job.say(Message::Offer(job.offer.clone())).await;
        job.refused(RefusalCode::POLICY, "--allow-delete").await;
    };
    get_from(&first, &["sync", "hq:tree", "in", "--exclude=*.log"], script).await.failure(1, &[]);

    let script = async |peer: Peer, _: &Caller| {
        let listed = survey(&peer, &[("tree", Scope::Tree)]).await;
        let mut job = job_of(&peer, vec![deletion_of(&listed[0])]).await;
        job.open().await;
        job.close().await;
        job.receipt().await;
        let named = |name| Entry { path: RelativePath::new(name).unwrap(), ..deletion_of(&listed[1]) };
        for (entry, words) in
            [(named("private"), "private"), (named("tree/c.log"), "c.log"), (deletion_of(&listed[1]), "--max-delete")]
        {
            let mut job = job_of(&peer, vec![entry]).await;
            job.say(Message::Offer(job.offer.clone())).await;
            job.refused(RefusalCode::POLICY, words).await;
        }
    };
    get_from(&world, &["sync", "hq:tree", "in", "--exclude=*.log", "--delete", "--max-delete=1"], script)
        .await
        .failure(1, &[]);
    assert_eq!(files_under(world.source("in")).len(), 3);
}

fn request(path: &[u8], remove_sources: bool) -> FileRequest {
    let (target, on_conflict, meta, sending) = Default::default();
    let get = Get {
        target,
        on_conflict,
        meta,
        remove_sources,
        is_dry_run: false,
        is_sync: false,
        tree: TreeOptions::default(),
        sending: SendSettings { connections: 1, ..sending },
    };
    FileRequest { paths: vec![path.to_vec().into()], selection: Selection::default(), action: RequestAction::Get(get) }
}

/// Gives the peer, all that it is told up to the last message or a request for a connection, and its line.
async fn ask(world: &World, message: Message) -> (Peer, Vec<Message>, (ControlSender, ControlReceiver)) {
    let peer = Peer::connect_silently(world, "oslo").await;
    let (mut sender, mut receiver) = peer.connection.open_control().await.unwrap();
    sender.send(&Message::Call(Call::Request(CallId::generate()))).await.unwrap();
    _ = sender.send(&message).await;
    let mut heard = Vec::new();
    while !matches!(heard.last(), Some(Message::Finished(_) | Message::CallBack(_)))
        && let Ok(message) = receiver.receive().await
    {
        heard.push(message);
    }
    (peer, heard, (sender, receiver))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_gets_nothing_by_a_request_that_no_command_would_make() {
    let mut world = World::exporting(&[]);
    write(world.exported("a"), "a");
    let with = |change: fn(&mut FileRequest, &mut Get)| {
        let mut request = request(b"a", false);
        let RequestAction::Get(mut get) = request.action.clone() else { unreachable!() };
        change(&mut request, &mut get);
        FileRequest { action: RequestAction::Get(get), ..request }
    };
    let requests = [
        request(b"a\0b", false),
        request(&[b'a'; 5000], false),
        request(b"a", true),
        with(|request, _| request.paths.clear()),
        with(|request, _| request.selection.exclude.push("[".into())),
        with(|request, _| request.selection.exclude.push("*?".repeat(3000))),
        with(|request, _| request.selection.include = vec!["*?".repeat(50); 1000]),
        with(|_, get| get.sending.connections = u16::MAX),
        with(|_, get| get.tree.follows_links = true),
        with(|_, get| get.tree.delete = Some(DeleteOptions::default())),
    ];
    for request in requests {
        let (peer, heard, _line) = ask(&world, Message::FileRequest(request.clone().into())).await;
        assert!(
            matches!(heard.last(), Some(Message::Finished(Finished { failure: Some(_), .. }))),
            "{request:?}: {heard:?}"
        );
        peer.connection.hang_up("").await;
    }
    let (peer, _, _line) = ask(&world, Message::Head).await;
    peer.closed(CloseCode::BrokeProtocol, "in place of a request").await;
    world.get(&["hq:a", "in"]).success();
    world.receiver().stop();
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_that_never_call_back_hold_up_no_other_partner() {
    let world = World::exporting(&[]);
    world.add_sender("bergen");
    write(world.path("exports/bergen/a"), "a");
    let mut idle = Vec::new();
    for number in 0..12 {
        write(world.exported(number.to_string()), "idle");
        let message = Message::FileRequest(request(number.to_string().as_bytes(), false).into());
        idle.push(tokio::time::timeout(Duration::from_secs(30), ask(&world, message)).await.unwrap());
    }
    assert_eq!(idle.iter().filter(|(_, heard, _)| !heard.is_empty()).count(), 8);
    world.run("bergen", &["get", "hq:a", "in"]).success();
}
