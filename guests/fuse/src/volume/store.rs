//! The rules of a Unix file system, over a volume's tables.

use super::directory::FIRST_KEY;
use super::pages::PAGE_SIZE;
use super::{Volume, number};
use crate::store::PERMISSIONS;
use crate::wire::{Attr, Statfs};
use crate::{Access, Change, Errno, Kind, Listed, Name, New, Node, Place, Position, Replace};
use crate::{Result, SET_GID, Stamp, Store};
use alloc::{vec, vec::Vec};

/// The deepest that a directory can be moved to, as the check for a loop must end.
const MAX_DEPTH: usize = 2048;
/// The size of transfer that programs are advised to use.
const BEST_TRANSFER: u32 = 64 << 10;
const SECTOR: u64 = 512;

impl Volume<'_> {
    /// The directory of a place, and the inode that is there.
    fn resolve(&mut self, place: Place) -> Result<(u32, u32)> {
        let directory = self.directory(place.parent)?;
        let entry = self.entry(directory, place.name)?;
        Ok((directory, self.entries[entry].inode))
    }

    /// Accounts for a new name of an inode.
    fn joined(&mut self, directory: u32, number: u32) {
        let inode = &mut self.inodes[number];
        inode.changed = self.now;
        if inode.is(Kind::Directory) {
            (inode.links, inode.parent) = (inode.links + 2, directory);
            self.inodes[directory].links += 1;
        } else {
            inode.links += 1;
        }
        self.inodes[directory].touch(self.now);
    }

    /// Accounts for the loss of one. The inode may then have to be reaped.
    fn left(&mut self, directory: u32, number: u32) {
        let inode = &mut self.inodes[number];
        inode.changed = self.now;
        if inode.is(Kind::Directory) {
            inode.links -= 2;
            self.inodes[directory].links -= 1;
        } else {
            inode.links -= 1;
        }
        self.inodes[directory].touch(self.now);
    }

    fn check_removable(&self, number: u32, as_directory: bool) -> Result<()> {
        let inode = &self.inodes[number];
        match (inode.is(Kind::Directory), as_directory) {
            (true, false) => Err(Errno::ISDIR),
            (false, true) => Err(Errno::NOTDIR),
            (true, true) if inode.entries != 0 => Err(Errno::NOTEMPTY),
            _ => Ok(()),
        }
    }

    /// Fails if moving an inode into a directory would put it inside itself.
    fn check_movable(&self, moved: u32, mut into: u32) -> Result<()> {
        let inode = &self.inodes[moved];
        if !inode.is(Kind::Directory) || inode.parent == into {
            return Ok(());
        }
        for _ in 0..MAX_DEPTH {
            match self.inodes[into].parent {
                _ if into == moved => return Err(Errno::INVAL),
                parent if parent == into => return Ok(()),
                parent => into = parent,
            }
        }
        Err(Errno::LOOP)
    }

    /// Has an entry that exists name another inode.
    fn redirect(&mut self, directory: u32, name: Name, number: u32) -> Result<()> {
        let entry = self.entry(directory, name)?;
        let old = core::mem::replace(&mut self.entries[entry].inode, number);
        self.joined(directory, number);
        self.left(directory, old);
        Ok(())
    }
}

