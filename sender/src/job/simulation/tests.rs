use std::time::Duration;

use eoj_protocol::limits::MIB;
use eoj_protocol::types::LedgerId;
use eoj_protocol::wire::{Refusal, RefusalCode};
use fastrand::Rng;

use super::world::{Faults, World};
use crate::job::outcome::{Doubt, JobOutcome};
use crate::job::state::Job;
use crate::session::AttemptError;

const SECOND: Duration = Duration::from_secs(1);

fn calm() -> Faults {
    Faults { delay: SECOND / 10, ..Faults::default() }
}

fn has_receipt(world: &mut World, mut job: Job) -> bool {
    matches!(world.attempt(&mut job), Some(Ok(JobOutcome::Receipt(delivered))) if delivered.is_whole())
}

fn gets_receipt(world: &mut World) -> bool {
    has_receipt(world, world.restore_job())
}

/// With how long it took.
fn refusal(faults: Faults) -> (Refusal, Duration) {
    let mut world = World::new(1, &[3 * MIB], faults);
    let (began, mut job) = (world.now, world.restore_job());
    match world.attempt(&mut job) {
        Some(Ok(JobOutcome::Refused(refusal)) | Err(AttemptError::Refused(refusal))) => (refusal, world.now - began),
        _ => panic!("it was not refused"),
    }
}

/// Its connection broke after it was sealed, and before it was published.
fn sealed_and_cut() -> World {
    let mut world = World::new(1, &[3 * MIB, 10], Faults { lost: 0.5, cut: Some(15 * SECOND), ..calm() });
    assert!(world.attempt(&mut world.restore_job()).is_none());
    assert!(world.is_sealed() && world.publications == 0);
    world.faults = calm();
    world
}

#[test]
fn a_job_is_published_once_and_whole_through_loss_reordering_and_restarts() {
    let mut retries = 0;
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let size = |rng: &mut Rng| [0, rng.u64(..70_000), MIB, rng.u64(..12 * MIB)][rng.usize(..4)];
        let sizes: Vec<_> = (0..rng.usize(1..6)).map(|_| size(&mut rng)).collect();
        let share = |rng: &mut Rng, most: f64| if rng.bool() { rng.f64() * most } else { 0.0 };
        let faults = Faults {
            dropped: share(&mut rng, 0.1),
            corrupt: share(&mut rng, 0.1),
            lost: share(&mut rng, 0.01),
            delay: SECOND.mul_f64(rng.f64() * 3.0),
            ..Faults::default()
        };
        let mut world = World::new(seed, &sizes, faults);
        let mut job = world.restore_job();
        for attempt in 0.. {
            assert!(attempt < 30, "seed {seed} makes no progress");
            world.faults.cut = (attempt < 6).then(|| world.faults.delay.mul_f64(rng.f64() * 12.0));
            match world.attempt(&mut job) {
                Some(Ok(JobOutcome::Receipt(delivered))) if delivered.is_whole() => break,
                None | Some(Err(AttemptError::Refused(_))) => retries += 1,
                Some(Err(error)) => panic!("seed {seed}: {error:?}"),
                Some(Ok(_)) => panic!("seed {seed} ended with no receipt"),
            }
            if rng.bool() {
                job = world.restore_job();
            }
        }
        assert_eq!((world.publications, world.sent_though_durable), (1, 0), "seed {seed}");
    }
    assert!(retries > 400, "only {retries} attempts failed");
}

#[test]
fn a_receipt_that_was_lost_is_given_again() {
    let mut world = World::new(1, &[MIB], calm());
    assert!(gets_receipt(&mut world));
    let mut job = world.restore_job();
    job.ask_only_for_receipt();
    assert!(has_receipt(&mut world, job));
    assert_eq!(world.publications, 1);
}

#[test]
fn a_job_whose_receipt_alone_is_wanted_is_not_finished() {
    let mut world = sealed_and_cut();
    let mut job = world.restore_job();
    job.ask_only_for_receipt();
    assert!(matches!(world.attempt(&mut job), Some(Ok(JobOutcome::Cancelled))));
    assert_eq!(world.publications, 0);
}

#[test]
fn a_sealed_job_whose_sources_have_changed_is_cancelled() {
    let mut world = sealed_and_cut();
    world.version += 1;
    let mut job = world.restore_job();
    assert!(matches!(world.attempt(&mut job), Some(Ok(JobOutcome::Cancelled))));
    assert!(job.problems().iter().all(Option::is_some));
    assert_eq!(world.publications, 0);
}

#[test]
fn a_sealed_job_is_not_offered_to_another_ledger() {
    let mut world = sealed_and_cut();
    world.receiver_ledger = LedgerId::generate();
    let outcome = world.attempt(&mut world.restore_job());
    assert!(matches!(outcome, Some(Ok(JobOutcome::InDoubt(Doubt::OtherLedger)))));
    assert_eq!(world.publications, 0);
}

#[test]
fn chunks_of_an_older_version_are_asked_for_again() {
    let faults = Faults { checking: 100 * SECOND, cut: Some(30 * SECOND), ..calm() };
    let mut world = World::new(1, &[3 * MIB], faults);
    assert!(world.attempt(&mut world.restore_job()).is_none());
    world.faults = calm();
    world.version += 1;
    assert!(gets_receipt(&mut world));
    assert_eq!(world.sent_though_durable, 12, "all of it was durable, and each slice must go again");
}

#[test]
fn a_sender_that_works_for_an_hour_is_not_taken_for_gone() {
    assert!(gets_receipt(&mut World::new(1, &[MIB], Faults { checking: 3600 * SECOND, ..calm() })));
}

#[test]
fn a_silent_sender_is_told_to_try_again_after_a_minute() {
    let (refusal, time) = refusal(Faults { silence: Some(SECOND), checking: 2 * SECOND, ..calm() });
    assert!(refusal.retry && refusal.to_string().contains("silent"), "{refusal}");
    assert!((60..64).contains(&time.as_secs()), "{time:?}");
}

#[test]
fn chunks_that_never_come_end_the_attempt_but_not_the_job() {
    let (refusal, time) = refusal(Faults { lost: 1.0, ..calm() });
    assert_eq!((refusal.code, refusal.retry), (RefusalCode::INCOMPLETE, true));
    assert!((60..64).contains(&time.as_secs()), "{time:?}");
}

#[test]
fn chunks_that_are_sent_in_vain_end_the_job() {
    let (refusal, _) = refusal(Faults { dropped: 1.0, ..calm() });
    assert_eq!((refusal.code, refusal.retry), (RefusalCode::INCOMPLETE, false));
}

#[test]
fn a_sender_that_waits_its_turn_says_so_once() {
    for (full, times) in [(0, 0), (600, 1)] {
        let mut world = World::new(1, &[MIB], Faults { full: full * SECOND, ..calm() });
        let began = world.now;
        assert!(gets_receipt(&mut world));
        assert_eq!(world.said_waiting, vec![began + 2 * SECOND; times]);
    }
}
