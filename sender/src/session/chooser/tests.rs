use Transport::{Quic, Tcp};

use super::*;

const AUTO: Options = Options { is_background: false, fewest_connections: 1, threads: 1 };
const MEGABYTE: f64 = 1e6;

/// A link in virtual time. Nothing on it changes unless the test says so.
struct Link {
    chooser: Chooser,
    sample: Sample,
    has_queue: bool,
    wanted: usize,
}

impl Link {
    fn new(options: Options, transport: Transport, rtt_ms: f64) -> Self {
        let sample = Sample {
            now: Instant::now(),
            transport,
            connections: 1,
            usage: Usage::default(),
            min_rtt: Duration::from_secs_f64(rtt_ms / 1000.0),
            is_link_full: false,
            window: 100 * KIB,
            unacknowledged: 3 * MIB,
            rate_limit: None,
        };
        Self { chooser: Chooser::new(options), sample, has_queue: false, wanted: 0 }
    }

    /// Carries that many bytes a second, and gives each change with its whole second.
    fn run(&mut self, seconds: u64, rate: f64) -> Vec<(u64, Change)> {
        let mut changes = Vec::new();
        for step in 0..seconds * 100 {
            let (change, wanted) = self.chooser.decide(self.sample, true);
            changes.extend(change.map(|change| (step / 100, change)));
            self.wanted = wanted;
            self.sample.now += Duration::from_millis(10);
            self.sample.usage.acked += (rate / 100.0) as u64;
            self.sample.usage.acked_from_queue += if self.has_queue { (rate / 100.0) as u64 } else { 0 };
        }
        changes
    }

    fn seconds_of_changes(&mut self, seconds: u64, rate: f64) -> Vec<u64> {
        self.run(seconds, rate).into_iter().map(|(second, _)| second).collect()
    }
}

#[test]
fn only_a_path_that_is_short_and_fast_moves_to_tcp_for_its_speed() {
    assert_eq!(Link::new(AUTO, Quic, 0.2).run(1, 500.0 * MEGABYTE), [(0, Change::MoveTo(Tcp))]);
    let mut limited = Link::new(AUTO, Quic, 0.2);
    limited.sample.rate_limit = Some(500_000_000);
    for (mut link, rate) in [
        (Link::new(AUTO, Quic, 0.2), 12.0),
        (Link::new(AUTO, Quic, 20.0), 500.0),
        (Link::new(Options { is_background: true, ..AUTO }, Quic, 0.2), 500.0),
        (limited, 500.0),
    ] {
        assert_eq!(link.run(20, rate * MEGABYTE), []);
    }
}

#[test]
fn a_short_path_stays_on_tcp_unless_tcp_itself_is_slower() {
    let on_tcp = || {
        let mut link = Link::new(AUTO, Quic, 0.2);
        link.run(1, 500.0 * MEGABYTE);
        link.sample.transport = Tcp;
        link
    };
    assert_eq!(on_tcp().run(60, 900.0 * MEGABYTE), []);
    let mut slow_disk = on_tcp();
    slow_disk.sample.unacknowledged = 0;
    assert_eq!(slow_disk.run(60, 100.0 * MEGABYTE), []);

    let mut link = on_tcp();
    assert_eq!(link.run(2, 100.0 * MEGABYTE), [(1, Change::MoveTo(Quic))]);
    link.sample.transport = Quic;
    assert_eq!(link.seconds_of_changes(30, 500.0 * MEGABYTE), [29]);
}

#[test]
fn quic_that_is_slow_with_more_to_send_is_compared_ever_more_seldom() {
    assert_eq!(Link::new(AUTO, Quic, 30.0).seconds_of_changes(400, 0.1 * MEGABYTE), [2, 62, 302]);
    assert_eq!(Link::new(AUTO, Quic, 30.0).seconds_of_changes(60, 10.0 * MEGABYTE), [30]);
    assert_eq!(Link::new(AUTO, Quic, 30.0).seconds_of_changes(60, MEGABYTE), [2]);
    assert_eq!(Link { has_queue: true, ..Link::new(AUTO, Quic, 30.0) }.seconds_of_changes(60, MEGABYTE), [30]);
    assert_eq!(Link::new(AUTO, Quic, 30.0).run(400, 100.0 * MEGABYTE), []);

    let (mut slow_source, mut limited) = (Link::new(AUTO, Quic, 30.0), Link::new(AUTO, Quic, 30.0));
    slow_source.sample.unacknowledged = 100 * KIB;
    limited.sample.rate_limit = Some(100_000);
    for mut link in [slow_source, limited, Link::new(Options { is_background: true, ..AUTO }, Quic, 30.0)] {
        assert_eq!(link.run(400, 0.1 * MEGABYTE), []);
    }
}

