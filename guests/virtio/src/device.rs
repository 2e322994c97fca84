//! What a kind of device tells its transport.

/// The most queues that a device can have.
pub const MAX_QUEUES: usize = 4;

/// The features that every device offers (virtio 1.2, chapter 6).
pub mod feature {
    /// A descriptor may point to a table of descriptors.
    pub const INDIRECT_DESC: u64 = 1 << 28;
    /// Each side says at which index it next wants to be told.
    pub const EVENT_IDX: u64 = 1 << 29;
    /// The driver is not a legacy one. It must accept this.
    pub const VERSION_1: u64 = 1 << 32;
    /// All three.
    pub const COMMON: u64 = INDIRECT_DESC | EVENT_IDX | VERSION_1;
}

/// The bits of the device status (virtio 1.2, 2.1).
pub mod status {
    /// The guest has seen the device.
    pub const ACKNOWLEDGE: u8 = 1;
    /// It has a driver for it.
    pub const DRIVER: u8 = 2;
    /// The driver is ready.
    pub const DRIVER_OK: u8 = 4;
    /// The features are agreed.
    pub const FEATURES_OK: u8 = 8;
    /// The device has stopped.
    pub const NEEDS_RESET: u8 = 64;
    /// The driver has given up.
    pub const FAILED: u8 = 128;
}

/// What never changes about a device.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// The virtio device id.
    pub id: u16,
    /// The PCI class and subclass.
    pub class: u16,
    /// What it offers beside [`feature::COMMON`].
    pub features: u64,
    /// Those of its features that a driver must accept.
    pub required: u64,
    /// The largest size of each queue: a power of two. There are at most [`MAX_QUEUES`].
    pub queues: &'static [u16],
}

/// The part of a device that the guest reaches through registers.
pub trait Device {
    /// What it is. This is asked once.
    fn model(&self) -> Model;

    /// Its configuration, as the guest reads it: at most a page, and always of one length. After
    /// changing it, call [`Transport::config_changed`](crate::Transport::config_changed).
    fn config(&self) -> &[u8];

    /// The guest writes to the configuration. The bytes lie within it.
    fn write_config(&mut self, _offset: usize, _bytes: &[u8]) {}

    /// The guest has taken back all its buffers. No chain from before may be read or written again.
    fn reset(&mut self) {}
}
