//! Gives each item of a walk the receiver's verdict. It runs on the walk's thread, some pages ahead of the answers.

use std::collections::VecDeque;
use std::iter::Fuse;
use std::sync::Arc;

use eoj_protocol::limits::MIB;
use eoj_protocol::types::{Hash, RelativePath};
use eoj_protocol::wire::{Compare, TreeOptions, Verdict, Verdicts};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::comparer::Comparer;
use crate::report::Reporter;
use crate::source::{Item, unreadable};

/// With their items they take about 16 MiB, and cover a round trip of 100 ms at the speed of a walk.
const MOST_PAGES_AHEAD: usize = 16;
/// With `--checksum`, each keeps a thread at the receiver reading.
const MOST_HASHED_PAGES_AHEAD: usize = 3;
/// The receiver starts on a page only when it has been hashed here.
const HASHED_BYTES_IN_PAGE: u64 = 64 * MIB;
/// An entry on the wire with its hash, but for its paths and attributes.
const BYTES_FOR_FIELDS: usize = 96;

/// All that it takes to put questions to the receiver.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub comparer: &'a Arc<Comparer>,
    pub folder: &'a RelativePath,
    pub tree: TreeOptions,
    pub stop: &'a CancellationToken,
}

/// They keep their order. It ends early if the comparer fails.
pub struct Changes<'a, I> {
    items: Fuse<I>,
    asker: Asker<'a>,
    reporter: &'a Reporter,
    asked: VecDeque<Page>,
    ready: VecDeque<(Item, Verdict)>,
    has_warned: bool,
}

struct Page {
    items: Vec<Item>,
    verdicts: AbortOnDropHandle<Option<Verdicts>>,
}

impl<I: Iterator<Item = Item>> Iterator for Changes<'_, I> {
    type Item = (Item, Verdict);

    fn next(&mut self) -> Option<Self::Item> {
        let most_ahead = if self.asker.tree.checksum { MOST_HASHED_PAGES_AHEAD } else { MOST_PAGES_AHEAD };
        while self.ready.is_empty() {
            while self.asked.len() < most_ahead && !self.has_answer() && self.ask_next_page() {}
            let Page { items, verdicts } = self.asked.pop_front()?;
            match Handle::current().block_on(self.asker.stop.run_until_cancelled(verdicts)) {
                Some(Ok(Some(answer))) => self.take(items, answer),
                Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                _ => {
                    self.asked.clear();
                    return None;
                }
            }
        }
        self.ready.pop_front()
    }
}

impl<'a, I: Iterator<Item = Item>> Changes<'a, I> {
    pub fn new(items: I, asker: Asker<'a>, reporter: &'a Reporter) -> Self {
        Self { items: items.fuse(), asker, reporter, asked: VecDeque::new(), ready: VecDeque::new(), has_warned: false }
    }

    fn has_answer(&self) -> bool {
        self.asked.front().is_some_and(|page| page.verdicts.is_finished())
    }

    /// `false` at the end of the walk.
    fn ask_next_page(&mut self) -> bool {
        let (mut items, mut questions, mut bytes, mut hashed) = (Vec::new(), Vec::new(), 0, 0);
        while items.len() < Compare::MOST_ENTRIES
            && bytes < Compare::MAX_BYTES / 2
            && hashed < HASHED_BYTES_IN_PAGE
            && !self.asker.stop.is_cancelled()
            && let Some(item) = self.items.next()
        {
            let hash = match self.hash(&item) {
                Ok(hash) => hash,
                Err(why) => {
                    self.reporter.fail(item.source.path(), unreadable(&why));
                    continue;
                }
            };
            bytes += BYTES_FOR_FIELDS + item.entry.name_bytes();
            hashed += hash.map_or(0, |_| item.entry.size());
            questions.push((item.entry.clone(), hash));
            items.push(item);
        }
        if items.is_empty() {
            return false;
        }
        let Asker { comparer, folder, tree, .. } = self.asker;
        let (comparer, folder, is_content_only) =
            (comparer.clone(), folder.clone(), tree.is_check && tree.archive.is_none());
        let verdicts = tokio::spawn(async move { comparer.compare(folder, is_content_only, questions).await });
        self.asked.push_back(Page { items, verdicts: AbortOnDropHandle::new(verdicts) });
        true
    }

    fn hash(&self, Item { entry, source }: &Item) -> std::io::Result<Option<Hash>> {
        (self.asker.tree.checksum && entry.has_data()).then(|| source.open_in(&source.at.folder()?)?.hash()).transpose()
    }

    fn take(&mut self, items: Vec<Item>, answer: Verdicts) {
        if answer.drops_owners && !self.has_warned {
            self.has_warned = true;
            self.reporter.warn("the receiver does not run as root, so some files keep its owner or group there");
        }
        self.ready.extend(items.into_iter().zip(answer.verdicts));
    }
}
