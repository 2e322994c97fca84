//! A guest's side of the protocol, for the tests of servers and stores.
#![allow(missing_docs)]

use crate::wire::{opcode::*, *};
use crate::{Errno, Node, Result};
use alloc::{string::String, vec::Vec};
use zerocopy::{FromBytes, IntoBytes};

/// The bytes of a request from root.
pub fn request(opcode: u32, node: Node, parts: &[&[u8]]) -> Vec<u8> {
    let arguments = parts.concat();
    let len = u32::try_from(size_of::<InHeader>() + arguments.len()).expect("it is short");
    let header = InHeader { len, opcode, unique: 7, nodeid: node.0, ..InHeader::default() };
    [header.as_bytes(), &arguments].concat()
}

fn parse<T: FromBytes>(bytes: Vec<u8>) -> T {
    T::read_from_bytes(&bytes).expect("the reply has the size that Linux insists on")
}

fn entry(bytes: Vec<u8>) -> Node {
    Node(parse::<EntryOut>(bytes).nodeid)
}

/// The requests that Linux makes. Each panics if the reply is malformed. Names are in Latin-1,
/// so that any bytes are one.
pub trait Client {
    /// Has a request served.
    fn exchange(&mut self, request: &[u8]) -> Vec<u8>;

    fn call(&mut self, opcode: u32, node: Node, parts: &[&[u8]]) -> Result<Vec<u8>> {
        let reply = self.exchange(&request(opcode, node, parts));
        let (header, rest) = OutHeader::read_from_prefix(&reply).expect("there is a reply");
        assert_eq!((header.len as usize, header.unique), (reply.len(), 7));
        if header.error == 0 { Ok(rest.into()) } else { Err(Errno(-header.error)) }
    }

    /// A request that has some fixed arguments, and then a name.
    fn named(&mut self, opcode: u32, parent: Node, fixed: &[u8], name: &str) -> Result<Vec<u8>> {
        let name = name.chars().map(|it| u8::try_from(it).expect("names are in Latin-1"));
        self.call(opcode, parent, &[fixed, &Vec::from_iter(name), &[0]])
    }

    fn mount(&mut self) -> Result<InitOut> {
        let offer = InitIn { major: 7, minor: 41, max_readahead: 1 << 17, flags: u32::MAX };
        self.call(INIT, Node(0), &[offer.as_bytes(), &[0xff; 48]]).map(parse)
    }

    fn lookup(&mut self, parent: Node, name: &str) -> Result<Node> {
        self.named(LOOKUP, parent, &[], name).map(entry)
    }

    fn forget(&mut self, node: Node, lookups: u64) {
        assert_eq!(self.exchange(&request(FORGET, node, &[lookups.as_bytes()])), []);
    }

    fn stat(&mut self, node: Node) -> Result<Attr> {
        self.call(GETATTR, node, &[&[0; 16]]).map(|reply| parse::<AttrOut>(reply).attr)
    }

    fn set(&mut self, node: Node, wish: SetattrIn) -> Result<Attr> {
        self.call(SETATTR, node, &[wish.as_bytes()]).map(|reply| parse::<AttrOut>(reply).attr)
    }

    fn truncate(&mut self, node: Node, size: u64) -> Result<Attr> {
        self.set(node, SetattrIn { valid: fattr::SIZE, size, ..SetattrIn::default() })
    }

    fn chmod(&mut self, node: Node, mode: u32) -> Result<Attr> {
        self.set(node, SetattrIn { valid: fattr::MODE, mode, ..SetattrIn::default() })
    }

    fn mkdir(&mut self, parent: Node, name: &str) -> Result<Node> {
        self.named(MKDIR, parent, MkdirIn { mode: 0o755, umask: 0 }.as_bytes(), name).map(entry)
    }

    fn mknod(&mut self, parent: Node, name: &str, mode: u32) -> Result<Node> {
        let wish = MknodIn { mode, ..MknodIn::default() };
        self.named(MKNOD, parent, wish.as_bytes(), name).map(entry)
    }

    fn symlink(&mut self, parent: Node, name: &str, target: &str) -> Result<Node> {
        self.named(SYMLINK, parent, &[name.as_bytes(), &[0]].concat(), target).map(entry)
    }

