//! What each partition has used. An account is brought up to date only when its holdings change or
//! someone asks, so time costs nothing. It outlives a crash of the supervisor.

use crate::resize::Keep;
use crate::roster::Roster;
use crate::{Hypervisor, Ring};
use cloison_protocol::{PartitionUsage, Usage};
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

/// The words of an account.
#[derive(Clone, Copy)]
enum Entry {
    /// The time up to which the totals run, and what has been held since.
    SinceNs,
    Cpus,
    Memory,
    CpuNs,
    /// Memory over time: whole MiB times seconds, and the rest in MiB times nanoseconds.
    MibS,
    MibNs,
    PeakMemory,
    /// The exits of the CPUs that it no longer has.
    Exits,
    /// What its guests reported before their last starts.
    BusyNs,
}

const NANOS_PER_SECOND: u128 = 1_000_000_000;

pub(crate) fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[derive(Clone, Copy)]
pub(crate) struct Account(pub(crate) Keep);

impl Account {
    pub(crate) const SIZE: usize = (Entry::BusyNs as usize + 1) * 8;

    pub(crate) fn clear(self) {
        (0..Self::SIZE / 8).for_each(|index| self.0.set(index, 0));
    }

    fn get(self, entry: Entry) -> u64 {
        self.0.get(entry as usize)
    }

    fn set(self, entry: Entry, value: u64) {
        self.0.set(entry as usize, value);
    }

    fn add(self, entry: Entry, amount: u64) {
        self.set(entry, self.get(entry).saturating_add(amount));
    }

    /// Charges for the time until `now`, from which on the partition has these.
    pub(crate) fn hold(self, cpus: usize, memory: u64, now: Duration) {
        let elapsed = nanos(now).saturating_sub(self.get(Entry::SinceNs));
        self.add(Entry::CpuNs, elapsed.saturating_mul(self.get(Entry::Cpus)));
        let mib_ns = u128::from(self.get(Entry::Memory) >> 20) * u128::from(elapsed)
            + u128::from(self.get(Entry::MibNs));
        self.add(Entry::MibS, (mib_ns / NANOS_PER_SECOND).try_into().unwrap_or(u64::MAX));
        self.set(Entry::MibNs, (mib_ns % NANOS_PER_SECOND).try_into().unwrap_or(0));
        self.add(Entry::SinceNs, elapsed);
        self.set(Entry::Cpus, cpus as u64);
        self.set(Entry::Memory, memory);
        self.set(Entry::PeakMemory, memory.max(self.get(Entry::PeakMemory)));
    }

    pub(crate) fn add_exits(self, exits: u64) {
        self.add(Entry::Exits, exits);
    }

    pub(crate) fn add_busy(self, nanoseconds: u64) {
        self.add(Entry::BusyNs, nanoseconds);
    }
}

impl<R: Ring> Roster<'_, R> {
    pub(crate) fn usage(&self, hypervisor: &mut impl Hypervisor) -> Usage {
        let now = hypervisor.now();
        let partitions = self.born().map(|partition| {
            let holdings = &partition.holdings;
            holdings.charge(now);
            let (account, replies) = (holdings.account, holdings.board.replies);
            let cpus = holdings.cpus().iter().filter_map(|&cpu| hypervisor.cpu(cpu).ok());
            let exits: u64 = cpus.flat_map(|status| status.exits).sum();
            // The guest's own figures are held to what is possible.
            let busy = holdings.busy_time(hypervisor).saturating_add(account.get(Entry::BusyNs));
            let used = replies.memory_used.load(Relaxed).min(holdings.memory_size());
            let limits = holdings.memory.limits();
            PartitionUsage {
                name: partition.name.as_str().into(),
                cpu_ns: account.get(Entry::CpuNs),
                busy_ns: (busy != 0).then(|| busy.min(account.get(Entry::CpuNs))),
                memory_mib_s: account.get(Entry::MibS),
                peak_memory: account.get(Entry::PeakMemory),
                memory_used: (used != 0 && partition.is_running()).then_some(used),
                min_memory: *limits.start(),
                max_memory: *limits.end(),
                exits: exits + account.get(Entry::Exits),
            }
        });
        let (partitions, reserve) = (partitions.collect(), &self.estate.reserve);
        Usage {
            now_ns: nanos(now),
            tsc_hz: hypervisor.tsc_hz(),
            free_cpus: reserve.cpu_count().try_into().unwrap_or(u32::MAX),
            free_memory: reserve.available(),
            memory_to_zero: reserve.to_zero(),
            supervisor_heap: hypervisor.heap_used(),
            supervisor_restarts: hypervisor.switchboard().restarts.load(Relaxed),
            partitions,
        }
    }
}
