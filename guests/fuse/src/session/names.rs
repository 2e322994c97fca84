//! The requests that find, make and remove names.

use super::{Call, PAGE};
use crate::message::put;
use crate::store::PERMISSIONS;
use crate::wire::{self, CreateIn, EntryOut, MkdirIn, MknodIn, Rename2In, opcode};
use crate::{Access, Errno, Kind, New, Node, Place, Replace, Result, Store};

impl<'a, S: Store> Call<'a, S> {
    /// The next name, in the node that the request is about.
    fn place(&mut self) -> Result<Place<'a>> {
        Ok(Place { parent: self.node()?, name: self.arguments.name()? })
    }

    /// Hands the guest a node that the store has just returned, valid for no time at all.
    fn introduce(&mut self, node: Node) -> Result<()> {
        let attr = self.store.attributes(node).inspect_err(|_| self.store.release(node))?;
        self.holdings.adopt(self.store, node)?;
        put(self.reply, &EntryOut { nodeid: node.0, attr, ..EntryOut::default() });
        Ok(())
    }

    pub fn lookup(&mut self) -> Result<()> {
        let place = self.place()?;
        self.store.lookup(place).and_then(|node| self.introduce(node))
    }

    pub fn forget(&mut self, id: u64) -> Result<()> {
        self.holdings.forget(self.store, Node(id), self.arguments.get()?);
        Ok(())
    }

    pub fn forget_many(&mut self) -> Result<()> {
        let [count, _]: [u32; 2] = self.arguments.get()?;
        (0..count).try_for_each(|_| self.arguments.get().and_then(|id| self.forget(id)))
    }

    /// A file of the caller's. Its kernel has applied the umask.
    fn describe_new(&self, kind: Kind, mode: u32) -> Result<New<'a>> {
        self.holdings.check_room_for_node()?;
        let (uid, gid) = (self.header.uid, self.header.gid);
        Ok(New { kind, permissions: mode & PERMISSIONS, uid, gid, device: 0, target: &[] })
    }

    fn make(&mut self, place: Place, new: New) -> Result<()> {
        self.store.make(place, &new).and_then(|node| self.introduce(node))
    }

    pub fn make_node(&mut self) -> Result<()> {
        let MknodIn { mode, rdev, .. } = self.arguments.get()?;
        let kind = Kind::of(mode).filter(|kind| !matches!(kind, Kind::Directory | Kind::Symlink));
        let (place, new) = (self.place()?, self.describe_new(kind.ok_or(Errno::INVAL)?, mode)?);
        self.make(place, New { device: rdev, ..new })
    }

    pub fn make_directory(&mut self) -> Result<()> {
        let MkdirIn { mode, .. } = self.arguments.get()?;
        let place = self.place()?;
        self.make(place, self.describe_new(Kind::Directory, mode)?)
    }

    pub fn make_symlink(&mut self) -> Result<()> {
        let (place, target) = (self.place()?, self.arguments.string()?);
        match target.len() {
            0 => Err(Errno::NOENT),
            size if size >= PAGE as usize => Err(Errno::NAMETOOLONG),
            _ => self.make(place, New { target, ..self.describe_new(Kind::Symlink, 0o777)? }),
        }
    }

    pub fn create(&mut self) -> Result<()> {
        let CreateIn { flags, mode, .. } = self.arguments.get()?;
        let (place, new) = (self.place()?, self.describe_new(Kind::Regular, mode)?);
        self.holdings.check_room_for_handle()?;
        let access = Access::from_flags(flags);
        let (node, file) = match self.store.create(place, &new, access) {
            // Someone has made it since the guest looked. This has Linux look again, and check the
            // permissions of what it finds.
            Err(Errno::EXIST) if flags & wire::O_EXCL == 0 => Err(Errno::STALE),
            result => result,
        }?;
        self.introduce(node)?;
        self.hand_over(node, file, access);
        Ok(())
    }

    pub fn link(&mut self) -> Result<()> {
        let (node, place) = (self.holdings.node(self.arguments.get()?)?, self.place()?);
        self.store.link(node, place).and_then(|node| self.introduce(node))
    }

    pub fn remove(&mut self, is_directory: bool) -> Result<()> {
        let place = self.place()?;
        self.store.remove(place, is_directory)
    }

    pub fn rename(&mut self) -> Result<()> {
        let Rename2In { newdir, flags, .. } = match self.header.opcode {
            opcode::RENAME2 => self.arguments.get()?,
            _ => Rename2In { newdir: self.arguments.get()?, ..Rename2In::default() },
        };
        let replace = match flags {
            0 => Replace::Yes,
            wire::RENAME_NOREPLACE => Replace::No,
            wire::RENAME_EXCHANGE => Replace::Exchange,
            _ => return Err(Errno::INVAL),
        };
        let from = self.place()?;
        let to = Place { parent: self.holdings.node(newdir)?, name: self.arguments.name()? };
        self.store.rename(from, to, replace)
    }
}
