//! The requests about a file's attributes and contents.

use super::Call;
use crate::holdings::Handle;
use crate::message::put;
use crate::store::PERMISSIONS;
use crate::wire::{self, AttrOut, Dirent, OpenOut, SetattrIn, TransferIn, fattr};
use crate::{Access, Change, Errno, Listed, Node, Position, Result, Stamp, Store, Time};
use crate::{SET_GID, SET_UID};

const GROUP_EXECUTE: u32 = 0o010;

impl Access {
    pub(super) fn from_flags(flags: u32) -> Self {
        match flags & wire::O_ACCMODE {
            wire::O_WRONLY => Self::Write,
            wire::O_RDWR => Self::ReadWrite,
            _ => Self::Read,
        }
    }
}

impl SetattrIn {
    fn sets(&self, what: u32) -> bool {
        self.valid & what != 0
    }

    fn change(&self) -> Change {
        let stamp = |(given, now), seconds, nanoseconds: u32| {
            let time = Time { seconds, nanoseconds: nanoseconds.min(999_999_999) };
            self.sets(now).then_some(Stamp::Now).or(self.sets(given).then_some(Stamp::At(time)))
        };
        Change {
            permissions: self.sets(fattr::MODE).then_some(self.mode & PERMISSIONS),
            uid: self.sets(fattr::UID).then_some(self.uid),
            gid: self.sets(fattr::GID).then_some(self.gid),
            size: self.sets(fattr::SIZE).then_some(self.size),
            accessed: stamp((fattr::ATIME, fattr::ATIME_NOW), self.atime, self.atimensec),
            modified: stamp((fattr::MTIME, fattr::MTIME_NOW), self.mtime, self.mtimensec),
        }
    }
}

impl<S: Store> Call<'_, S> {
    pub fn describe(&mut self, node: Node) -> Result<()> {
        put(self.reply, &AttrOut { attr: self.store.attributes(node)?, ..AttrOut::default() });
        Ok(())
    }

    pub fn change(&mut self) -> Result<()> {
        let (node, wish) = (self.node()?, self.arguments.get::<SetattrIn>()?);
        let handle = self.holdings.handle(wish.fh, Access::writes).ok();
        let handle = handle.filter(|handle| wish.sets(fattr::FH) && handle.node == node);
        self.store.change(node, handle.map(|handle| &handle.file), &wish.change())?;
        self.describe(node)
    }

    pub fn read_link(&mut self) -> Result<()> {
        let node = self.node()?;
        self.store.read_link(node).map(|target| put(self.reply, &target[..]))
    }

    pub fn open_file(&mut self) -> Result<()> {
        let access = Access::from_flags(self.arguments.get()?);
        if access.writes() { self.changing()?.open(access) } else { self.open(access) }
    }

    pub fn open(&mut self, access: Access) -> Result<()> {
        let node = self.node()?;
        self.holdings.check_room_for_handle()?;
        self.store.open(node, access).map(|file| self.hand_over(node, file, access))
    }

    pub fn hand_over(&mut self, node: Node, file: S::File, access: Access) {
        let fh = self.holdings.open(Handle { node, file, access });
        let open_flags = if access == Access::List { 0 } else { wire::FOPEN_DIRECT_IO };
        put(self.reply, &OpenOut { fh, open_flags, padding: 0 });
    }

    pub fn read(&mut self) -> Result<()> {
        let TransferIn { fh, offset, size, .. } = self.arguments.get()?;
        let (handle, start) = (self.holdings.handle(fh, Access::reads)?, self.reply.len());
        self.reply.resize(start + size.min(self.terms.max_transfer()) as usize, 0);
        let count = self.store.read(&handle.file, offset, &mut self.reply[start..])?;
        self.reply.truncate(start + count);
        Ok(())
    }

    pub fn write(&mut self) -> Result<()> {
        let TransferIn { fh, offset, size, transfer_flags, flags, .. } = self.arguments.get()?;
        let Handle { node, file, .. } = self.holdings.handle(fh, Access::writes)?;
        if size > self.terms.max_transfer() {
            return Err(Errno::INVAL);
        }
        let bytes = self.arguments.bytes(size as usize)?;
        if transfer_flags & wire::WRITE_KILL_SUIDGID != 0 {
            let mode = self.store.attributes(*node)?.mode;
            let lost = if mode & GROUP_EXECUTE == 0 { SET_UID } else { SET_UID | SET_GID };
            if mode & lost != 0 {
                let permissions = Some(mode & PERMISSIONS & !lost);
                self.store.change(*node, None, &Change { permissions, ..Change::default() })?;
            }
        }
        // A mapped page is written back through whichever handle the kernel finds.
        let appends = flags & wire::O_APPEND != 0 && transfer_flags & wire::WRITE_CACHE == 0;
        let position = if appends { Position::End } else { Position::At(offset) };
        let count = self.store.write(file, position, bytes)?;
        // With direct I/O, Linux sends no FSYNC for such a write.
        if flags & wire::O_DSYNC != 0 {
            self.store.sync(file)?;
        }
        put(self.reply, &[u32::try_from(count).or(Err(Errno::IO))?, 0]);
        Ok(())
    }

    pub fn list(&mut self) -> Result<()> {
        let TransferIn { fh, offset, size, .. } = self.arguments.get()?;
        let handle = self.holdings.handle(fh, |access| access == Access::List)?;
        let reply = &mut *self.reply;
        let limit = reply.len() + size.min(self.terms.max_transfer()) as usize;
        self.store.list(&handle.file, offset, |Listed { name, number, kind, next }| {
            let end = reply.len() + size_of::<Dirent>() + name.len().next_multiple_of(8);
            let Some(namelen) = u32::try_from(name.len()).ok().filter(|_| end <= limit) else {
                return false;
            };
            let kind = kind.map_or(0, |kind| kind as u32);
            put(reply, &Dirent { ino: number, off: next, namelen, kind });
            put(reply, name);
            reply.resize(end, 0);
            true
        })
    }

    pub fn sync(&mut self) -> Result<()> {
        self.store.sync(&self.holdings.handle(self.arguments.get()?, |_| true)?.file)
    }
}