impl Store for Volume<'_> {
    type File = Node;

    fn lookup(&mut self, place: Place) -> Result<Node> {
        self.resolve(place).map(|(_, number)| self.hold(number))
    }

    fn release(&mut self, node: Node) {
        self.inodes[number(node)].holds -= 1;
        self.reap(number(node));
    }

    fn attributes(&mut self, node: Node) -> Result<Attr> {
        let inode = &self.inodes[number(node)];
        Ok(Attr {
            ino: node.0,
            size: inode.contents.size(),
            blocks: inode.contents.footprint(&self.pages) / SECTOR,
            atime: inode.accessed.seconds,
            mtime: inode.modified.seconds,
            ctime: inode.changed.seconds,
            atimensec: inode.accessed.nanoseconds,
            mtimensec: inode.modified.nanoseconds,
            ctimensec: inode.changed.nanoseconds,
            mode: inode.mode,
            nlink: inode.links,
            uid: inode.uid,
            gid: inode.gid,
            rdev: inode.device,
            blksize: BEST_TRANSFER,
            flags: 0,
        })
    }

    fn change(&mut self, node: Node, _: Option<&Node>, change: &Change) -> Result<()> {
        let inode = &mut self.inodes[number(node)];
        if let Some(size) = change.size {
            Access::Write.suits(inode.mode)?;
            inode.contents.resize(&mut self.pages, size)?;
            inode.modified = self.now;
        }
        let time = |stamp| if let Stamp::At(time) = stamp { time } else { self.now };
        inode.mode = change.permissions.map_or(inode.mode, |new| inode.mode & !PERMISSIONS | new);
        inode.uid = change.uid.unwrap_or(inode.uid);
        inode.gid = change.gid.unwrap_or(inode.gid);
        inode.accessed = change.accessed.map_or(inode.accessed, time);
        inode.modified = change.modified.map_or(inode.modified, time);
        inode.changed = self.now;
        Ok(())
    }

    fn make(&mut self, place: Place, new: &New) -> Result<Node> {
        let directory = self.directory(place.parent)?;
        if self.entry(directory, place.name).is_ok() {
            return Err(Errno::EXIST);
        }
        let parent = &self.inodes[directory];
        let gid = if parent.mode & SET_GID == 0 { new.gid } else { parent.gid };
        let inherited = if new.kind == Kind::Directory { parent.mode & SET_GID } else { 0 };
        let number = self.new_inode(new.kind.mode() | new.permissions | inherited)?;
        let inode = &mut self.inodes[number];
        (inode.uid, inode.gid, inode.device) = (new.uid, gid, new.device);
        (inode.contents.write(&mut self.pages, 0, new.target))
            .and_then(|_| self.insert(directory, place.name, number))
            .inspect_err(|_| self.reap(number))?;
        self.joined(directory, number);
        Ok(self.hold(number))
    }

    fn create(&mut self, place: Place, new: &New, _: Access) -> Result<(Node, Node)> {
        self.make(place, new).map(|node| (node, node))
    }

    fn link(&mut self, node: Node, place: Place) -> Result<Node> {
        let (directory, number) = (self.directory(place.parent)?, number(node));
        match &self.inodes[number] {
            inode if inode.is(Kind::Directory) => return Err(Errno::PERM),
            inode if inode.links == 0 => return Err(Errno::NOENT),
            _ => self.insert(directory, place.name, number)?,
        }
        self.joined(directory, number);
        Ok(self.hold(number))
    }

    fn remove(&mut self, place: Place, is_directory: bool) -> Result<()> {
        let (directory, number) = self.resolve(place)?;
        self.check_removable(number, is_directory)?;
        self.erase(directory, place.name);
        self.left(directory, number);
        self.reap(number);
        Ok(())
    }

    fn rename(&mut self, from: Place, to: Place, replace: Replace) -> Result<()> {
        let ((source, moved), destination) = (self.resolve(from)?, self.directory(to.parent)?);
        self.check_movable(moved, destination)?;
        match (self.resolve(to).ok().map(|(_, number)| number), replace) {
            (Some(_), Replace::No) => return Err(Errno::EXIST),
            (None, Replace::Exchange) => return Err(Errno::NOENT),
            (Some(other), _) if other == moved => return Ok(()),
            (Some(other), Replace::Exchange) => {
                self.check_movable(other, source)?;
                self.redirect(destination, to.name, moved)?;
                return self.redirect(source, from.name, other);
            }
            (Some(other), Replace::Yes) => {
                self.check_removable(other, self.inodes[moved].is(Kind::Directory))?;
                self.redirect(destination, to.name, moved)?;
                self.erase(source, from.name);
                self.reap(other);
            }
            (None, _) => {
                // In this order, it works in a folder that is full.
                self.erase(source, from.name);
                if let Err(error) = self.insert(destination, to.name, moved) {
                    return self.insert(source, from.name, moved).and(Err(error));
                }
                self.joined(destination, moved);
            }
        }
        self.left(source, moved);
        Ok(())
    }

    fn read_link(&mut self, node: Node) -> Result<Vec<u8>> {
        let inode = Some(&self.inodes[number(node)]).filter(|inode| inode.is(Kind::Symlink));
        let contents = &inode.ok_or(Errno::INVAL)?.contents;
        let mut target = vec![0; usize::try_from(contents.size()).or(Err(Errno::IO))?];
        contents.read(&mut self.pages, 0, &mut target);
        Ok(target)
    }

    fn open(&mut self, node: Node, access: Access) -> Result<Node> {
        access.suits(self.inodes[number(node)].mode).map(|()| node)
    }

    fn read(&mut self, &node: &Node, offset: u64, bytes: &mut [u8]) -> Result<usize> {
        Ok(self.inodes[number(node)].contents.read(&mut self.pages, offset, bytes))
    }

    fn write(&mut self, &node: &Node, position: Position, bytes: &[u8]) -> Result<usize> {
        let inode = &mut self.inodes[number(node)];
        let offset = if let Position::At(at) = position { at } else { inode.contents.size() };
        inode.contents.write(&mut self.pages, offset, bytes).inspect(|_| inode.touch(self.now))
    }

    fn list(
        &mut self,
        &node: &Node,
        from: u64,
        mut take: impl FnMut(Listed) -> bool,
    ) -> Result<()> {
        let (directory, mut from) = (self.directory(node)?, from);
        loop {
            let (name, inode, key) = match from {
                0 => (&b"."[..], directory, 0),
                1..FIRST_KEY => (&b".."[..], self.inodes[directory].parent, from),
                _ => match self.next_entry(directory, from) {
                    Some(entry) => (entry.name(), entry.inode, entry.key),
                    None => return Ok(()),
                },
            };
            from = key + 1;
            let kind = Kind::of(self.inodes[inode].mode);
            if !take(Listed { name, number: inode.into(), kind, next: from }) {
                return Ok(());
            }
        }
    }

    fn sync(&mut self, _: &Node) -> Result<()> {
        Ok(())
    }

    #[allow(clippy::cast_possible_truncation)]
    fn usage(&mut self) -> Result<Statfs> {
        Ok(Statfs {
            blocks: self.pages.capacity(),
            bfree: self.pages.free(),
            bavail: self.pages.free(),
            files: self.inodes.capacity(),
            ffree: self.inodes.free().min(self.entries.free()),
            bsize: PAGE_SIZE as u32,
            frsize: PAGE_SIZE as u32,
            namelen: Name::MAX_LEN as u32,
            ..Statfs::default()
        })
    }
}
