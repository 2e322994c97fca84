//! Stops the partitions that have asked for a watchdog, and do not feed it.
//!
//! Feeding is a store to the board, which causes no exit. So the board is polled, a few times in each
//! period, and always once more before a partition is stopped.

use crate::partition::Order;
use crate::roster::Roster;
use crate::{Hypervisor, Next, Ring};
use alloc::{collections::BTreeMap, vec::Vec};
use cloison_abi::PartitionId;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

/// The least time that a guest has from its start until it first feeds.
const GRACE: Duration = Duration::from_secs(60);
const LOOKS_PER_PERIOD: u32 = 4;
const SHORTEST_POLL: Duration = Duration::from_millis(1);

struct Watchdog {
    period: Duration,
    deadline: Duration,
}

#[derive(Default)]
pub(crate) struct Watchdogs {
    armed: BTreeMap<PartitionId, Watchdog>,
    due: Option<Duration>,
}

impl Watchdogs {
    /// Begins to watch a running partition, if it has asked for that.
    pub(crate) fn arm(
        &mut self,
        id: PartitionId,
        description: &cloison_plan::Partition,
        now: Duration,
    ) {
        if let Some(period) = description.watchdog_ms.filter(|&period| period != 0) {
            let period = Duration::from_millis(period.into());
            self.armed.insert(id, Watchdog { period, deadline: now + GRACE.max(period) });
            self.due = Some(now);
        }
    }

    pub(crate) fn disarm(&mut self, id: PartitionId) {
        self.armed.remove(&id);
    }
}

impl<R: Ring> Roster<'_, R> {
    /// Looks at the heartbeats, if that is due.
    pub(crate) fn watch_heartbeats(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        now: Duration,
    ) -> Next {
        if self.watchdogs.due.is_none_or(|due| now < due) {
            return Next::at(self.watchdogs.due);
        }
        // The step may have been long so far, and a beat counts from when it is seen.
        let (now, mut starved) = (hypervisor.now(), Vec::new());
        self.watchdogs.armed.retain(|&id, watchdog| {
            let is_fed = hypervisor.board(id).replies.heartbeat.swap(0, Relaxed) != 0;
            if is_fed {
                watchdog.deadline = hypervisor.now() + watchdog.period;
            }
            starved.extend((watchdog.deadline <= now).then_some(id));
            watchdog.deadline > now
        });
        for id in starved {
            if self.partitions[id].order.is_none() {
                self.order_stop(hypervisor, id, Order::Watchdog);
            }
        }
        let looks = self.watchdogs.armed.values().map(|Watchdog { period, deadline }| {
            (now + SHORTEST_POLL.max(*period / LOOKS_PER_PERIOD)).min(*deadline)
        });
        self.watchdogs.due = looks.min();
        Next::at(self.watchdogs.due)
    }
}
