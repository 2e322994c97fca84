//! Runs the two sides of each trial in step, and times the first side.
//!
//! Both sides go through the same trials in the same order. Whichever stops, for whatever reason,
//! the other gets [`PeerGone`](cloison_ipc::Error::PeerGone) and does not spin for ever.

use crate::figure::{self, Sample};
use crate::system::{self, Pages};
use crate::{Figure, Result, Unit};
use cloison_ipc::{End, Transport};
use std::hint::spin_loop;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};
use std::{panic, thread};

const PAGE_WORDS: usize = 512;
const POOL_PAGES: usize = 512;
/// Batches start on this many different pages.
const PLACES: usize = 61;
pub const MIN_ROUNDS: u32 = 3;
/// How long a side spins for the other before it naps.
const PATIENCE: Duration = Duration::from_micros(100);
const BEAT_NS: u128 = 1_000_000;

/// The words of the first page, each with cache lines to itself.
const ARRIVALS: [usize; 2] = [0, 16];
const STOPPED: usize = 32;
/// Set if either side lost its CPU during the batch.
const DISTURBED: usize = 48;
const PROBES: [usize; 2] = [64, 96];

/// A probe is the median of this many timings, each of this many round trips.
const PROBE_TIMINGS: usize = 5;
const PROBE_ROUND_TRIPS: u32 = 16;

/// What runs the second side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partner {
    /// A forked process.
    Process,
    /// A thread, for rivals that work only within a process.
    Thread,
}

type Run<'a> = Box<dyn FnMut(&Batch<'_>) -> Result<f64> + 'a>;

/// One side of one thing to measure.
pub struct Trial<'a> {
    name: &'static str,
    unit: Unit,
    bytes: usize,
    run: Run<'a>,
}

impl<'a> Trial<'a> {
    /// `run` sets up on a channel of `bytes`, at most 1 MiB, and returns what [`Batch::time`] gave.
    pub fn new(
        name: &'static str,
        unit: Unit,
        bytes: usize,
        run: impl FnMut(&Batch<'_>) -> Result<f64> + 'a,
    ) -> Self {
        Self { name, unit, bytes, run: Box::new(run) }
    }
}

/// A channel between the two sides. They spin, so its doorbell does nothing.
#[derive(Clone, Copy, Debug)]
pub struct Link<'a> {
    words: &'a [AtomicU64],
    stopped: &'a AtomicU64,
}

impl Link<'_> {
    /// Spins until `poll` gives something.
    #[inline]
    pub fn spin<T>(&self, mut poll: impl FnMut() -> Option<T>) -> Result<T> {
        loop {
            let gone = self.peer_is_gone();
            match poll() {
                Some(value) => return Ok(value),
                None if gone => return Err(cloison_ipc::Error::PeerGone.into()),
                None => spin_loop(),
            }
        }
    }
}

impl Transport for Link<'_> {
    #[inline]
    fn words(&self) -> &[AtomicU64] {
        self.words
    }

    #[inline]
    fn ring_doorbell(&self) {}

    #[inline]
    fn peer_is_gone(&self) -> bool {
        self.stopped.load(Acquire) != 0
    }
}

/// One turn of one trial, as one side sees it.
#[derive(Debug)]
pub struct Batch<'a> {
    /// Zeroed pages.
    pub link: Link<'a>,
    /// This side. The first is timed, so it should be the one that receives last.
    pub end: End,
    control: &'a [AtomicU64],
    epoch: Instant,
}

impl Batch<'_> {
    /// Calls `step` with 0, 1, 2 and so on: a quarter of `steps` times to warm up, and then `steps`
    /// times against the clock. Returns the seconds for each.
    #[inline]
    pub fn time(&self, steps: u32, mut step: impl FnMut(u64) -> Result) -> Result<f64> {
        let (mut start, mut first, mut preemptions, mut napped) = (Instant::now(), 0, 0, false);
        for count in [steps / 4, steps].map(u64::from) {
            preemptions = system::preemptions();
            napped = self.meet()?;
            start = Instant::now();
            for number in first..first + count {
                step(number)?;
            }
            first += count;
        }
        let elapsed = start.elapsed();
        if napped || system::preemptions() != preemptions {
            self.control[DISTURBED].store(1, Relaxed);
        }
        Ok(elapsed.as_secs_f64() / f64::from(steps))
    }

    /// The seconds of a bare round trip, which tell how the two CPUs are placed at the moment.
    fn probe(&self) -> Result<f64> {
        let [ours, theirs] =
            [self.end, self.end.other()].map(|end| &self.control[PROBES[end as usize]]);
        let mut count = ours.load(Relaxed);
        let mut timings = [Duration::ZERO; PROBE_TIMINGS];
        for timing in &mut timings {
            let start = Instant::now();
            for _ in 0..PROBE_ROUND_TRIPS {
                // The first side answers, so that it ends only when the second has.
                let turn = count + u64::from(self.end == End::First);
                self.link.spin(|| (theirs.load(Acquire) >= turn).then_some(()))?;
                count += 1;
                ours.store(count, Release);
            }
            *timing = start.elapsed();
        }
        timings.sort_unstable();
        Ok(timings[PROBE_TIMINGS / 2].as_secs_f64() / f64::from(PROBE_ROUND_TRIPS))
    }

    /// Waits for the other side, and returns whether that took a nap.
    fn meet(&self) -> Result<bool> {
        let count = self.control[ARRIVALS[self.end as usize]].fetch_add(1, Release);
        let theirs = &self.control[ARRIVALS[self.end.other() as usize]];
        let (mut since, mut napped) = (Instant::now(), false);
        self.link.spin(|| {
            if since.elapsed() > PATIENCE {
                nap(self.epoch);
                (since, napped) = (Instant::now(), true);
            }
            (theirs.load(Acquire) > count).then_some(napped)
        })
    }
}

