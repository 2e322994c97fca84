//! One guest's mount: its start, its end, and which request goes where.

mod files;
mod names;

use crate::holdings::Holdings;
use crate::message::{Arguments, exchange, put};
use crate::wire::{self, InHeader, InitIn, InitOut, init, init2, opcode::*};
use crate::{Access, Errno, Node, Result, Store};
use alloc::vec::Vec;

const PAGE: u32 = 4096;
/// How many requests a guest's kernel may have under way that nobody waits for.
const BACKGROUND: u16 = 16;

/// What a guest may do and have.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// It may change nothing.
    pub read_only: bool,
    /// The most pages of 4 KiB in one read or write. At least 2.
    pub max_pages: u16,
    /// The most nodes that it may have in use at once, and the most handles. Linux forgets a node as
    /// soon as no program uses it, since it may not cache the name.
    pub max_open: usize,
}

impl Terms {
    /// The most bytes in a request or a reply, when a transfer has at most so many pages. A longer
    /// request may be cut off there, and then fails.
    pub const fn max_message(max_pages: u16) -> usize {
        (max_pages as usize + 1) * PAGE as usize
    }

    fn max_transfer(&self) -> u32 {
        u32::from(self.max_pages) * PAGE
    }
}

/// One guest's use of a store whose open files are `F`s. Every call must be given the same store.
pub struct Session<F> {
    terms: Terms,
    holdings: Holdings<F>,
    is_mounted: bool,
}

/// A request that is being served.
struct Call<'a, S: Store> {
    terms: Terms,
    holdings: &'a mut Holdings<S::File>,
    store: &'a mut S,
    header: &'a InHeader,
    arguments: Arguments<'a>,
    reply: &'a mut Vec<u8>,
}

impl<F> Session<F> {
    /// One that waits for its guest to mount.
    pub fn new(terms: Terms) -> Self {
        Self { terms, holdings: Holdings::new(terms.max_open), is_mounted: false }
    }

    /// Carries out a request, which may be any bytes. `reply` is left empty if it takes none.
    pub fn serve(&mut self, store: &mut impl Store<File = F>, request: &[u8], reply: &mut Vec<u8>) {
        exchange(request, reply, |header, arguments, reply| match header.opcode {
            INIT => {
                self.end(store);
                put(reply, &self.agree(arguments)?);
                self.is_mounted = true;
                Ok(())
            }
            DESTROY => {
                self.end(store);
                Ok(())
            }
            _ if !self.is_mounted => Err(Errno::NOTCONN),
            _ => {
                let (terms, holdings) = (self.terms, &mut self.holdings);
                Call { terms, holdings, store, header, arguments, reply }.dispatch()
            }
        });
    }

    /// Gives back all that the guest holds. It can mount again.
    pub fn end(&mut self, store: &mut impl Store<File = F>) {
        self.holdings.clear(store);
        self.is_mounted = false;
    }

    fn agree(&self, mut arguments: Arguments) -> Result<InitOut> {
        // Programs, and `sendfile` on newer kernels, are read through the page cache after all. With
        // AUTO_INVAL_DATA, a change of the file's time empties that.
        const WANTED: u32 = init::ASYNC_READ
            | init::BIG_WRITES
            | init::AUTO_INVAL_DATA
            | init::PARALLEL_DIROPS
            | init::MAX_PAGES
            | init::INIT_EXT;
        let offer: InitIn = arguments.get()?;
        if (offer.major, offer.minor) < (wire::MAJOR, wire::OLDEST_MINOR) {
            return Err(Errno::PROTO);
        }
        let flags2: u32 = if offer.flags & init::INIT_EXT == 0 { 0 } else { arguments.get()? };
        Ok(InitOut {
            major: wire::MAJOR,
            minor: wire::MINOR.min(offer.minor),
            max_readahead: offer.max_readahead.min(self.terms.max_transfer()),
            flags: offer.flags & WANTED,
            flags2: flags2 & init2::DIRECT_IO_ALLOW_MMAP,
            max_background: BACKGROUND,
            congestion_threshold: BACKGROUND * 3 / 4,
            max_write: self.terms.max_transfer(),
            max_pages: self.terms.max_pages,
            time_gran: 1,
            ..InitOut::default()
        })
    }
}

impl<S: Store> Call<'_, S> {
    fn dispatch(mut self) -> Result<()> {
        match self.header.opcode {
            LOOKUP => self.lookup(),
            FORGET => self.forget(self.header.nodeid),
            BATCH_FORGET => self.forget_many(),
            GETATTR => self.describe(self.node()?),
            READLINK => self.read_link(),
            OPEN => self.open_file(),
            OPENDIR => self.open(Access::List),
            READ => self.read(),
            READDIR => self.list(),
            FSYNC | FSYNCDIR => self.sync(),
            SYNCFS if !self.terms.read_only => self.store.sync_all(),
            RELEASE | RELEASEDIR => self.holdings.close(self.store, self.arguments.get()?),
            STATFS => self.store.usage().map(|usage| put(self.reply, &usage)),
            SETATTR => self.changing()?.change(),
            WRITE => self.changing()?.write(),
            CREATE => self.changing()?.create(),
            MKNOD => self.changing()?.make_node(),
            MKDIR => self.changing()?.make_directory(),
            SYMLINK => self.changing()?.make_symlink(),
            LINK => self.changing()?.link(),
            UNLINK => self.changing()?.remove(false),
            RMDIR => self.changing()?.remove(true),
            RENAME | RENAME2 => self.changing()?.rename(),
            // Linux remembers this, and does without.
            _ => Err(Errno::NOSYS),
        }
    }

    fn changing(&mut self) -> Result<&mut Self> {
        if self.terms.read_only { Err(Errno::ROFS) } else { Ok(self) }
    }

    /// The node that the request is about.
    fn node(&self) -> Result<Node> {
        self.holdings.node(self.header.nodeid)
    }
}