#[test]
fn a_limit_that_is_lifted_is_not_taken_for_one_on_udp() {
    let mut link = Link::new(AUTO, Quic, 30.0);
    link.sample.rate_limit = Some(100_000);
    assert_eq!(link.run(10, 0.1 * MEGABYTE), []);
    link.sample.rate_limit = None;
    assert_eq!(link.run(20, 100.0 * MEGABYTE), []);
}

#[test]
fn an_outage_of_the_whole_link_is_not_taken_for_a_limit_on_udp() {
    for seconds in 1..6 {
        let mut link = Link::new(AUTO, Quic, 30.0);
        let changes = [(10, 100.0 * MEGABYTE), (seconds, 0.0), (1, 0.1 * MEGABYTE), (10, 100.0 * MEGABYTE)];
        assert_eq!(changes.map(|(seconds, rate)| link.run(seconds, rate)).concat(), []);
    }
}

#[test]
fn the_transport_that_takes_over_is_dialled_first_even_if_it_has_failed_lately() {
    let (mut chooser, now) = (Chooser::new(AUTO), Instant::now());
    for failed in [Quic, Tcp, Quic, Tcp] {
        chooser.give_up(failed, Fault::Silent, now);
        assert_eq!(chooser.begin_session(now), other_than(failed));
    }
}

#[test]
fn a_trial_is_won_only_by_far() {
    let trial = Trial { time: Duration::from_secs(1), quic_bytes: MIB };
    let results = [(3 * MIB, 0), (2 * MIB, 0), (3 * MIB, 2 * MIB)].map(|(tcp, quic)| trial.is_won(tcp, quic));
    assert_eq!(results, [true, false, false]);
    assert!(!Trial { quic_bytes: 0, ..trial }.is_won(1000, 0));
}

#[test]
fn quic_is_tried_again_soon_if_it_never_answered_and_later_each_time_that_it_has_failed() {
    assert_eq!(Link::new(AUTO, Tcp, 30.0).seconds_of_changes(60, 0.0), [0, 5, 25, 45]);

    let mut link = Link::new(AUTO, Tcp, 30.0);
    for pause in [5, 20, 80] {
        link.chooser.give_up(Quic, Fault::Silent, link.sample.now);
        assert_eq!(link.chooser.begin_session(link.sample.now), Tcp);
        assert_eq!(link.run(pause + 1, 0.0), [(pause, Change::MoveTo(Quic))]);
        assert_eq!(link.chooser.begin_session(link.sample.now), Quic);
    }
}

#[test]
fn tcp_gets_more_connections_only_while_their_buffers_are_the_limit() {
    let mut link = Link::new(AUTO, Tcp, 100.0);
    let mut grow = |is_link_full| {
        link.sample.window = 3_000_000 * link.sample.connections as u64;
        link.sample.is_link_full = is_link_full;
        link.run(2, 20.0 * MEGABYTE);
        link.sample.connections = link.wanted;
        link.wanted
    };
    assert_eq!([true, false, false, true].map(&mut grow), [1, 4, 5, 5]);
    assert_eq!([false; 10].map(&mut grow)[9], MOST_TCP_CONNECTIONS);

    let mut small_windows = Link::new(AUTO, Tcp, 100.0);
    small_windows.run(10, MEGABYTE);
    assert_eq!(small_windows.wanted, 1);
}

#[test]
fn connections_grow_with_the_rate_as_far_as_there_are_cores() {
    for transport in [Quic, Tcp] {
        let wanted = |threads, rate| {
            let mut link = Link::new(Options { threads, ..AUTO }, transport, 10.0);
            link.run(1, rate * MEGABYTE);
            link.wanted
        };
        assert_eq!([wanted(8, 100.0), wanted(8, 600.0), wanted(8, 3000.0), wanted(1, 3000.0)], [1, 3, 8, 1]);
    }
}
