//! virtio-mem (virtio 1.2, 5.15): a region in which the guest plugs and unplugs blocks, until it has
//! as many as the host requests.
//!
//! The [`GuestMemory`] is the one record of which blocks are plugged, and this module keeps it. A
//! block enters it after its RAM has been mapped, and leaves it before the caller is told to unmap
//! it. The caller does that [`Work`] in as many steps as it likes, while the request waits.

use crate::{
    BLOCK, Budget, Chain, Device, Fault, Function, GuestMemory, Model, Revival, Saved, Span,
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// Linux adds memory in sections of this size, so the region is made of whole ones.
pub const REGION_ALIGNMENT: u64 = 128 << 20;
/// The feature by which the driver promises not even to read unplugged blocks.
pub const UNPLUGGED_INACCESSIBLE: u64 = 1 << 1;

/// The types of request.
pub mod request {
    /// Plug some blocks.
    pub const PLUG: u16 = 0;
    /// Unplug some blocks.
    pub const UNPLUG: u16 = 1;
    /// Unplug every block.
    pub const UNPLUG_ALL: u16 = 2;
    /// Ask whether some blocks are plugged.
    pub const STATE: u16 = 3;
}

/// The types of response, and the states that one can report.
pub mod response {
    /// Done.
    pub const ACK: u16 = 0;
    /// More than the host has requested. Linux reads the configuration and tries again at once.
    pub const NACK: u16 = 1;
    /// Not now. Linux tries again after 50 seconds, or when the configuration changes.
    pub const BUSY: u16 = 2;
    /// The request makes no sense. Linux gives the device up.
    pub const ERROR: u16 = 3;

    /// All the blocks are plugged.
    pub const PLUGGED: u16 = 0;
    /// None is.
    pub const UNPLUGGED: u16 = 1;
    /// Some are.
    pub const MIXED: u16 = 2;
}

/// The descriptors that one poll reads.
const POLL_BUDGET: u32 = 32;

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct Config {
    block_size: u64,
    node_and_padding: u64,
    start: u64,
    region_size: u64,
    usable_size: u64,
    plugged_size: u64,
    requested_size: u64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Request {
    kind: u16,
    padding: [u16; 3],
    address: u64,
    blocks: u16,
    more_padding: [u16; 3],
}

/// The type, padding, and the state.
type Response = [u16; 5];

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
    /// Every poll gives this until it has been [finished](Function::finish) or
    /// [declined](Function::decline), even if the device is reset.
    Work(Work),
}

/// A request that waits for the caller.
#[derive(Clone, Copy)]
struct Pending {
    work: Work,
    /// The bytes that stop counting as plugged once it is done.
    freed: u64,
    /// The answer then. With none, the request is looked at again.
    answer: Option<u16>,
}

enum Verdict {
    Answer(u16, u16),
    Wait(Pending),
}

/// The device. Its methods are those of [`Function<Mem>`].
pub struct Mem {
    config: Config,
    chain: Chain,
    pending: Option<Pending>,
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
        let mut mem = Self { config, chain: Chain::default(), pending: None, may_replay: false };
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
            return Ok(Verdict::Answer(response::ERROR, 0));
        };
        let plugged = memory.present(span);
        let mut unplug = |answer| {
            memory.remove(span);
            Verdict::Wait(Pending { work: Work::Unplug(span), freed: plugged, answer })
        };
        let answer = Some(response::ACK);
        Ok(match request.kind {
            request::PLUG if plugged == 0 && self.has_room_for(span) => {
                Verdict::Wait(Pending { work: Work::Plug(span), freed: 0, answer })
            }
            request::PLUG if plugged == 0 => Verdict::Answer(response::NACK, 0),
            // The guest never heard that it had these blocks, so they can go, and it starts afresh.
            request::PLUG if may_replay => unplug(None),
            request::UNPLUG if plugged == span.size || may_replay => unplug(answer),
            request::UNPLUG_ALL => unplug(answer),
            request::STATE => Verdict::Answer(
                response::ACK,
                match plugged {
                    0 => response::UNPLUGGED,
                    _ if plugged == span.size => response::PLUGGED,
                    _ => response::MIXED,
                },
            ),
            _ => Verdict::Answer(response::ERROR, 0),
        })
    }
}

