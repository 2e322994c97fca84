//! A set of addresses, as runs that neither touch nor overlap.

use alloc::{collections::BTreeMap, vec::Vec};
use cloison_abi::HostPhys;
use cloison_plan::Extent;

#[derive(Clone, Default)]
pub(crate) struct Extents {
    /// The end of each run, by its start.
    runs: BTreeMap<HostPhys, HostPhys>,
    size: u64,
}

fn between(start: HostPhys, end: HostPhys) -> Extent {
    Extent { start, size: end.0 - start.0 }
}

impl Extents {
    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = Extent> {
        self.runs.iter().map(|(&start, &end)| between(start, end))
    }

    pub(crate) fn insert(&mut self, extent: Extent) {
        if extent.size == 0 {
            return;
        }
        self.remove(extent);
        self.size += extent.size;
        let end = self.runs.remove(&extent.end()).unwrap_or(extent.end());
        match self.runs.range_mut(..extent.start).next_back() {
            Some((_, below)) if *below == extent.start => *below = end,
            _ => _ = self.runs.insert(extent.start, end),
        }
    }

    /// Returns the parts of `extent` that were members.
    pub(crate) fn remove(&mut self, extent: Extent) -> Vec<Extent> {
        let mut parts = Vec::new();
        while let Some((&start, &end)) = self.runs.range(..extent.end()).next_back()
            && end > extent.start
            && extent.size != 0
        {
            self.runs.remove(&start);
            self.runs.extend((start < extent.start).then_some((start, extent.start)));
            self.runs.extend((end > extent.end()).then_some((extent.end(), end)));
            let part = between(start.max(extent.start), end.min(extent.end()));
            self.size -= part.size;
            parts.push(part);
        }
        parts
    }

    /// Takes at most `size` bytes from the lowest run.
    pub(crate) fn take(&mut self, size: u64) -> Option<Extent> {
        let run = self.iter().next().filter(|_| size != 0)?;
        self.remove(Extent { size: size.min(run.size), ..run }).pop()
    }

    /// The start of the shortest run that holds `size` bytes.
    pub(crate) fn best_fit(&self, size: u64) -> Option<Extent> {
        let run = self.iter().filter(|run| run.size >= size).min_by_key(|run| run.size)?;
        Some(Extent { size, ..run })
    }
}

impl FromIterator<Extent> for Extents {
    fn from_iter<I: IntoIterator<Item = Extent>>(extents: I) -> Self {
        let mut set = Self::default();
        extents.into_iter().for_each(|extent| set.insert(extent));
        set
    }
}
