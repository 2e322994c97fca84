//! Guests that share a volume, and behave well and badly.

mod contents;
mod hostile;
mod names;

use cloison_fuse::client::Client;
use cloison_fuse::{Node, Session, Terms, Volume};
use std::{cell::RefCell, rc::Rc, time::Duration};
use zerocopy::IntoBytes;

const ROOT: Node = Node::ROOT;
const TERMS: Terms = Terms { read_only: false, max_pages: 32, max_open: 1024 };
const NOW: Duration = Duration::new(1_800_000_000, 5);

struct Guest {
    memory: Rc<RefCell<Vec<u64>>>,
    session: Session<Node>,
}

impl Guest {
    /// The first guest of a new volume.
    fn new(size: usize) -> Self {
        Self::mounted(Rc::new(vec![0; size / 8].into()), TERMS)
    }

    fn neighbour(&self, terms: Terms) -> Self {
        Self::mounted(self.memory.clone(), terms)
    }

    fn mounted(memory: Rc<RefCell<Vec<u64>>>, terms: Terms) -> Self {
        let mut guest = Self { memory, session: Session::new(terms) };
        guest.mount().unwrap();
        guest
    }

    fn with(&mut self, work: impl FnOnce(&mut Session<Node>, Volume)) {
        work(&mut self.session, Volume::open(self.memory.borrow_mut().as_mut_bytes(), NOW));
    }

    fn stop(mut self) {
        self.with(|session, mut volume| session.end(&mut volume));
    }

    /// The free pages and files.
    fn room(&mut self) -> (u64, u64) {
        self.usage().map(|usage| (usage.bfree, usage.ffree)).unwrap()
    }

    /// Makes a file that the guest then does not use.
    fn put(&mut self, parent: Node, name: &str, bytes: &[u8]) {
        let (node, fh) = self.create(parent, name, 0o644).unwrap();
        assert_eq!(self.write(fh, Some(0), bytes), Ok(bytes.len()));
        self.close(fh).unwrap();
        self.forget(node, 1);
    }

    fn get(&mut self, parent: Node, name: &str) -> Vec<u8> {
        let node = self.lookup(parent, name).unwrap();
        let fh = self.open(node, 0).unwrap();
        let bytes = self.read(fh, 0, 1 << 17).unwrap();
        self.close(fh).unwrap();
        self.forget(node, 1);
        bytes
    }
}

impl Client for Guest {
    fn exchange(&mut self, request: &[u8]) -> Vec<u8> {
        let mut reply = Vec::new();
        self.with(|session, mut volume| session.serve(&mut volume, request, &mut reply));
        reply
    }
}

/// What `sizeof` gives for Linux's header.
#[test]
fn the_messages_have_the_sizes_that_linux_gives_them() {
    use cloison_fuse::wire::*;
    macro_rules! sizes {
        ($($name:ident $size:literal)*) => { $(assert_eq!(size_of::<$name>(), $size);)* };
    }
    sizes!(InHeader 40 OutHeader 16 InitOut 64 Attr 88 EntryOut 128 AttrOut 104 SetattrIn 88);
    sizes!(MknodIn 16 MkdirIn 8 Rename2In 16 CreateIn 16 OpenOut 16 TransferIn 40 Statfs 80);
    sizes!(Dirent 24);
}
