//! One request, from its header to its status.

use super::wire::{Header, Id, feature, kind, status};
use super::{PIECE, PIECE_COST, SECTOR, Shape, Store};
use crate::{Budget, Chain, Fault, GuestMemory, Queue};

#[derive(Default)]
pub(super) struct Request {
    chain: Chain,
    is_write: bool,
    /// The bytes of the store that it moves, which the shape holds.
    offset: u64,
    size: u32,
    /// How many of them are in pieces that have been started, and finished.
    started: u32,
    finished: u32,
    under_way: usize,
    /// A flush has yet to be started, once those pieces have finished.
    owes_flush: bool,
    status: u8,
}

impl Request {
    /// Reads and judges the header, once. What needs no store is done here.
    pub fn new(
        chain: Chain,
        memory: &GuestMemory,
        shape: Shape,
        id: &Id,
        features: u64,
    ) -> Result<Self, Fault> {
        let header: Header = chain.reader(memory).get()?;
        let given = chain.readable() - Header::SIZE;
        let room = chain.writable().checked_sub(1).ok_or(Fault::Short)?;
        let transfer = |is_write, size: u32| {
            let offset = header.sector.checked_mul(SECTOR.into());
            let offset = offset.filter(|&offset| shape.holds(offset, size.into()))?;
            let owes_flush = is_write && features & feature::FLUSH == 0;
            Some(Self { is_write, offset, size, owes_flush, ..Self::default() })
        };
        let request = match header.kind {
            kind::READ if given == 0 => transfer(false, room),
            kind::WRITE if room == 0 && !shape.read_only => transfer(true, given),
            kind::READ | kind::WRITE => None,
            // rust-hypervisor-firmware leaves a buffer of an earlier request in a flush.
            kind::FLUSH => Some(Self { owes_flush: !shape.read_only, ..Self::default() }),
            kind::GET_ID => {
                chain.writer(memory).write(&id[..id.len().min(room as usize)])?;
                Some(Self::default())
            }
            _ => Some(Self { status: status::UNSUPPORTED, ..Self::default() }),
        };
        Ok(Self {
            chain,
            ..request.unwrap_or(Self { status: status::IO_ERROR, ..Self::default() })
        })
    }

    pub fn under_way(&self) -> usize {
        self.under_way
    }

    /// Whether it has no more pieces to start. After a failure, the rest is not tried.
    pub fn is_started(&self) -> bool {
        self.status != status::OK || self.started == self.size && !self.owes_flush
    }

    pub fn is_done(&self) -> bool {
        self.is_started() && self.under_way == 0
    }

    /// False if it must wait for the store.
    pub fn start_piece(
        &mut self,
        store: &mut dyn Store,
        memory: &GuestMemory,
        budget: &mut Budget,
    ) -> Result<bool, Fault> {
        let size = PIECE.min(self.size - self.started);
        let offset = self.offset + u64::from(self.started);
        if !store.has_room() || size == 0 && self.under_way != 0 {
            return Ok(false);
        } else if size == 0 {
            store.flush();
            self.owes_flush = false;
        } else if self.is_write {
            let mut reader = self.chain.reader(memory);
            reader.skip(Header::SIZE + self.started)?;
            store.write(offset, size, &mut |bytes| reader.read(bytes))?;
            budget.spend_bytes(size);
        } else {
            store.read(offset, size);
        }
        budget.spend(PIECE_COST);
        self.started += size;
        self.under_way += 1;
        Ok(true)
    }

    /// It must be the oldest request. False if the store has finished nothing.
    pub fn finish_piece(
        &mut self,
        store: &mut dyn Store,
        memory: &GuestMemory,
        budget: &mut Budget,
    ) -> Result<bool, Fault> {
        let size = PIECE.min(self.started - self.finished);
        let mut delivery = Ok(());
        let outcome = store.finish(&mut |bytes| {
            let mut writer = self.chain.writer(memory);
            delivery = writer.skip(self.finished).and_then(|()| writer.write(bytes));
            budget.spend_bytes(size);
        });
        let Some(outcome) = outcome else { return Ok(false) };
        self.finished += size;
        self.under_way -= 1;
        if outcome.is_err() {
            self.status = status::IO_ERROR;
        }
        delivery.map(|()| true)
    }

    /// Gives it back to the guest, and returns the chain for another use.
    pub fn answer(mut self, queue: &mut Queue, memory: &GuestMemory) -> Result<Chain, Fault> {
        let written = self.chain.writable();
        let mut writer = self.chain.writer(memory);
        writer.skip(written - 1)?;
        writer.put(&self.status)?;
        queue.complete(memory, &mut self.chain, written);
        Ok(self.chain)
    }
}
