//! Stores that are ranges of one real disk.
//!
//! The real disk never sees a guest's memory: bytes pass through lanes, of which a slice holds at
//! most [`DEPTH`]. Lanes are made as they are needed and get their turns at the disk in order, so a
//! busy slice cannot starve another, and one whose guest has stopped holds nothing that others need.

use super::{DEPTH, Failed, Shape, Store};
use crate::Fault;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::{boxed::Box, rc::Rc, vec::Vec};
use core::cell::RefCell;

/// A buffer of [`PIECE`](super::PIECE) bytes, with one job at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane(pub usize);

/// What a [`Drive`] does with the start of a lane's buffer. Offsets are bytes from the disk's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Job {
    Read { offset: u64, size: u32 },
    Write { offset: u64, size: u32 },
    Flush,
}

/// The driver of a real disk. No call waits.
pub trait Drive {
    /// What the disk is.
    fn shape(&self) -> Shape;
    /// Makes a lane, if there is memory for it.
    fn add_lane(&mut self) -> Option<Lane>;
    /// The buffer of a lane that has no job.
    fn bytes(&mut self, lane: Lane) -> &mut [u8];
    /// Starts a job. False if the disk must finish another first.
    fn start(&mut self, lane: Lane, job: Job) -> bool;
    /// A job that has ended, in any order.
    fn finish(&mut self) -> Option<(Lane, Result<(), Failed>)>;
}

struct State {
    drive: Box<dyn Drive>,
    /// The jobs for which the disk has had no room.
    backlog: VecDeque<(Lane, Job)>,
    outcomes: BTreeMap<Lane, Result<(), Failed>>,
    /// The lanes of dropped slices that the disk still has. No job starts while there are any, so
    /// that an old write cannot land on that of the range's next user.
    orphans: Vec<Lane>,
    free: Vec<Lane>,
}

impl State {
    fn submit(&mut self) {
        while self.orphans.is_empty()
            && self.backlog.pop_front_if(|&mut (lane, job)| self.drive.start(lane, job)).is_some()
        {
        }
    }
}

/// A real disk, from which slices are cut.
pub struct SharedDrive(Rc<RefCell<State>>);

impl SharedDrive {
    /// Takes a driver that has no jobs.
    pub fn new(drive: Box<dyn Drive>) -> Self {
        let (backlog, outcomes, orphans, free) = Default::default();
        Self(Rc::new(RefCell::new(State { drive, backlog, outcomes, orphans, free })))
    }

    /// What the whole disk is.
    pub fn shape(&self) -> Shape {
        self.0.borrow().drive.shape()
    }

    /// A store of the `size` bytes at `offset`, if those are whole blocks of the disk. The caller keeps
    /// writable ones from overlapping.
    pub fn slice(&self, offset: u64, size: u64) -> Option<Slice> {
        let whole = Some(self.shape()).filter(|whole| whole.holds(offset, size))?;
        let shape = Shape { size, ..whole };
        Some(Slice { state: self.0.clone(), offset, shape, busy: VecDeque::new() })
    }

    /// Collects what the disk has done, and gives it more. True if its slices' devices need a poll.
    #[must_use]
    pub fn poll(&self) -> bool {
        let state = &mut *self.0.borrow_mut();
        let mut has_news = false;
        while let Some((lane, outcome)) = state.drive.finish() {
            if let Some(at) = state.orphans.iter().position(|&orphan| orphan == lane) {
                state.free.push(state.orphans.swap_remove(at));
            } else {
                state.outcomes.insert(lane, outcome);
                has_news = true;
            }
        }
        state.submit();
        has_news
    }
}

/// A range of a [`SharedDrive`].
pub struct Slice {
    state: Rc<RefCell<State>>,
    offset: u64,
    shape: Shape,
    /// Oldest first.
    busy: VecDeque<(Lane, Job)>,
}

impl Slice {
    /// Another disk's way to the same bytes.
    #[must_use]
    pub fn share(&self) -> Self {
        Self { state: self.state.clone(), busy: VecDeque::new(), ..*self }
    }

    /// Where some of its bytes are on the disk. The device has checked them, but all that keeps
    /// slices apart is here, so this does too.
    fn locate(&self, offset: u64, size: u32) -> u64 {
        assert!(self.shape.holds(offset, size.into()), "a piece is outside its slice");
        self.offset + offset
    }

    fn next_lane(&self) -> Lane {
        *self.state.borrow().free.last().expect("a piece was started without room")
    }

    fn start(&mut self, job: Job) {
        let lane = self.next_lane();
        self.busy.push_back((lane, job));
        let mut state = self.state.borrow_mut();
        state.free.pop();
        state.backlog.push_back((lane, job));
        state.submit();
    }
}

impl Store for Slice {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn has_room(&self) -> bool {
        let state = &mut *self.state.borrow_mut();
        if self.busy.len() == DEPTH {
            return false;
        } else if state.free.is_empty() {
            state.free.extend(state.drive.add_lane());
        }
        !state.free.is_empty()
    }

    fn read(&mut self, offset: u64, size: u32) {
        self.start(Job::Read { offset: self.locate(offset, size), size });
    }

    fn write(
        &mut self,
        offset: u64,
        size: u32,
        fill: &mut dyn FnMut(&mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let lane = self.next_lane();
        fill(&mut self.state.borrow_mut().drive.bytes(lane)[..size as usize])?;
        self.start(Job::Write { offset: self.locate(offset, size), size });
        Ok(())
    }

    fn flush(&mut self) {
        self.start(Job::Flush);
    }

    fn finish(&mut self, deliver: &mut dyn FnMut(&[u8])) -> Option<Result<(), Failed>> {
        let &(lane, job) = self.busy.front()?;
        let mut state = self.state.borrow_mut();
        let outcome = state.outcomes.remove(&lane)?;
        // After a failure the lane may hold another slice's bytes.
        if let (Job::Read { size, .. }, Ok(())) = (job, outcome) {
            deliver(&state.drive.bytes(lane)[..size as usize]);
        }
        self.busy.pop_front();
        state.free.push(lane);
        Some(outcome)
    }
}

impl Drop for Slice {
    fn drop(&mut self) {
        let state = &mut *self.state.borrow_mut();
        for &(lane, _) in &self.busy {
            let waiting = state.backlog.iter().position(|&(other, _)| other == lane);
            let is_back = waiting.and_then(|at| state.backlog.remove(at)).is_some()
                || state.outcomes.remove(&lane).is_some();
            if is_back { &mut state.free } else { &mut state.orphans }.push(lane);
        }
    }
}
