//! The files that a guest knows, each as a descriptor that stays with it whatever becomes of its names.
//!
//! That is what confines a guest. Every descriptor comes from the folder's by single names, none of
//! which is `..`, and no symbolic link is ever followed: the guest's kernel does that, in its own tree.

use cap_std::fs::{Dir, Metadata, MetadataExt};
use cloison_fuse::{Kind, Node};
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// A device and an inode number, which no other file can get while a descriptor lasts.
type Identity = (u64, u64);

/// An `O_PATH` descriptor, through which nothing can be read or written.
pub struct Held {
    /// It is a directory only if `kind` says so.
    anchor: Dir,
    pub kind: Option<Kind>,
    identity: Identity,
    holds: u64,
}

impl Held {
    fn new(anchor: Dir) -> io::Result<Self> {
        let metadata = anchor.dir_metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        Ok(Self { anchor, kind: Kind::of(metadata.mode()), identity, holds: 0 })
    }

    pub fn directory(&self) -> io::Result<&Dir> {
        let directory = Some(&self.anchor).filter(|_| self.kind == Some(Kind::Directory));
        directory.ok_or(rustix::io::Errno::NOTDIR.into())
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.anchor.dir_metadata()
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.anchor.as_fd()
    }

    /// A path for the calls that take no such descriptor. It leads to this very file and no further,
    /// even if that is a symbolic link.
    pub fn path(&self) -> String {
        path_of(self.fd())
    }
}

pub fn path_of(fd: BorrowedFd) -> String {
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}

pub struct Nodes {
    held: HashMap<Node, Held>,
    known: HashMap<Identity, Node>,
    last: Node,
}

impl Nodes {
    pub fn new(root: Dir) -> io::Result<Self> {
        let mut nodes = Self { held: HashMap::new(), known: HashMap::new(), last: Node(0) };
        let root = nodes.hold(root.into_std_file().into())?;
        debug_assert_eq!(root, Node::ROOT);
        Ok(nodes)
    }

    /// Takes a hold on the file behind an `O_PATH` descriptor.
    pub fn hold(&mut self, fd: OwnedFd) -> io::Result<Node> {
        let held = Held::new(Dir::from_std_file(fd.into()))?;
        let node = *self.known.entry(held.identity).or_insert_with(|| {
            self.last.0 += 1;
            self.last
        });
        self.held.entry(node).or_insert(held).holds += 1;
        Ok(node)
    }

    pub fn release(&mut self, node: Node) {
        let Some(held) = self.held.get_mut(&node) else { return };
        held.holds -= 1;
        if held.holds == 0 {
            self.known.remove(&held.identity);
            self.held.remove(&node);
        }
    }

    pub fn get(&self, node: Node) -> io::Result<&Held> {
        self.held.get(&node).ok_or(ErrorKind::NotFound.into())
    }
}
