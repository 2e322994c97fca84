//! virtio-blk, polled, with a queue of 16 and no feature but VERSION_1 and RO.
//!
//! Registers are reached by volatile accesses, in whichever instructions the compiler picks.

use crate::{Result, pci};
use core::sync::atomic::{Ordering::SeqCst, fence};
use core::{hint, ptr};

pub const SECTOR: usize = 512;
const QUEUE_SIZE: u16 = 16;
const ENTRIES: usize = QUEUE_SIZE as usize;

/// Offsets in the common configuration.
const DEVICE_FEATURE_SELECT: usize = 0x00;
const DEVICE_FEATURE: usize = 0x04;
const DRIVER_FEATURE_SELECT: usize = 0x08;
const DRIVER_FEATURE: usize = 0x0c;
const STATUS: usize = 0x14;
const QUEUE_SELECT: usize = 0x16;
const QUEUE_LENGTH: usize = 0x18;
const QUEUE_ENABLE: usize = 0x1c;
const QUEUE_NOTIFY_OFFSET: usize = 0x1e;
const QUEUE_ADDRESSES: usize = 0x20;

const ACKNOWLEDGE: u8 = 1;
const DRIVER: u8 = 2;
const DRIVER_OK: u8 = 4;
const FEATURES_OK: u8 = 8;
/// RO in the low half, and VERSION_1 in the high one.
const FEATURES: [u32; 2] = [1 << 5, 1];
const NEXT: u64 = 1;
const WRITE: u64 = 2;

/// The rings have just the alignment that they must, and no event index.
#[repr(C, align(16))]
struct Rings {
    descriptors: [[u64; 2]; ENTRIES],
    available: [u16; 2 + ENTRIES],
    used: [u16; 2 + 4 * ENTRIES],
}

const EMPTY: Rings = Rings { descriptors: [[0; 2]; _], available: [0; _], used: [0; _] };
/// One disk at a time uses them.
static mut RINGS: Rings = EMPTY;

pub struct Disk {
    common: usize,
    notify: usize,
    notify_stride: usize,
    config: usize,
    requests: u16,
}

fn get<T>(register: usize) -> T {
    // SAFETY: each caller names a register of the disk, at its own width.
    unsafe { ptr::with_exposed_provenance::<T>(register).read_volatile() }
}

fn set<T>(register: usize, value: T) {
    // SAFETY: likewise, and the disk reaches only the rings and what they name.
    unsafe { ptr::with_exposed_provenance_mut::<T>(register).write_volatile(value) }
}

fn address<T: ?Sized>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

/// rust-hypervisor-firmware leaves this out, so with it the first disk must be the one that boots: the
/// supervisor looks at a running disk's rings whether or not it was that disk which was notified.
impl Drop for Disk {
    fn drop(&mut self) {
        set(self.common + STATUS, 0u8);
    }
}

impl Disk {
    pub fn new(function: pci::Function) -> Result<Self> {
        function.open()?;
        let [common, notify, config] = [1, 2, 4].map(|kind| function.structure(kind));
        let (capability, notify) = notify?;
        let notify_stride = function.read(capability + 16) as usize;
        Ok(Self { common: common?.1, notify, notify_stride, config: config?.1, requests: 0 })
    }

    /// Resets the device, without waiting for that, and brings it up.
    pub fn start(&mut self) -> Result<()> {
        let common = self.common;
        let add_status = |bits| set(common + STATUS, get::<u8>(common + STATUS) | bits);
        set(common + STATUS, 0u8);
        add_status(ACKNOWLEDGE);
        add_status(DRIVER);
        for (half, wanted) in (0u32..).zip(FEATURES) {
            set(common + DEVICE_FEATURE_SELECT, half);
            set(common + DRIVER_FEATURE_SELECT, half);
            set(common + DRIVER_FEATURE, get::<u32>(common + DEVICE_FEATURE) & wanted);
        }
        add_status(FEATURES_OK);
        set(common + QUEUE_SELECT, 0u16);
        if get::<u8>(common + STATUS) & FEATURES_OK == 0 {
            return Err("it refuses the features");
        } else if get::<u16>(common + QUEUE_LENGTH) < QUEUE_SIZE {
            return Err("its queue is too small");
        }
        set(common + QUEUE_LENGTH, QUEUE_SIZE);
        self.requests = 0;
        // SAFETY: there is one CPU, and no disk has a request.
        let parts = unsafe {
            RINGS = EMPTY;
            let [available, used] =
                [address(&raw const RINGS.available), address(&raw const RINGS.used)];
            [address(&raw const RINGS.descriptors), available, used]
        };
        for (index, part) in parts.into_iter().enumerate() {
            set(common + QUEUE_ADDRESSES + 8 * index, part);
        }
        set(common + QUEUE_ENABLE, 1u16);
        add_status(DRIVER_OK);
        Ok(())
    }

    pub fn sectors(&self) -> u64 {
        u64::from(get::<u32>(self.config)) | u64::from(get::<u32>(self.config + 4)) << 32
    }

    pub fn sector(&mut self, number: u64) -> Result<[u8; SECTOR]> {
        let mut bytes = [0; SECTOR];
        self.read(number, &mut bytes).map(|()| bytes)
    }

    /// Reads whole sectors. Each request takes the next three descriptors, around the table.
    pub fn read(&mut self, first: u64, bytes: &mut [u8]) -> Result<()> {
        let (header, mut status) = ([0, first], u8::MAX);
        let buffers = [
            (address(&raw const header), size_of_val(&header), NEXT),
            (address(&raw mut *bytes), bytes.len(), NEXT | WRITE),
            (address(&raw mut status), 1, WRITE),
        ];
        let head = self.requests.wrapping_mul(3) % QUEUE_SIZE;
        let entry = 2 + usize::from(self.requests % QUEUE_SIZE);
        self.requests = self.requests.wrapping_add(1);
        // SAFETY: the device only reads these parts, and only once the index has moved. The buffers
        // outlive the wait.
        unsafe {
            for (index, (start, size, flags)) in (usize::from(head)..).zip(buffers) {
                let next = ((index + 1) % ENTRIES) as u64;
                RINGS.descriptors[index % ENTRIES] =
                    [start, size as u64 | flags << 32 | next << 48];
            }
            RINGS.available[entry] = head;
            fence(SeqCst);
            (&raw mut RINGS.available[1]).write_volatile(self.requests);
            let offset = usize::from(get::<u16>(self.common + QUEUE_NOTIFY_OFFSET));
            set(self.notify + offset * self.notify_stride, 0u32);
            while (&raw const RINGS.used[1]).read_volatile() != self.requests {
                hint::spin_loop();
            }
            fence(SeqCst);
            if (&raw const status).read_volatile() == 0 { Ok(()) } else { Err("a read has failed") }
        }
    }
}
