//! Values under keys, in memory that outlives the supervisor. A crash at any instruction leaves each
//! batch of changes wholly there or wholly missing.
//!
//! Batches are appended to one half of the memory, each behind a header with a checksum, so a change
//! costs what it writes. When that half is full, the present values become the first batch of the
//! other, with a higher generation. Nothing that counts is overwritten until that is complete.

use alloc::{collections::BTreeMap, vec::Vec};
use core::ops::{DerefMut, Range};
use core::sync::atomic::{Ordering, compiler_fence};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A new value for a key. An empty one removes it.
pub(super) type Change = (u32, Vec<u8>);

/// The values do not fit half of the memory.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Full;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    /// Of the other fields and the batch.
    checksum: u32,
    length: u32,
    /// Never 0.
    generation: u64,
}

const HEADER: usize = size_of::<Header>();

impl Header {
    fn new(generation: u64, batch: &[u8]) -> Option<Self> {
        let mut header = Self { checksum: 0, length: batch.len().try_into().ok()?, generation };
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(header.as_bytes());
        hasher.update(batch);
        header.checksum = hasher.finalize();
        Some(header)
    }
}

/// What has been read of one half.
#[derive(Default)]
struct Half {
    generation: u64,
    /// From the end of its last batch to its own.
    room: Range<usize>,
    values: BTreeMap<u32, Range<usize>>,
}

impl Half {
    fn read(memory: &[u8], room: Range<usize>) -> Self {
        let mut half = Self { room, ..Self::default() };
        while let Some((generation, length)) = half.next_batch(memory) {
            half.generation = generation;
            half.apply(memory, length);
        }
        half
    }

    fn next_batch(&self, memory: &[u8]) -> Option<(u64, usize)> {
        let (header, rest) = Header::read_from_prefix(&memory[self.room.clone()]).ok()?;
        let batch = rest.get(..header.length as usize)?;
        let follows = header.generation != 0 && [0, header.generation].contains(&self.generation);
        let is_whole = Header::new(header.generation, batch)?.checksum == header.checksum;
        (follows && is_whole).then_some((header.generation, batch.len()))
    }

    /// Takes in the batch at the start of its room.
    fn apply(&mut self, memory: &[u8], length: usize) {
        let end = self.room.start + HEADER + length;
        let mut rest = &memory[end - length..end];
        while let Ok(((key, value), after)) = postcard::take_from_bytes::<(u32, &[u8])>(rest) {
            let value_end = end - after.len();
            match value.len() {
                0 => self.values.remove(&key),
                length => self.values.insert(key, value_end - length..value_end),
            };
            rest = after;
        }
        self.room.start = end;
    }

    fn append(&mut self, memory: &mut [u8], batch: &[u8]) -> Result<(), Full> {
        let header = Header::new(self.generation, batch).ok_or(Full)?;
        let target = memory[self.room.clone()].get_mut(..2 * HEADER + batch.len()).ok_or(Full)?;
        // What an earlier generation left there must never be read as the next batch.
        target[HEADER + batch.len()..].fill(0);
        target[HEADER..][..batch.len()].copy_from_slice(batch);
        compiler_fence(Ordering::SeqCst);
        target[..HEADER].copy_from_slice(header.as_bytes());
        compiler_fence(Ordering::SeqCst);
        self.apply(memory, batch.len());
        Ok(())
    }
}

pub(super) struct Store<M> {
    memory: M,
    half: Half,
}

impl<M: DerefMut<Target = [u8]>> Store<M> {
    /// Zeroed memory holds no values.
    pub(super) fn open(memory: M) -> Self {
        let (middle, end) = (memory.len() / 2, memory.len());
        let [low, high] = [0..middle, middle..end].map(|room| Half::read(&memory, room));
        let half = if high.generation > low.generation { high } else { low };
        Self { half: Half { generation: half.generation.max(1), ..half }, memory }
    }

    /// In the order of their keys.
    pub(super) fn values(&self) -> impl Iterator<Item = (u32, &[u8])> {
        self.half.values.iter().map(|(&key, place)| (key, &self.memory[place.clone()]))
    }

    pub(super) fn write(&mut self, changes: &[Change]) -> Result<(), Full> {
        let changes = changes.iter().map(|(key, value)| (*key, &value[..]));
        if self.half.append(&mut self.memory, &encode(changes.clone())).is_ok() {
            return Ok(());
        }
        let values: BTreeMap<_, _> = self.values().chain(changes).collect();
        let all = encode(values.into_iter().filter(|(_, value)| !value.is_empty()));
        let (middle, end) = (self.memory.len() / 2, self.memory.len());
        let room = if self.half.room.end == middle { middle..end } else { 0..middle };
        let mut other = Half { generation: self.half.generation + 1, room, ..Half::default() };
        other.append(&mut self.memory, &all)?;
        self.half = other;
        Ok(())
    }

    /// The bytes that its values take.
    pub(super) fn size(&self) -> usize {
        self.half.values.values().map(Range::len).sum()
    }
}

fn encode<'v>(changes: impl Iterator<Item = (u32, &'v [u8])>) -> Vec<u8> {
    changes.fold(Vec::new(), |batch, (key, value)| {
        let mut batch = postcard::to_extend(&(key, value.len()), batch).expect("numbers encode");
        batch.extend_from_slice(value);
        batch
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec;

    fn contents(memory: &[u8]) -> Vec<Change> {
        Store::open(memory.to_vec()).values().map(|(key, value)| (key, value.into())).collect()
    }

    #[test]
    fn a_write_that_is_cut_short_anywhere_changes_all_or_nothing() {
        let (mut memory, mut model) = (vec![0; 512], BTreeMap::new());
        for round in 1..100_u8 {
            let changes = [(round % 3, round % 23), (3 + round % 2, round % 7)]
                .map(|(key, length)| (u32::from(key), vec![round; length.into()]));
            let (before, old) = (memory.clone(), contents(&memory));
            Store::open(&mut memory[..]).write(&changes).unwrap();
            model.extend(changes);
            model.retain(|_, value| !value.is_empty());
            assert_eq!(contents(&memory), Vec::from_iter(model.clone()));

            for cut in 0..memory.len() {
                for (first, second) in [(&memory, &before), (&before, &memory)] {
                    let found = contents(&[&first[..cut], &second[cut..]].concat());
                    assert!(found == old || found == contents(&memory), "{round} {cut}");
                }
            }
        }
    }

    #[test]
    fn what_does_not_fit_is_refused_and_changes_nothing() {
        let mut store = Store::open(vec![0; 512]);
        store.write(&[(1, vec![1; 150])]).unwrap();
        assert_eq!(store.write(&[(2, vec![2; 150])]), Err(Full));
        store.write(&[(1, vec![3; 150])]).unwrap();
        assert_eq!(contents(&store.memory), [(1, vec![3; 150])]);
    }
}
