//! The life of a function: starting, stopping and reviving its queues.

use super::config::BUS_MASTER;
use super::registers::{Registers, SIGNATURE, Saved, Virtio, join};
use crate::{Fault, GuestMemory, MAX_QUEUES, Model, Msi, Queue, status};
use zerocopy::{IntoBytes, transmute};

/// The bits of the interrupt status register.
const ISR_QUEUE: u8 = 1;
const ISR_CONFIG: u8 = 2;

/// How a saved function comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revival {
    /// Its queues run on, and every chain that the guest has not got back comes again. This is for
    /// devices that complete their chains in order, and can do one twice.
    Resume,
    /// If it was running, it has stopped and asks its driver for a reset.
    NeedsReset,
}

/// The part of a [`Function`](crate::Function) that every kind of device has.
pub struct Transport {
    pub(super) slot: u8,
    pub(super) model: Model,
    pub(super) registers: Registers,
    /// The registers at the last `take_changed`.
    reported: Option<Registers>,
    /// A bit for each vector whose message has yet to be sent.
    pub(super) pending: u8,
    pub(super) isr: u8,
    queues: [Option<Queue>; MAX_QUEUES],
    /// How many queues have ever been started.
    epoch: u64,
    fault: Option<Fault>,
}

impl Transport {
    pub(super) fn new(slot: u8, model: Model) -> Self {
        assert!(model.queues.len() <= MAX_QUEUES, "a device has too many queues");
        Self {
            slot,
            model,
            registers: Registers::new(&model),
            reported: None,
            pending: 0,
            isr: 0,
            queues: [const { None }; _],
            epoch: 0,
            fault: None,
        }
    }

    /// Its PCI slot.
    pub fn slot(&self) -> u8 {
        self.slot
    }

    /// The device [`status`].
    pub fn status(&self) -> u8 {
        self.registers.virtio.status
    }

    /// The features that the driver has accepted. They are fixed while the device runs.
    pub fn features(&self) -> u64 {
        let [low, high] = self.registers.virtio.features;
        join(low, high)
    }

    /// Whether the driver is ready and lets the device reach its RAM, and neither has failed.
    pub fn is_running(&self) -> bool {
        self.is_driven() && self.registers.command & BUS_MASTER != 0
    }

    fn is_driven(&self) -> bool {
        let ready = status::FEATURES_OK | status::DRIVER_OK;
        self.status() & (ready | status::NEEDS_RESET | status::FAILED) == ready
    }

    /// A queue, if it is enabled and the device is running.
    pub fn queue(&mut self, index: usize) -> Option<&mut Queue> {
        let is_running = self.is_running();
        self.queues.get_mut(index)?.as_mut().filter(|_| is_running)
    }

    /// Two different queues, such as one with requests and one for their answers.
    pub fn queue_pair(&mut self, indices: [usize; 2]) -> Option<[&mut Queue; 2]> {
        let is_running = self.is_running();
        let [first, second] = self.queues.get_disjoint_mut(indices).ok().filter(|_| is_running)?;
        Some([first.as_mut()?, second.as_mut()?])
    }

    /// Shows the guest the chains that have been completed, stops the device if a queue has failed,
    /// and gives `send` the interrupts that are due. Fewer flushes make fewer interrupts.
    pub fn flush(&mut self, memory: &GuestMemory, send: impl FnMut(Msi)) {
        for index in 0..self.model.queues.len() {
            let Some(queue) = self.queue(index) else { continue };
            let (wants_interrupt, fault) = (queue.publish(memory), queue.fault());
            if wants_interrupt {
                self.interrupt_queue(index);
            }
            if let Some(fault) = fault {
                self.fail(fault);
            }
        }
        self.deliver(send);
    }

    /// Asks the guest to notify when it adds to a queue that has been found wanting. True if it
    /// already has, or a queue has failed: then poll and flush again instead of sleeping.
    #[must_use]
    pub fn listen(&mut self, memory: &GuestMemory) -> bool {
        self.is_running()
            && self.queues.iter_mut().flatten().fold(false, |any, queue| queue.listen(memory) | any)
    }

    /// Stops the device, and asks its driver for a reset.
    pub fn fail(&mut self, fault: Fault) {
        if self.status() & status::NEEDS_RESET == 0 {
            self.registers.virtio.status |= status::NEEDS_RESET;
            self.queues = [const { None }; _];
            self.fault = Some(fault);
            self.interrupt_config();
        }
    }

    /// Why the device last stopped, once, for the log.
    pub fn take_fault(&mut self) -> Option<Fault> {
        self.fault.take()
    }

    /// Notes that the device's configuration has changed, so that a driver that is halfway through
    /// reading it starts again.
    pub fn config_changed(&mut self) {
        self.registers.generation = self.registers.generation.wrapping_add(1);
    }

    /// Asks the driver to read the configuration.
    pub fn interrupt_config(&mut self) {
        if self.status() & status::FEATURES_OK != 0 {
            self.isr |= ISR_CONFIG;
            self.raise(self.registers.virtio.config_vector);
        }
    }

    fn interrupt_queue(&mut self, index: usize) {
        self.isr |= ISR_QUEUE;
        self.raise(self.registers.virtio.queues[index].vector);
    }

    /// Whether [`save`](Self::save) gives something else than when this was last asked. Traffic on
    /// the queues does not change it.
    pub fn take_changed(&mut self) -> bool {
        let changed =
            self.reported.as_ref().is_none_or(|old| old.as_bytes() != self.registers.as_bytes());
        if changed {
            self.reported = Some(self.registers);
        }
        changed
    }

    /// All that [`Function::restore`](crate::Function::restore) needs beside the guest's RAM.
    pub fn save(&self) -> Saved {
        transmute!(self.registers)
    }

    pub(super) fn restore(&mut self, saved: &Saved, memory: &GuestMemory, how: Revival) {
        let registers: Registers = transmute!(*saved);
        if registers.signature != SIGNATURE {
            return;
        }
        self.registers = registers;
        if how == Revival::NeedsReset && self.is_driven() {
            self.fail(Fault::Revived);
        }
        self.start_queues();
        self.queues.iter_mut().flatten().for_each(|queue| queue.recover(memory));
        if self.status() & status::DRIVER_OK != 0 {
            (0..self.model.queues.len()).for_each(|index| self.interrupt_queue(index));
        }
        self.config_changed();
        self.interrupt_config();
    }

    /// Starts the queues that have been enabled, once the driver is ready.
    pub(super) fn start_queues(&mut self) {
        for (index, &largest) in self.model.queues.iter().enumerate() {
            let registers = &self.registers.virtio.queues[index];
            if !self.is_driven() || registers.enable == 0 || self.queues[index].is_some() {
                continue;
            }
            let layout = registers.layout();
            if !layout.is_valid() || layout.size > largest {
                return self.fail(Fault::BadQueue);
            }
            self.epoch += 1;
            self.queues[index] = Some(Queue::new(layout, self.features(), self.epoch));
        }
    }

    pub(super) fn reset(&mut self) {
        self.registers.virtio = Virtio::new(&self.model);
        self.queues = [const { None }; _];
        (self.pending, self.isr) = (0, 0);
    }

    pub(super) fn power_cycle(&mut self) {
        self.reset();
        self.registers = Registers::new(&self.model);
    }
}
