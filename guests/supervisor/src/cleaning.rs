//! Cleans the CPUs, the devices and the memory that a plan uses, and no others, in short steps.

use crate::devices::Resets;
use crate::platform::refusal;
use crate::reserve::Dirty;
use crate::{Hypervisor, Next};
use alloc::format;
use alloc::string::{String, ToString};
use cloison_abi::hypercall::Error;
use cloison_plan::{Extent, Plan};
use core::time::Duration;

/// A CPU cleans itself in less time than a timer takes, so it is asked this often without one.
const EAGER_POLLS: u32 = 256;
const POLL: Duration = Duration::from_millis(1);
/// Generous, as an emulated CPU may wait long for the host's scheduler.
const PATIENCE: Duration = Duration::from_secs(30);

/// What is still dirty.
pub(crate) struct Cleaning {
    dirty: Dirty,
    devices: Resets,
    polls: u32,
    deadline: Duration,
}

impl Cleaning {
    pub(crate) fn new(plan: &Plan, dirty: Dirty, now: Duration) -> Self {
        let devices = plan.partitions.iter().flat_map(|partition| partition.devices.clone());
        Self {
            dirty,
            devices: Resets::new(devices.collect(), now),
            polls: 0,
            deadline: now + PATIENCE,
        }
    }

    /// Whether the next step zeroes memory.
    pub(crate) fn is_zeroing(&self) -> bool {
        !self.dirty.memory.is_empty()
    }

    /// Does a little. [`Next::Idle`] means that all is clean.
    pub(crate) fn step(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        now: Duration,
    ) -> Result<Next, String> {
        // CPUs and devices clean themselves, while this CPU zeroes memory.
        let devices = self.devices.step(hypervisor, now)?;
        for cpu in core::mem::take(&mut self.dirty.cpus) {
            match hypervisor.clean_cpu(cpu) {
                Ok(()) => {}
                Err(Error::Busy) if now < self.deadline => self.dirty.cpus.push(cpu),
                Err(Error::Busy) => {
                    let cpu = cpu.0;
                    return Err(format!(
                        "CPU {cpu} has not answered in {PATIENCE:?}. Use other CPUs."
                    ));
                }
                Err(error) => return Err(refusal("clean CPU", &cpu.0.to_string())(error)),
            }
        }
        let Some(Extent { start, size }) = self.dirty.memory.pop() else {
            self.polls = self.polls.saturating_add(1);
            let cpus = if self.polls <= EAGER_POLLS { Next::Now } else { Next::At(now + POLL) };
            return Ok(if self.dirty.cpus.is_empty() { devices } else { devices.min(cpus) });
        };
        let clean = hypervisor
            .clean_some_memory(start, size)
            .map_err(|error| refusal("clean the memory at", &format!("{:#x}", start.0))(error))?;
        if size > clean {
            self.dirty.memory.push(Extent { start: start + clean, size: size - clean });
        }
        Ok(Next::Now)
    }
}
