//! The supervisor's side of a partition's board.

use super::Holdings;
use cloison_board::{Presence, VERSION};
use core::sync::atomic::Ordering::Relaxed;

impl Holdings {
    /// Describes a stopped partition to its next guest, and wipes what the last one said.
    pub(super) fn post_all(&self) {
        let (notices, replies) = (self.board.notices, self.board.replies);
        self.account.add_busy(replies.busy_ns.load(Relaxed));
        let counts =
            [&replies.seen, &replies.confirms, &replies.heartbeat, &replies.memory_answered];
        counts
            .into_iter()
            .chain([&notices.sequence, &notices.subject])
            .for_each(|it| it.store(0, Relaxed));
        for amount in [&replies.memory_held, &replies.busy_ns, &replies.memory_used] {
            amount.store(0, Relaxed);
        }
        for bytes in [&notices.slots[..], &notices.cpus, &replies.slots, &replies.cpus] {
            bytes.iter().for_each(|byte| byte.store(0, Relaxed));
        }

        let granted = if self.has_virtio_mem { 0 } else { self.memory.plugged() };
        notices.version.store(VERSION, Relaxed);
        notices.watchdog_ms.store(self.watchdog_ms, Relaxed);
        notices.growth_start.store(self.memory.growth.start.0, Relaxed);
        notices.growth_limit.store(self.memory.limit(), Relaxed);
        notices.memory_granted.store(granted, Relaxed);
        notices.memory_wanted.store(granted, Relaxed);
        for (notice, apic_id) in notices.apic_ids.iter().zip(self.apic_ids.iter()) {
            notice.store(apic_id.0, Relaxed);
        }
        let cpus = self.cpus.iter().map(|cpu| &notices.cpus[usize::from(cpu.0)]);
        let slots = self.devices().iter().filter_map(|device| device.slot());
        for notice in cpus.chain(slots.map(|slot| &notices.slots[usize::from(slot)])) {
            notice.store(Presence::Present as u8, Relaxed);
        }
    }
}