/// [Flush](crate::Transport::flush) after each of these that changes something.
impl Function<Mem> {
    /// Goes on after a crash. `mem` must have been made from the blocks that the guest really has.
    /// A request that was under way is carried out from wherever it had got to.
    pub fn resume(slot: u8, mem: Mem, saved: &Saved, memory: &GuestMemory) -> Self {
        let mut function = Self::restore(slot, mem, saved, memory, Revival::Resume);
        function.device.may_replay = function.transport.is_running();
        function
    }

    /// Where its blocks lie.
    pub fn region(&self) -> Span {
        self.device.region()
    }

    /// The bytes that the guest has. Work counts from when it is finished.
    pub fn plugged(&self) -> u64 {
        self.device.config.plugged_size
    }

    /// The bytes that the guest is to have.
    pub fn requested(&self) -> u64 {
        self.device.config.requested_size
    }

    /// Asks the guest to have `size` bytes, rounded down to blocks and to the region's size. Asking
    /// for the same again makes Linux try again, which it otherwise does after 50 seconds or more.
    pub fn set_requested(&mut self, size: u64) {
        self.device.request(size);
        self.transport.config_changed();
        self.transport.interrupt_config();
    }

    /// Counts the plugged blocks again, after the caller has itself added some to `memory` or removed
    /// some, as it may while the partition is stopped. Any work is forgotten.
    pub fn recount(&mut self, memory: &GuestMemory) {
        self.device.pending = None;
        self.set_plugged(memory.present(self.region()));
    }

    /// Answers requests until one needs the caller. It [listens](crate::Transport::listen) by itself.
    pub fn poll(&mut self, memory: &mut GuestMemory) -> Poll {
        let mut budget = Budget::new(POLL_BUDGET);
        loop {
            if let Some(pending) = self.device.pending {
                return Poll::Work(pending.work);
            }
            let Some(queue) = self.transport.queue(0) else { return Poll::Idle };
            if !queue.pop(memory, &mut self.device.chain, &mut budget) {
                let again = budget.is_spent() || self.transport.listen(memory);
                return if again { Poll::Again } else { Poll::Idle };
            }
            match self.device.judge(memory) {
                Ok(Verdict::Answer(kind, state)) => self.answer(memory, kind, state),
                Ok(Verdict::Wait(pending)) => self.device.pending = Some(pending),
                Err(fault) => self.transport.fail(fault),
            }
        }
    }

    /// Reports that the work has been done. Poll next: a plug that is no longer wanted, because the
    /// request has been lowered or the device reset, is followed by an unplug of the same blocks.
    pub fn finish(&mut self, memory: &mut GuestMemory) {
        let Some(Pending { work, freed, answer }) = self.device.pending.take() else { return };
        match work {
            Work::Plug(span) if self.is_awaited() && self.device.has_room_for(span) => {
                memory.add(span);
                self.set_plugged(self.plugged() + span.size);
            }
            Work::Plug(span) => {
                let answer = Some(response::NACK);
                self.device.pending = Some(Pending { work: Work::Unplug(span), freed: 0, answer });
                return;
            }
            Work::Unplug(_) => self.set_plugged(self.plugged().saturating_sub(freed)),
        }
        match (answer, self.transport.queue(0)) {
            (Some(kind), _) => self.answer(memory, kind, 0),
            (None, Some(queue)) => queue.put_back(&mut self.device.chain),
            (None, None) => {}
        }
    }

    /// Reports that a plug cannot be done now, and that none of its blocks is mapped. An unplug
    /// cannot be declined, and stays pending.
    pub fn decline(&mut self, memory: &GuestMemory) {
        if self.device.pending.take_if(|pending| matches!(pending.work, Work::Plug(_))).is_some() {
            self.answer(memory, response::BUSY, 0);
        }
    }

    fn is_awaited(&mut self) -> bool {
        self.transport.queue(0).is_some_and(|queue| queue.holds(&self.device.chain))
    }

    fn set_plugged(&mut self, size: u64) {
        self.device.config.plugged_size = size;
        self.transport.config_changed();
    }

    fn answer(&mut self, memory: &GuestMemory, kind: u16, state: u16) {
        let chain = &mut self.device.chain;
        let Some(queue) = self.transport.queue(0).filter(|queue| queue.holds(chain)) else {
            return;
        };
        let mut writer = chain.writer(memory);
        match writer.put::<Response>(&[kind, 0, 0, 0, state]).map(|()| writer.written()) {
            Ok(written) => queue.complete(memory, chain, written),
            Err(fault) => queue.fail(fault),
        }
    }
}
