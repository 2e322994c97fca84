//! The common configuration structure (virtio 1.2, 4.1.4.3).

use super::{Transport, extract, msix::NO_VECTOR};
use crate::{Device, feature, span::index, status};
use core::mem::offset_of;
use zerocopy::{FromZeros, Immutable, IntoBytes};

/// The structure as the driver sees it.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Common {
    device_feature_select: u32,
    device_feature: u32,
    driver_feature_select: u32,
    driver_feature: u32,
    config_vector: u16,
    queue_count: u16,
    status: u8,
    generation: u8,
    queue_select: u16,
    queue_size: u16,
    queue_vector: u16,
    queue_enable: u16,
    queue_notify_offset: u16,
    queue_addresses: [u32; 6],
    /// The notification data and the queue reset, whose features are not offered.
    unused: [u16; 2],
}

const DEVICE_FEATURE_SELECT: usize = offset_of!(Common, device_feature_select);
const DRIVER_FEATURE_SELECT: usize = offset_of!(Common, driver_feature_select);
const DRIVER_FEATURE: usize = offset_of!(Common, driver_feature);
const CONFIG_VECTOR: usize = offset_of!(Common, config_vector);
const STATUS: usize = offset_of!(Common, status);
const QUEUE_SELECT: usize = offset_of!(Common, queue_select);
const QUEUE_SIZE: usize = offset_of!(Common, queue_size);
const QUEUE_VECTOR: usize = offset_of!(Common, queue_vector);
const QUEUE_ENABLE: usize = offset_of!(Common, queue_enable);
const QUEUE_ADDRESSES: usize = offset_of!(Common, queue_addresses);

impl Transport {
    fn offered(&self) -> u64 {
        self.model.features | feature::COMMON
    }

    fn selected(&self) -> Option<usize> {
        Some(self.registers.virtio.queue_select.into()).filter(|&at| at < self.model.queues.len())
    }

    pub(super) fn read_common(&self, offset: u64, size: usize) -> u64 {
        let virtio = &self.registers.virtio;
        let half = |halves: [u32; 2], select: u32| *halves.get(select as usize).unwrap_or(&0);
        let offered = zerocopy::transmute!(self.offered());
        let mut common = Common {
            device_feature_select: virtio.device_feature_select,
            device_feature: half(offered, virtio.device_feature_select),
            driver_feature_select: virtio.driver_feature_select,
            driver_feature: half(virtio.features, virtio.driver_feature_select),
            config_vector: virtio.config_vector,
            queue_count: u16::try_from(self.model.queues.len()).unwrap_or(0),
            status: virtio.status,
            generation: self.registers.generation,
            queue_select: virtio.queue_select,
            queue_vector: NO_VECTOR,
            ..Common::new_zeroed()
        };
        if let Some(queue) = self.selected().map(|at| &virtio.queues[at]) {
            common.queue_size = queue.size;
            common.queue_vector = queue.vector;
            common.queue_enable = queue.enable;
            common.queue_addresses = queue.addresses;
        }
        extract(common.as_bytes(), offset, size)
    }

    /// A field takes writes of its own width. An address takes two halves, or both at once as
    /// rust-hypervisor-firmware writes it.
    pub(super) fn write_common(&mut self, device: &mut dyn Device, offset: u64, bytes: &[u8]) {
        match (index(offset), bytes) {
            (STATUS, &[0]) => {
                self.reset();
                device.reset();
            }
            (STATUS, &[value]) => self.write_status(value),
            (at, &[a, b]) => self.write_16(at, u16::from_le_bytes([a, b])),
            (at, &[a, b, c, d]) => self.write_32(at, u32::from_le_bytes([a, b, c, d])),
            (at @ QUEUE_ADDRESSES.., &[a, b, c, d, e, f, g, h]) => {
                self.write_32(at, u32::from_le_bytes([a, b, c, d]));
                self.write_32(at + 4, u32::from_le_bytes([e, f, g, h]));
            }
            _ => {}
        }
    }

    /// Only a reset clears a bit, so features and queues cannot change under a running device.
    fn write_status(&mut self, value: u8) {
        let required = self.model.required | feature::VERSION_1;
        let features = self.features();
        let mut allowed = status::ACKNOWLEDGE | status::DRIVER | status::FAILED;
        if features & !self.offered() == 0 && features & required == required {
            allowed |= status::FEATURES_OK | status::DRIVER_OK;
        }
        self.registers.virtio.status |= value & allowed;
        self.start_queues();
    }

    fn write_16(&mut self, offset: usize, value: u16) {
        let (vector, selected) = (self.accept_vector(value), self.selected());
        let virtio = &mut self.registers.virtio;
        match (offset, selected.map(|at| &mut virtio.queues[at])) {
            (CONFIG_VECTOR, _) => virtio.config_vector = vector,
            (QUEUE_SELECT, _) => virtio.queue_select = value,
            (QUEUE_VECTOR, Some(queue)) => queue.vector = vector,
            (QUEUE_SIZE, Some(queue)) if queue.enable == 0 => queue.size = value,
            (QUEUE_ENABLE, Some(queue)) if value == 1 => {
                queue.enable = 1;
                self.start_queues();
            }
            _ => {}
        }
    }

    fn write_32(&mut self, offset: usize, value: u32) {
        let selected = self.selected();
        let virtio = &mut self.registers.virtio;
        let place = match (offset, selected.map(|at| &mut virtio.queues[at])) {
            (DEVICE_FEATURE_SELECT, _) => Some(&mut virtio.device_feature_select),
            (DRIVER_FEATURE_SELECT, _) => Some(&mut virtio.driver_feature_select),
            (DRIVER_FEATURE, _) if virtio.status & status::FEATURES_OK == 0 => {
                virtio.features.get_mut(virtio.driver_feature_select as usize)
            }
            (QUEUE_ADDRESSES.., Some(queue)) if queue.enable == 0 && offset.is_multiple_of(4) => {
                queue.addresses.get_mut((offset - QUEUE_ADDRESSES) / 4)
            }
            _ => None,
        };
        if let Some(place) = place {
            *place = value;
        }
    }
}
