//! The entries of a directory, as a digital search tree of the hashes of their names.
//!
//! An entry at depth n shares the first n bits of its key with the way to it. So the tree is at most
//! 63 deep, whatever names a guest chooses. A listing goes in the order of the keys, and goes on from
//! a key, so no change to other entries can make it skip or repeat one.

use super::Volume;
use crate::{Errno, Name, Result};
use siphasher::sip::SipHasher13;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The keys of `.` and `..` are below this.
pub(super) const FIRST_KEY: u64 = 2;
/// A key plus one is an offset in a directory, which must be positive as a signed number.
const KEY_BITS: u32 = 62;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Entry {
    pub key: u64,
    below: [u32; 2],
    pub inode: u32,
    name_len: u8,
    name: [u8; Name::MAX_LEN],
    padding: u32,
}

impl Entry {
    pub fn name(&self) -> &[u8] {
        &self.name[..self.name_len.into()]
    }
}

/// Where the number of an entry is kept.
#[derive(Clone, Copy)]
enum Link {
    Root { directory: u32 },
    Below { entry: u32, side: usize },
}

fn key(name: Name) -> u64 {
    (SipHasher13::new().hash(name.bytes()) >> (u64::BITS - KEY_BITS)).max(FIRST_KEY)
}

/// The sides that the way to a key takes.
fn way(key: u64) -> impl Iterator<Item = usize> {
    (0..KEY_BITS).rev().map(move |bit| usize::from(key >> bit & 1 != 0))
}

impl Volume<'_> {
    fn follow(&mut self, link: Link) -> &mut u32 {
        match link {
            Link::Root { directory } => &mut self.inodes[directory].entries,
            Link::Below { entry, side } => &mut self.entries[entry].below[side],
        }
    }

    /// The link to the entry with a name's key, or the empty one where that belongs.
    fn seek(&mut self, directory: u32, name: Name) -> Link {
        let (key, mut link) = (key(name), Link::Root { directory });
        for side in way(key) {
            let entry = *self.follow(link);
            if entry == 0 || self.entries[entry].key == key {
                break;
            }
            link = Link::Below { entry, side };
        }
        link
    }

    /// The entry with this name.
    pub(super) fn entry(&mut self, directory: u32, name: Name) -> Result<u32> {
        let link = self.seek(directory, name);
        let entry = *self.follow(link);
        let is_found = entry != 0 && self.entries[entry].name() == name.bytes();
        if is_found { Ok(entry) } else { Err(Errno::NOENT) }
    }

    /// Adds an entry. Two names with one key are too unlikely to provide for: the second is refused.
    pub(super) fn insert(&mut self, directory: u32, name: Name, inode: u32) -> Result<()> {
        let link = self.seek(directory, name);
        if *self.follow(link) != 0 {
            return Err(Errno::EXIST);
        }
        let name_len = u8::try_from(name.bytes().len()).or(Err(Errno::NAMETOOLONG))?;
        let number = self.entries.take()?;
        *self.follow(link) = number;
        let entry = &mut self.entries[number];
        (entry.key, entry.inode, entry.name_len) = (key(name), inode, name_len);
        entry.name[..name_len.into()].copy_from_slice(name.bytes());
        Ok(())
    }

    /// Removes an entry that exists. Any leaf below it can take its place.
    pub(super) fn erase(&mut self, directory: u32, name: Name) {
        let link = self.seek(directory, name);
        let erased = *self.follow(link);
        let (mut leaf, mut to_leaf) = (erased, link);
        while let Some(side) = self.entries[leaf].below.iter().position(|&entry| entry != 0) {
            (to_leaf, leaf) = (Link::Below { entry: leaf, side }, self.entries[leaf].below[side]);
        }
        *self.follow(to_leaf) = 0;
        if leaf != erased {
            self.entries[leaf].below = self.entries[erased].below;
            *self.follow(link) = leaf;
        }
        self.entries.give_back(erased);
    }

    /// The entry with the lowest key from `from` on. It is on the way to `from`, or on the left edge
    /// of the last subtree that this way has to its right.
    pub(super) fn next_entry(&self, directory: u32, from: u64) -> Option<&Entry> {
        let get = |entry: u32| (entry != 0).then(|| &self.entries[entry]);
        let (mut sides, mut right) = (way(from), None);
        let on_way = core::iter::successors(get(self.inodes[directory].entries), |entry| {
            let side = sides.next()?;
            right = get(entry.below[1]).filter(|_| side == 0).or(right);
            get(entry.below[side])
        });
        let best = on_way.filter(|entry| entry.key >= from).min_by_key(|entry| entry.key);
        let edge = core::iter::successors(right, |it| get(it.below[0]).or(get(it.below[1])));
        edge.chain(best).filter(|entry| entry.key >= from).min_by_key(|entry| entry.key)
    }
}
