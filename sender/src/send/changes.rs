//! Takes out of a sync's walk what the receiver has already. It runs on the walk's thread, some pages ahead of the answers.

use std::collections::{HashSet, VecDeque};
use std::iter::Fuse;
use std::sync::Arc;

use eoj_protocol::types::RelativePath;
use eoj_protocol::wire::{Compare, Entry, EntryKind, Verdict};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::comparer::Comparer;
use crate::Event;
use crate::report::Reporter;
use crate::source::Item;

/// With their items they take about 16 MiB, and cover a round trip of 100 ms at the speed of a walk.
const MOST_PAGES_AHEAD: usize = 16;
/// An entry on the wire, but for its path and a link's target.
const BYTES_FOR_FIELDS: usize = 64;

/// Gives the items that are to be sent, in their order. It ends early if the comparer fails.
pub struct Changes<'a, I> {
    items: Fuse<I>,
    folder: &'a RelativePath,
    comparer: &'a Arc<Comparer>,
    reporter: &'a Reporter,
    stop: &'a CancellationToken,
    asked: VecDeque<Page>,
    ready: VecDeque<Item>,
    /// The folders in which something is added or replaced. That moves their time, which they must then get again.
    touched: HashSet<RelativePath>,
}

struct Page {
    items: Vec<Item>,
    verdicts: AbortOnDropHandle<Option<Vec<Verdict>>>,
}

impl<I: Iterator<Item = Item>> Iterator for Changes<'_, I> {
    type Item = Item;

    fn next(&mut self) -> Option<Item> {
        while self.ready.is_empty() {
            while self.asked.len() < MOST_PAGES_AHEAD && !self.has_answer() && self.ask_next_page() {}
            let Page { items, verdicts } = self.asked.pop_front()?;
            match Handle::current().block_on(self.stop.run_until_cancelled(verdicts)) {
                Some(Ok(Some(verdicts))) => self.take(items, verdicts),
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
    pub fn new(
        items: I,
        folder: &'a RelativePath,
        comparer: &'a Arc<Comparer>,
        reporter: &'a Reporter,
        stop: &'a CancellationToken,
    ) -> Self {
        let (asked, ready, touched) = Default::default();
        Self { items: items.fuse(), folder, comparer, reporter, stop, asked, ready, touched }
    }

    fn has_answer(&self) -> bool {
        self.asked.front().is_some_and(|page| page.verdicts.is_finished())
    }

    /// `false` at the end of the walk.
    fn ask_next_page(&mut self) -> bool {
        let (mut items, mut bytes) = (Vec::new(), 0);
        while items.len() < Compare::MOST_ENTRIES
            && bytes < Compare::MAX_BYTES / 2
            && !self.stop.is_cancelled()
            && let Some(item) = self.items.next()
        {
            bytes += weight(&item.entry);
            items.push(item);
        }
        if items.is_empty() {
            return false;
        }
        let (comparer, folder) = (self.comparer.clone(), self.folder.clone());
        let entries = items.iter().map(|item| item.entry.clone()).collect();
        let verdicts = tokio::spawn(async move { comparer.compare(folder, entries).await });
        self.asked.push_back(Page { items, verdicts: AbortOnDropHandle::new(verdicts) });
        true
    }

    /// A folder comes after all that is in it, so by then it is known whether it is touched.
    fn take(&mut self, items: Vec<Item>, verdicts: Vec<Verdict>) {
        let mut up_to_date = 0;
        for (mut item, verdict) in items.into_iter().zip(verdicts) {
            item.source.is_new_there = verdict == Verdict::Absent;
            let Entry { path, kind, .. } = &item.entry;
            let is_touched = *kind == EntryKind::Folder && self.touched.remove(path);
            if verdict != Verdict::Same {
                self.touched.insert(path.parent());
                self.reporter.emit(Event::Differs {
                    source: item.source.path().into(),
                    path: self.folder.as_path().join(path.as_path()),
                    size: item.entry.has_data().then(|| item.entry.size()),
                    is_new: verdict == Verdict::Absent,
                });
            } else if !is_touched {
                up_to_date += 1;
                continue;
            }
            self.ready.push_back(item);
        }
        self.reporter.count_up_to_date(up_to_date);
    }
}

fn weight(entry: &Entry) -> usize {
    let target = if let EntryKind::Link(target) = &entry.kind { target.as_bytes().len() } else { 0 };
    BYTES_FOR_FIELDS + entry.path.as_bytes().len() + target
}
