//! virtio-mem (virtio 1.2, 5.15): a region in which the guest plugs and unplugs blocks, until it has
//! as many as the host requests.
//!
//! The [`GuestMemory`] is the one record of which blocks are plugged, and this module keeps it. A
//! block enters it after its RAM has been mapped, and leaves it before the caller is told to unmap
//! it. The caller does that [`Work`] in as many steps as it likes, while the request waits.

mod serve;
mod wire;

pub use wire::{request, response};

use crate::{BLOCK, Chain, Device, Fault, GuestMemory, Model, Span};
use wire::{Config, Request, Response};
use zerocopy::{FromZeros, IntoBytes};

/// Linux adds memory in sections of this size, so the region is made of whole ones.
pub const REGION_ALIGNMENT: u64 = 128 << 20;
/// The feature by which the driver promises not even to read unplugged blocks.
pub const UNPLUGGED_INACCESSIBLE: u64 = 1 << 1;

/// What only the caller can do. Each span is whole blocks of the region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Map zeroed RAM at all of these addresses, which have none.
    Plug(Span),
    /// Take away whatever RAM is at these addresses. There may be holes, or nothing else.
    Unplug(Span),
}

/// What a poll has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Poll {
    /// Nothing is to be done until the guest kicks or writes.
    Idle,
    /// Poll again soon.
    Again,
    /// Every poll gives this until it has been [finished](crate::Function::finish) or
    /// [declined](crate::Function::decline), even if the device is reset.
    Work(Work),
}

/// A request that waits for the caller.
#[derive(Clone, Copy)]
struct Pending {
    work: Work,
    /// The bytes that stop counting as plugged once it is done.
    freed: u64,
    then: Reply,
}

/// What becomes of the request in the chain.
#[derive(Clone, Copy)]
enum Reply {
    /// It gets this type of response, and this state.
    Answer(u16, u16),
    /// It is looked at again.
    Retry,
}

impl Reply {
    const ACK: Self = Self::Answer(response::ACK, 0);
    const NACK: Self = Self::Answer(response::NACK, 0);
    const BUSY: Self = Self::Answer(response::BUSY, 0);
    const ERROR: Self = Self::Answer(response::ERROR, 0);
}

enum Verdict {
    Now(Reply),
    Wait(Pending),
}

/// The device. Its methods are those of [`Function<Mem>`](crate::Function).
pub struct Mem {
    config: Config,
    chain: Chain,
    pending: Option<Pending>,
    /// A reply that waits for the guest to turn bus mastering on again.
    owed: Option<Reply>,
    /// The next request may have been carried out, wholly or in part, before a crash.
    may_replay: bool,
}

impl Device for Mem {
    fn model(&self) -> Model {
        let features = UNPLUGGED_INACCESSIBLE;
        Model { id: 24, class: 0x0580, features, required: features, queues: &[16] }
    }

    fn config(&self) -> &[u8] {
        self.config.as_bytes()
    }

    fn reset(&mut self) {
        self.chain.clear();
        self.may_replay = false;
    }
}

impl Mem {
    /// The region that holds `growth`. The guest may plug blocks anywhere in it, so the mirror must
    /// reach to its end.
    pub fn region_for(growth: Span) -> Span {
        Span { start: growth.start, size: growth.size.next_multiple_of(REGION_ALIGNMENT) }
    }

    /// A device for the [region](Self::region_for) of `growth`, in which the guest is to have
    /// `requested` bytes. Those of its blocks that are in `memory` are plugged.
    ///
    /// # Panics
    ///
    /// If `growth` does not start at a multiple of [`REGION_ALIGNMENT`].
    pub fn new(growth: Span, requested: u64, memory: &GuestMemory) -> Self {
        assert!(growth.start.0.is_multiple_of(REGION_ALIGNMENT), "the region is misaligned");
        let region = Self::region_for(growth);
        let config = Config {
            block_size: BLOCK,
            start: region.start.0,
            region_size: region.size,
            usable_size: region.size,
            plugged_size: memory.present(region),
            ..Config::new_zeroed()
        };
        let mut mem =
            Self { config, chain: Chain::default(), pending: None, owed: None, may_replay: false };
        mem.request(requested);
        mem
    }

    fn request(&mut self, size: u64) {
        self.config.requested_size = size.min(self.config.region_size) / BLOCK * BLOCK;
    }

    fn region(&self) -> Span {
        Span::new(self.config.start, self.config.region_size)
    }

    fn has_room_for(&self, span: Span) -> bool {
        self.config.plugged_size + span.size <= self.config.requested_size
    }

    /// The blocks that a request names, if they are some of the region's.
    fn blocks(&self, request: &Request) -> Option<Span> {
        let span = Span::new(request.address, u64::from(request.blocks) * BLOCK);
        let is_inside = request.address >= self.config.start && span.end() <= self.region().end();
        (is_inside && span.size != 0 && request.address.is_multiple_of(BLOCK)).then_some(span)
    }

    /// Judges the request in the chain. One that could not be answered is not carried out.
    fn judge(&mut self, memory: &mut GuestMemory) -> Result<Verdict, Fault> {
        let request: Request = self.chain.reader(memory).get()?;
        if (self.chain.writable() as usize) < size_of::<Response>() {
            return Err(Fault::Short);
        }
        let may_replay = core::mem::take(&mut self.may_replay);
        let is_all = request.kind == request::UNPLUG_ALL;
        let Some(span) = (if is_all { Some(self.region()) } else { self.blocks(&request) }) else {
            return Ok(Verdict::Now(Reply::ERROR));
        };
        let plugged = memory.present(span);
        let mut unplug = |then| {
            memory.remove(span);
            Verdict::Wait(Pending { work: Work::Unplug(span), freed: plugged, then })
        };
        Ok(match request.kind {
            request::PLUG if plugged == 0 && self.has_room_for(span) => {
                Verdict::Wait(Pending { work: Work::Plug(span), freed: 0, then: Reply::ACK })
            }
            request::PLUG if plugged == 0 => Verdict::Now(Reply::NACK),
            // The guest never heard that it had these blocks, so they can go, and it starts afresh.
            request::PLUG if may_replay => unplug(Reply::Retry),
            request::UNPLUG if plugged == span.size || may_replay => unplug(Reply::ACK),
            request::UNPLUG_ALL => unplug(Reply::ACK),
            request::STATE => Verdict::Now(Reply::Answer(
                response::ACK,
                match plugged {
                    0 => response::UNPLUGGED,
                    _ if plugged == span.size => response::PLUGGED,
                    _ => response::MIXED,
                },
            )),
            _ => Verdict::Now(Reply::ERROR),
        })
    }
}
