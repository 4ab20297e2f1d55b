use crate::harness::*;

#[test]
fn the_demo_shows_missing_chunks_the_retry_and_the_receipt() {
    let world = World::strangers();
    let demo = world.run("me", &["demo"]).success();
    for words in ["withholding 3 chunks on purpose", "has 61 of 64 chunks; resending the 3", "signed the receipt"] {
        assert!(demo.stderr.contains(words), "{demo:#?}");
    }
    assert!(!world.path("me").exists());
}

#[test]
fn the_demo_sends_the_paths_that_it_is_given() {
    let world = World::strangers();
    let content = world.make("tree/a", 100);
    let demo = world.run("me", &["demo", "tree", "--json"]).success();
    assert_eq!(demo.events("delivered")[0]["hash"], blake3::hash(&content).to_string());
    assert_eq!(demo.summary("chunks_resent"), 1);
}
