//! A file system that lies wholly in some bytes of memory, and allocates nothing else.
//!
//! The bytes hold a head, a table of inodes, a table of names, and pages. No operation's work grows
//! with the size of a file or of a directory, so a guest cannot make the others wait.

mod contents;
mod directory;
mod pages;
mod store;
mod table;

use crate::{Errno, Kind, Node, Result, Time};
use contents::Contents;
use core::sync::atomic::{Ordering::SeqCst, compiler_fence};
use core::time::Duration;
use directory::Entry;
use pages::{Page, PageInfo, Pages};
use table::{Stock, Table};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// There is an inode and a name for each so many bytes.
const BYTES_PER_FILE: usize = 8 << 10;
/// The head's state while nothing is half done.
const SOUND: u64 = u64::from_le_bytes(*b"volume 1");

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Head {
    state: u64,
    inodes: Stock,
    entries: Stock,
    pages: Stock,
    padding: u32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Inode {
    /// Of a directory: the root of its entries, and its parent.
    entries: u32,
    parent: u32,
    contents: Contents,
    /// It is 0 in a free inode.
    mode: u32,
    uid: u32,
    gid: u32,
    device: u32,
    links: u32,
    holds: u32,
    accessed: Time,
    modified: Time,
    changed: Time,
    padding: u32,
}

impl Inode {
    fn is(&self, kind: Kind) -> bool {
        Kind::of(self.mode) == Some(kind)
    }

    fn touch(&mut self, now: Time) {
        (self.modified, self.changed) = (now, now);
    }
}

/// A [`Store`](crate::Store) in borrowed memory. Open it for each request, which costs next to nothing.
///
/// If the program dies while it is not open, the next one finds the files as they were. If it dies
/// while it is open, something may be half done, and the next one finds it empty.
pub struct Volume<'a> {
    state: &'a mut u64,
    inodes: Table<'a, Inode>,
    entries: Table<'a, Entry>,
    pages: Pages<'a>,
    now: Time,
}

impl<'a> Volume<'a> {
    /// The fewest bytes that hold one.
    pub const MIN_SIZE: usize = 64 << 10;

    /// The volume in `bytes`, which is empty if they are zeros. `now` is the Unix time.
    ///
    /// # Panics
    ///
    /// If the bytes are fewer than [`Self::MIN_SIZE`] or more than 16 TiB, or not aligned to 8.
    pub fn open(bytes: &'a mut [u8], now: Duration) -> Self {
        fn carve<'a, T>(bytes: &mut &'a mut [u8], count: usize) -> &'a mut [T]
        where
            T: FromBytes + IntoBytes + KnownLayout,
        {
            let parts = <[T]>::mut_from_prefix_with_elems(core::mem::take(bytes), count);
            let (part, rest) =
                parts.unwrap_or_else(|_| panic!("a volume's memory is misaligned or too small"));
            *bytes = rest;
            part
        }
        let (files, mut rest) = (bytes.len() / BYTES_PER_FILE, bytes);
        let head = &mut carve::<Head>(&mut rest, 1)[0];
        let (inodes, entries) = (carve(&mut rest, files), carve(&mut rest, files));
        let count = rest.len() / (size_of::<Page>() + size_of::<PageInfo>());
        let infos = carve(&mut rest, count);
        // The pages end where the bytes do, so that they are aligned as those are.
        let slack = rest.len() - count * size_of::<Page>();
        let data = carve(&mut &mut rest[slack..], count);

        let is_sound = core::mem::take(&mut head.state) == SOUND;
        compiler_fence(SeqCst);
        if !is_sound {
            head.zero();
        }
        let seconds = now.as_secs().cast_signed();
        let mut volume = Self {
            state: &mut head.state,
            inodes: Table::new(&mut head.inodes, inodes),
            entries: Table::new(&mut head.entries, entries),
            pages: Pages::new(&mut head.pages, infos, data),
            now: Time { seconds, nanoseconds: now.subsec_nanos() },
        };
        if !is_sound {
            // As in /tmp, every user may make files.
            let root = volume.new_inode(Kind::Directory.mode() | 0o1777).expect("it is empty");
            (volume.inodes[root].links, volume.inodes[root].parent) = (2, root);
        }
        volume
    }

    /// Drops every hold, because the sessions that had them are lost.
    pub fn recover(&mut self) {
        for number in self.inodes.ever_used() {
            if self.inodes[number].mode != 0 {
                self.inodes[number].holds = 0;
                self.reap(number);
            }
        }
    }

    /// An inode without a name or a hold.
    fn new_inode(&mut self, mode: u32) -> Result<u32> {
        let number = self.inodes.take()?;
        let inode = &mut self.inodes[number];
        (inode.mode, inode.accessed) = (mode, self.now);
        inode.touch(self.now);
        Ok(number)
    }

    /// Frees an inode if nothing refers to it.
    fn reap(&mut self, number: u32) {
        let inode = &mut self.inodes[number];
        if inode.links == 0 && inode.holds == 0 {
            inode.contents.clear(&mut self.pages);
            self.inodes.give_back(number);
        }
    }

    fn hold(&mut self, number: u32) -> Node {
        self.inodes[number].holds += 1;
        Node(number.into())
    }

    /// The inode of a directory that has not been removed.
    fn directory(&self, node: Node) -> Result<u32> {
        match &self.inodes[number(node)] {
            inode if !inode.is(Kind::Directory) => Err(Errno::NOTDIR),
            inode if inode.links == 0 => Err(Errno::NOENT),
            _ => Ok(number(node)),
        }
    }
}

impl Drop for Volume<'_> {
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        *self.state = SOUND;
    }
}

fn number(node: Node) -> u32 {
    u32::try_from(node.0).expect("sessions pass only the nodes that they were given")
}
