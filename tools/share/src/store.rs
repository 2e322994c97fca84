//! A folder of the host as a store.
//!
//! All is done as the user who runs the machine. The guest sees that user's files as root's and all
//! others as nobody's, and can change no owner. It can make no device node and set no set-id bit.

use crate::nodes::{Held, Nodes, path_of};
use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, MetadataExt, OpenOptions, OpenOptionsExt};
use cloison_fuse::wire::{Attr, Statfs};
use cloison_fuse::{Access, Change, Errno, Kind, Listed, New, Node, Place, Position, Replace};
use cloison_fuse::{Result, SET_GID, SET_UID, Stamp, Store};
use rustix::fs::{self as sys, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, Timespec};
use rustix::io::{Errno as Os, ReadWriteFlags};
use rustix::process::{getegid, geteuid};
use std::io::{self, IoSlice};
use std::os::unix::{ffi::OsStrExt, fs::FileExt};
use std::{ffi::OsStr, fs::File, mem::MaybeUninit, os::fd::AsFd};

const SET_ID: u32 = SET_UID | SET_GID;
const NOBODY: u32 = 65534;
/// The size of transfer that programs are advised to use.
const BEST_TRANSFER: u32 = 32 << 10;

pub struct HostStore {
    nodes: Nodes,
    user: u32,
    group: u32,
}

/// Does something on the host, whose numbers for errors are the guest's.
fn attempt<T>(work: impl FnOnce() -> io::Result<T>) -> Result<T> {
    work().map_err(|error| error.raw_os_error().map_or(Errno::IO, Errno))
}

fn set_permissions(held: &Held, mode: u32) -> io::Result<()> {
    if held.kind == Some(Kind::Symlink) {
        return Err(Os::OPNOTSUPP.into());
    }
    Ok(sys::chmod(held.path(), Mode::from_raw_mode(mode & !SET_ID))?)
}

/// Takes the set-id bits off a file that is about to be written. The kernel would leave them for root.
fn disarm(held: &Held) -> io::Result<()> {
    match held.metadata()?.mode() {
        mode if mode & SET_ID != 0 => set_permissions(held, mode),
        _ => Ok(()),
    }
}

fn timespec(stamp: Option<Stamp>) -> Timespec {
    match stamp {
        None => Timespec { tv_sec: 0, tv_nsec: sys::UTIME_OMIT },
        Some(Stamp::Now) => Timespec { tv_sec: 0, tv_nsec: sys::UTIME_NOW },
        Some(Stamp::At(it)) => Timespec { tv_sec: it.seconds, tv_nsec: it.nanoseconds.into() },
    }
}

impl HostStore {
    pub fn new(root: Dir) -> io::Result<Self> {
        Ok(Self { nodes: Nodes::new(root)?, user: geteuid().as_raw(), group: getegid().as_raw() })
    }

    fn at<'a>(&self, place: Place<'a>) -> io::Result<(&Dir, &'a OsStr)> {
        Ok((self.nodes.get(place.parent)?.directory()?, OsStr::from_bytes(place.name.bytes())))
    }

    /// Gives a new file the permissions that this process's umask has kept from it.
    fn finish(&self, node: Node, new: &New) {
        let _ = self.nodes.get(node).and_then(|held| match held.metadata()?.mode() {
            // Some file systems of the host have no permissions, and that is no reason to fail.
            mode if new.permissions & !SET_ID & !mode != 0 => {
                set_permissions(held, new.permissions)
            }
            _ => Ok(()),
        });
    }
}

impl Store for HostStore {
    type File = File;

    fn lookup(&mut self, place: Place) -> Result<Node> {
        attempt(|| {
            let (directory, name) = self.at(place)?;
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            self.nodes.hold(sys::openat(directory, name, flags, Mode::empty())?)
        })
    }

    fn release(&mut self, node: Node) {
        self.nodes.release(node);
    }