/// Sleeps until the next beat. On a busy machine, two sides that only spin can fall into running
/// by turns, and this has them wake together.
fn nap(epoch: Instant) {
    thread::sleep(Duration::from_nanos_u128(BEAT_NS - epoch.elapsed().as_nanos() % BEAT_NS));
}

/// Runs the trials that `trials` makes for each side, in turns, for about `duration`. Returns their
/// figures in the commonest placement of the two CPUs.
pub fn measure<'a>(
    partner: Partner,
    duration: Duration,
    trials: impl Fn(End) -> Result<Vec<Trial<'a>>> + Sync,
) -> Result<Vec<Figure>> {
    Ok(measure_placements(partner, duration, trials)?.swap_remove(0))
}

/// Like [`measure`], but returns the figures of every placement, the commonest first.
pub fn measure_placements<'a>(
    partner: Partner,
    duration: Duration,
    trials: impl Fn(End) -> Result<Vec<Trial<'a>>> + Sync,
) -> Result<Vec<Vec<Figure>>> {
    let cpus = system::two_cpus()?;
    let pages = Pages::new((1 + POOL_PAGES) * PAGE_WORDS * size_of::<u64>())?;
    let (control, pool) = pages.words().split_at(PAGE_WORDS);
    let epoch = Instant::now();
    let side = |end: End| {
        system::pin(cpus[end as usize])?;
        play(end, control, pool, epoch, duration, trials(end)?)
    };
    thread::scope(|scope| {
        let second = scope.spawn(|| {
            let _stop = Stop(&control[STOPPED]);
            match partner {
                Partner::Process => Ok(system::in_child(|| drop(side(End::Second)))?),
                Partner::Thread => side(End::Second).map(drop),
            }
        });
        let first = scope.spawn(|| {
            let _stop = Stop(&control[STOPPED]);
            side(End::First)
        });
        let figures = first.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
        match second.join().unwrap_or_else(|cause| panic::resume_unwind(cause)) {
            // This is how the second side learns that time is up.
            Ok(()) | Err(crate::Error::Channel(cloison_ipc::Error::PeerGone)) => figures,
            Err(error) => Err(error),
        }
    })
}

struct Stop<'a>(&'a AtomicU64);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(1, Release);
    }
}

fn play(
    end: End,
    control: &[AtomicU64],
    pool: &[AtomicU64],
    epoch: Instant,
    duration: Duration,
    mut trials: Vec<Trial<'_>>,
) -> Result<Vec<Vec<Figure>>> {
    let mut samples = Vec::new();
    let start = Instant::now();
    let mut round = 0;
    while end == End::Second || round < MIN_ROUNDS as usize || start.elapsed() < duration {
        for (index, trial) in trials.iter_mut().enumerate() {
            let words = &pool[round % PLACES * PAGE_WORDS..][..trial.bytes / size_of::<u64>()];
            let batch =
                Batch { link: Link { words, stopped: &control[STOPPED] }, end, control, epoch };
            if end == End::First {
                words.iter().for_each(|word| word.store(0, Relaxed));
            }
            batch.meet()?;
            nap(epoch);
            batch.meet()?;
            let before = batch.probe()?;
            let seconds_for_each_step = (trial.run)(&batch)?;
            batch.meet()?;
            let probes = [before, batch.probe()?];
            let disturbed = end == End::First && control[DISTURBED].swap(0, Relaxed) != 0;
            samples.push(Sample { trial: index, seconds_for_each_step, probes, disturbed });
        }
        round += 1;
    }
    let names: Vec<_> = trials.iter().map(|trial| (trial.name, trial.unit)).collect();
    Ok(figure::by_placement(&names, &samples))
}