    fn link(&mut self, node: Node, parent: Node, name: &str) -> Result<Node> {
        self.named(LINK, parent, node.0.as_bytes(), name).map(entry)
    }

    fn unlink(&mut self, parent: Node, name: &str) -> Result<()> {
        self.named(UNLINK, parent, &[], name).map(drop)
    }

    fn rmdir(&mut self, parent: Node, name: &str) -> Result<()> {
        self.named(RMDIR, parent, &[], name).map(drop)
    }

    fn rename(&mut self, from: (Node, &str), to: (Node, &str), flags: u32) -> Result<()> {
        let wish = Rename2In { newdir: to.0.0, flags, padding: 0 };
        let fixed = [wish.as_bytes(), from.1.as_bytes(), &[0]].concat();
        self.named(RENAME2, from.0, &fixed, to.1).map(drop)
    }

    /// Makes a file, and opens it for reading and writing.
    fn create(&mut self, parent: Node, name: &str, mode: u32) -> Result<(Node, u64)> {
        let wish = CreateIn { flags: O_RDWR | O_EXCL, mode, ..CreateIn::default() };
        let mut reply = self.named(CREATE, parent, wish.as_bytes(), name)?;
        let opened: OpenOut = parse(reply.split_off(size_of::<EntryOut>()));
        Ok((entry(reply), opened.fh))
    }

    fn open(&mut self, node: Node, flags: u32) -> Result<u64> {
        self.call(OPEN, node, &[[flags, 0].as_bytes()]).map(|reply| parse::<OpenOut>(reply).fh)
    }

    fn open_directory(&mut self, node: Node) -> Result<u64> {
        self.call(OPENDIR, node, &[&[0; 8]]).map(|reply| parse::<OpenOut>(reply).fh)
    }

    fn close(&mut self, fh: u64) -> Result<()> {
        self.call(RELEASE, Node::ROOT, &[[fh, 0, 0].as_bytes()]).map(drop)
    }

    fn read(&mut self, fh: u64, offset: u64, size: u32) -> Result<Vec<u8>> {
        let wish = TransferIn { fh, offset, size, ..TransferIn::default() };
        self.call(READ, Node::ROOT, &[wish.as_bytes()])
    }

    /// Without an offset, it appends.
    fn write(&mut self, fh: u64, offset: Option<u64>, bytes: &[u8]) -> Result<usize> {
        let (offset, flags) = offset.map_or((0, O_APPEND), |offset| (offset, 0));
        let size = u32::try_from(bytes.len()).expect("it is short");
        let wish = TransferIn { fh, offset, size, flags, ..TransferIn::default() };
        let reply = self.call(WRITE, Node::ROOT, &[wish.as_bytes(), bytes])?;
        Ok(parse::<[u32; 2]>(reply)[0] as usize)
    }

    /// The next few names, and none at the end. It advances `offset`.
    fn list(&mut self, fh: u64, offset: &mut u64) -> Result<Vec<String>> {
        let wish = TransferIn { fh, offset: *offset, size: 512, ..TransferIn::default() };
        let reply = self.call(READDIR, Node::ROOT, &[wish.as_bytes()])?;
        let (mut rest, mut names) = (&reply[..], Vec::new());
        while let Ok((Dirent { off, namelen, .. }, name)) = Dirent::read_from_prefix(rest) {
            names.push(name[..namelen as usize].iter().copied().map(char::from).collect());
            (*offset, rest) = (off, &name[namelen.next_multiple_of(8) as usize..]);
        }
        Ok(names)
    }

    /// Every name in a directory but `.` and `..`, sorted.
    fn names(&mut self, node: Node) -> Result<Vec<String>> {
        let (fh, mut offset, mut names) = (self.open_directory(node)?, 0, Vec::new());
        while let more @ [_, ..] = &self.list(fh, &mut offset)?[..] {
            names.extend(more.iter().filter(|name| !matches!(&name[..], "." | "..")).cloned());
        }
        names.sort();
        self.close(fh).map(|()| names)
    }

    fn usage(&mut self) -> Result<Statfs> {
        self.call(STATFS, Node::ROOT, &[]).map(parse)
    }
}