    fn attributes(&mut self, node: Node) -> Result<Attr> {
        let it = attempt(|| self.nodes.get(node)?.metadata())?;
        let nanoseconds = |count: i64| count.try_into().unwrap_or(0);
        Ok(Attr {
            ino: it.ino(),
            size: it.size(),
            blocks: it.blocks(),
            atime: it.atime(),
            mtime: it.mtime(),
            ctime: it.ctime(),
            atimensec: nanoseconds(it.atime_nsec()),
            mtimensec: nanoseconds(it.mtime_nsec()),
            ctimensec: nanoseconds(it.ctime_nsec()),
            mode: it.mode() & !SET_ID,
            nlink: it.nlink().try_into().unwrap_or(u32::MAX),
            uid: if it.uid() == self.user { 0 } else { NOBODY },
            gid: if it.gid() == self.group { 0 } else { NOBODY },
            blksize: BEST_TRANSFER,
            ..Attr::default()
        })
    }

    fn change(&mut self, node: Node, file: Option<&File>, change: &Change) -> Result<()> {
        let Attr { uid, gid, .. } = self.attributes(node)?;
        if (change.uid.unwrap_or(uid), change.gid.unwrap_or(gid)) != (uid, gid) {
            return Err(Errno::PERM);
        }
        if let Some(size) = change.size {
            let own = if file.is_none() { Some(self.open(node, Access::Write)?) } else { None };
            attempt(|| {
                file.or(own.as_ref()).map_or(Ok(()), |file| Ok(sys::ftruncate(file, size)?))
            })?;
        }
        attempt(|| {
            let held = self.nodes.get(node)?;
            change.permissions.map_or(Ok(()), |mode| set_permissions(held, mode))?;
            let (last_access, last_modification) =
                (timespec(change.accessed), timespec(change.modified));
            let times = sys::Timestamps { last_access, last_modification };
            Ok(sys::utimensat(CWD, held.path(), &times, AtFlags::empty())?)
        })
    }

    fn make(&mut self, place: Place, new: &New) -> Result<Node> {
        attempt(|| {
            let ((directory, name), mode) = (self.at(place)?, new.permissions & !SET_ID);
            match new.kind {
                Kind::Directory => directory.create_dir_with(name, DirBuilder::new().mode(mode)),
                Kind::Symlink => directory.symlink_contents(OsStr::from_bytes(new.target), name),
                Kind::BlockDevice | Kind::CharacterDevice => Err(Os::PERM.into()),
                Kind::Regular | Kind::Fifo | Kind::Socket => {
                    let kind = FileType::from_raw_mode(new.kind.mode());
                    Ok(sys::mknodat(directory, name, kind, Mode::from_raw_mode(mode), 0)?)
                }
            }
        })?;
        self.lookup(place).inspect(|&node| self.finish(node, new))
    }

    fn create(&mut self, place: Place, new: &New, _: Access) -> Result<(Node, File)> {
        attempt(|| {
            let ((directory, name), mut options) = (self.at(place)?, OpenOptions::new());
            options.read(true).write(true).create_new(true).mode(new.permissions & !SET_ID);
            let file = directory.open_with(name, &options)?.into_std();
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let node = self.nodes.hold(sys::open(path_of(file.as_fd()), flags, Mode::empty())?)?;
            self.finish(node, new);
            Ok((node, file))
        })
    }

    fn link(&mut self, node: Node, place: Place) -> Result<Node> {
        attempt(|| {
            let (held, (directory, name)) = (self.nodes.get(node)?, self.at(place)?);
            let is_device = matches!(held.kind, Some(Kind::BlockDevice | Kind::CharacterDevice));
            if is_device || held.metadata()?.mode() & SET_ID != 0 {
                return Err(Os::PERM.into());
            }
            Ok(sys::linkat(CWD, held.path(), directory, name, AtFlags::SYMLINK_FOLLOW)?)
        })?;
        self.lookup(place)
    }

