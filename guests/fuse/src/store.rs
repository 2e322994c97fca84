//! What keeps a folder's files.

use crate::wire::{Attr, Statfs};
use crate::{Errno, Result};
use alloc::vec::Vec;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The set-user-id bit of a mode.
pub const SET_UID: u32 = 0o4000;
/// The set-group-id bit of a mode.
pub const SET_GID: u32 = 0o2000;
/// The bits of a mode that are not its [`Kind`].
pub(crate) const PERMISSIONS: u32 = 0o7777;

/// A file of any kind, whatever its names are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node(pub u64);

impl Node {
    /// The folder itself, which is always held.
    pub const ROOT: Self = Self(1);
}

/// One step of a path. It is not empty, `.` or `..`, and has no slash and no zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name<'a>(&'a [u8]);

impl<'a> Name<'a> {
    /// The most bytes in one.
    pub const MAX_LEN: usize = 255;

    /// Checks a name.
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        match bytes {
            b"" | b"." | b".." => Err(Errno::INVAL),
            _ if bytes.len() > Self::MAX_LEN => Err(Errno::NAMETOOLONG),
            _ if bytes.contains(&b'/') || bytes.contains(&0) => Err(Errno::INVAL),
            _ => Ok(Self(bytes)),
        }
    }

    /// Its bytes.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }
}

/// A name in a node, which need not be a directory.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// Where the name is.
    pub parent: Node,
    /// The name.
    pub name: Name<'a>,
}

/// The kinds of file, by their numbers in a directory entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Fifo = 1,
    CharacterDevice = 2,
    Directory = 4,
    BlockDevice = 6,
    Regular = 8,
    Symlink = 10,
    Socket = 12,
}

impl Kind {
    const SHIFT: u32 = 12;

    /// The kind in a mode.
    pub fn of(mode: u32) -> Option<Self> {
        use Kind::*;
        [Regular, Directory, Symlink, Fifo, Socket, CharacterDevice, BlockDevice]
            .into_iter()
            .find(|&kind| kind as u32 == mode >> Self::SHIFT)
    }

    /// Its bits of a mode.
    pub const fn mode(self) -> u32 {
        (self as u32) << Self::SHIFT
    }
}

/// A file that is to be made.
#[derive(Clone, Copy, Debug)]
pub struct New<'a> {
    /// Its kind.
    pub kind: Kind,
    /// The rest of its mode.
    pub permissions: u32,
    /// Who makes it.
    pub uid: u32,
    /// That user's group.
    pub gid: u32,
    /// The number of a device.
    pub device: u32,
    /// Where a symbolic link points: 1 to 4,095 bytes.
    pub target: &'a [u8],
}

/// A Unix time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed(4))]
pub struct Time {
    /// Whole seconds.
    pub seconds: i64,
    /// Less than a second more.
    pub nanoseconds: u32,
}

/// What a file's time is set to.
#[derive(Clone, Copy, Debug)]
pub enum Stamp {
    /// The store's present time.
    Now,
    /// The guest's choice.
    At(Time),
}

/// The attributes that are to change.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Change {
    pub permissions: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub accessed: Option<Stamp>,
    pub modified: Option<Stamp>,
}

/// What a rename does about a file that has the new name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replace {
    /// It loses the name.
    Yes,
    /// The rename fails.
    No,
    /// It must exist, and gets the old name.
    Exchange,
}

/// What a node is opened for. Only a directory can be listed, and only a regular file used otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Access {
    List,
    Read,
    Write,
    ReadWrite,
}

impl Access {
    pub(crate) fn reads(self) -> bool {
        matches!(self, Self::Read | Self::ReadWrite)
    }

    /// Whether it allows writing.
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::ReadWrite)
    }

    /// Fails unless a file with this mode can be opened in this way.
    pub fn suits(self, mode: u32) -> Result<()> {
        match (self, Kind::of(mode)) {
            (Self::List, Some(Kind::Directory)) => Ok(()),
            (Self::List, _) => Err(Errno::NOTDIR),
            (_, Some(Kind::Regular)) => Ok(()),
            (_, Some(Kind::Directory)) => Err(Errno::ISDIR),
            _ => Err(Errno::INVAL),
        }
    }
}

/// Where a write goes.
#[derive(Clone, Copy, Debug)]
pub enum Position {
    /// To this offset.
    At(u64),
    /// To the end, which the guest cannot know while others write too.
    End,
}

/// An entry of a directory.
#[derive(Clone, Copy, Debug)]
pub struct Listed<'a> {
    /// Its name, which may be `.` or `..`.
    pub name: &'a [u8],
    /// Its inode number.
    pub number: u64,
    /// Its kind, if that is known.
    pub kind: Option<Kind>,
    /// Where the listing goes on after it. Not 0.
    pub next: u64,
}

/// A tree of files. The guest's kernel checks permissions, so a store does not.
///
/// Each call that returns a [`Node`] takes a hold on it, and it lasts, with or without a name, until
/// every hold has been [released](Self::release). Only nodes that are held are passed in, and a file
/// only for what it was opened for. Nothing else has been checked.
pub trait Store {
    /// An open file or directory. Its node is held for as long as it lasts.
    type File;

    /// Finds a name.
    fn lookup(&mut self, place: Place) -> Result<Node>;
    /// Gives up one hold.
    fn release(&mut self, node: Node);
    /// What `stat` shows.
    fn attributes(&mut self, node: Node) -> Result<Attr>;
    /// Sets attributes. `file` is the same node, if the guest has it open for writing.
    fn change(&mut self, node: Node, file: Option<&Self::File>, change: &Change) -> Result<()>;
    /// Makes a file under a name that is free.
    fn make(&mut self, place: Place, new: &New) -> Result<Node>;
    /// Makes a regular file and opens it, whatever its permissions are.
    fn create(&mut self, place: Place, new: &New, access: Access) -> Result<(Node, Self::File)>;
    /// Gives a node another name.
    fn link(&mut self, node: Node, place: Place) -> Result<Node>;
    /// Removes a name, which must be that of an empty directory, or else must not be a directory's.
    fn remove(&mut self, place: Place, is_directory: bool) -> Result<()>;
    /// Moves a name.
    fn rename(&mut self, from: Place, to: Place, replace: Replace) -> Result<()>;
    /// Where a symbolic link points.
    fn read_link(&mut self, node: Node) -> Result<Vec<u8>>;
    /// Opens a node, if the access [suits](Access::suits) it.
    fn open(&mut self, node: Node, access: Access) -> Result<Self::File>;
    /// Fills `bytes`, or as many of them as the file has, and counts them.
    fn read(&mut self, file: &Self::File, offset: u64, bytes: &mut [u8]) -> Result<usize>;
    /// Writes some of `bytes`, and counts them.
    fn write(&mut self, file: &Self::File, position: Position, bytes: &[u8]) -> Result<usize>;
    /// Shows `take` the entries from 0 or from some entry's `next` on, until it returns false. An
    /// entry that lasts throughout a listing comes exactly once, whatever happens to the others.
    fn list(
        &mut self,
        directory: &Self::File,
        from: u64,
        take: impl FnMut(Listed) -> bool,
    ) -> Result<()>;
    /// Makes a file as durable as it can be.
    fn sync(&mut self, file: &Self::File) -> Result<()>;
    /// The same for every file.
    fn sync_all(&mut self) -> Result<()> {
        Ok(())
    }
    /// How much room there is.
    fn usage(&mut self) -> Result<Statfs>;
}