    fn remove(&mut self, place: Place, is_directory: bool) -> Result<()> {
        attempt(|| {
            let (directory, name) = self.at(place)?;
            if is_directory { directory.remove_dir(name) } else { directory.remove_file(name) }
        })
    }

    fn rename(&mut self, from: Place, to: Place, replace: Replace) -> Result<()> {
        attempt(|| {
            let ((source, old), (destination, new)) = (self.at(from)?, self.at(to)?);
            let flags = match replace {
                Replace::Yes => return source.rename(old, destination, new),
                Replace::No => RenameFlags::NOREPLACE,
                Replace::Exchange => RenameFlags::EXCHANGE,
            };
            Ok(sys::renameat_with(source, old, destination, new, flags)?)
        })
    }

    fn read_link(&mut self, node: Node) -> Result<Vec<u8>> {
        attempt(|| Ok(sys::readlinkat(self.nodes.get(node)?.fd(), c"", Vec::new())?.into_bytes()))
    }

    fn open(&mut self, node: Node, access: Access) -> Result<File> {
        let held = attempt(|| self.nodes.get(node))?;
        access.suits(held.kind.map_or(0, Kind::mode))?;
        let flags = match access {
            Access::List | Access::Read => OFlags::RDONLY,
            Access::Write => OFlags::WRONLY,
            Access::ReadWrite => OFlags::RDWR,
        };
        attempt(|| {
            let file = sys::open(held.path(), flags | OFlags::CLOEXEC, Mode::empty())?;
            if access.writes() {
                disarm(held)?;
            }
            Ok(file.into())
        })
    }

    fn read(&mut self, file: &File, offset: u64, bytes: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < bytes.len() {
            match attempt(|| file.read_at(&mut bytes[done..], offset + done as u64))? {
                0 => break,
                count => done += count,
            }
        }
        Ok(done)
    }

    fn write(&mut self, file: &File, position: Position, bytes: &[u8]) -> Result<usize> {
        attempt(|| match position {
            Position::At(offset) => file.write_at(bytes, offset),
            Position::End => {
                Ok(rustix::io::pwritev2(file, &[IoSlice::new(bytes)], 0, ReadWriteFlags::APPEND)?)
            }
        })
    }

    fn list(&mut self, file: &File, from: u64, mut take: impl FnMut(Listed) -> bool) -> Result<()> {
        attempt(|| {
            sys::seek(file, sys::SeekFrom::Start(from))?;
            let mut buffer = [MaybeUninit::uninit(); 8 << 10];
            let mut entries = sys::RawDir::new(file, &mut buffer);
            while let Some(entry) = entries.next().transpose()? {
                let (name, number) = (entry.file_name().to_bytes(), entry.ino());
                let kind = Kind::of(entry.file_type().as_raw_mode());
                if !take(Listed { name, number, kind, next: entry.next_entry_cookie() }) {
                    break;
                }
            }
            Ok(())
        })
    }

    fn sync(&mut self, file: &File) -> Result<()> {
        attempt(|| file.sync_all())
    }

    fn sync_all(&mut self) -> Result<()> {
        let root = self.open(Node::ROOT, Access::List)?;
        attempt(|| Ok(rustix::fs::syncfs(&root)?))
    }

    fn usage(&mut self) -> Result<Statfs> {
        let it = attempt(|| Ok(sys::fstatvfs(self.nodes.get(Node::ROOT)?.fd())?))?;
        let size = it.f_frsize.try_into().or(Err(Errno::IO))?;
        Ok(Statfs {
            blocks: it.f_blocks,
            bfree: it.f_bfree,
            bavail: it.f_bavail,
            files: it.f_files,
            ffree: it.f_ffree,
            bsize: size,
            frsize: size,
            namelen: u8::try_from(it.f_namemax).unwrap_or(u8::MAX).into(),
            ..Statfs::default()
        })
    }
}
