//! One served function, driven by polling.

use crate::requests::{self, Kind, Request};
use alloc::{collections::BTreeMap, string::String, vec, vec::Vec};
use cloison_guest::abi::GuestPhys;
use cloison_guest::{mmio, pci};
use cloison_virtio::driver::{Bus, Driver, Ring};
use cloison_virtio::{GuestMemory, Span, status};

const QUEUE_SIZE: u16 = 64;
const RECEIVE: usize = 0;
const ARENA_SIZE: usize = 512 << 10;
/// Room for any request or answer, and for a frame.
const BUFFER_SIZE: usize = 2048;
const LOW_RAM: Span = Span::new(0, 1 << 30);

struct Registers;

impl Bus for Registers {
    fn read(&mut self, address: GuestPhys, size: u16) -> u64 {
        // SAFETY: the driver reads only the registers of its function.
        unsafe {
            match size {
                1 => mmio::read::<u8>(address).into(),
                2 => mmio::read::<u16>(address).into(),
                _ => mmio::read::<u32>(address).into(),
            }
        }
    }

    fn write(&mut self, address: GuestPhys, size: u16, value: u64) {
        let [a, b, c, d, ..] = value.to_le_bytes();
        // SAFETY: the device writes only to the arena, in which no Rust object lies.
        unsafe {
            match size {
                1 => mmio::write(address, a),
                2 => mmio::write(address, u16::from_le_bytes([a, b])),
                _ => mmio::write(address, u32::from_le_bytes([a, b, c, d])),
            }
        }
    }
}

pub struct Function {
    pub kind: Kind,
    /// The requests that have come back since its start.
    pub served: u32,
    /// The last token other than 0 that a peer has sent.
    pub heard: u32,
    slot: u8,
    arena: Span,
    driver: Driver,
    /// The start of its configuration: a MAC address or a CID.
    identity: u64,
    /// The receive buffers, by their heads.
    offered: BTreeMap<u16, Span>,
    /// One for what a request says, and one for its answer.
    buffers: [Span; 2],
}

impl Function {
    pub fn find(kind: Kind) -> Self {
        let device = pci::devices().find(|device| device.device_id() == 0x1040 + kind as u16);
        let slot = device.expect("the config gives it every kind").slot();
        let arena = vec![0u128; ARENA_SIZE / 16].leak().as_ptr().expose_provenance();
        Self::new(kind, slot, Span::new(arena as u64, ARENA_SIZE as u64))
    }

    fn new(kind: Kind, slot: u8, arena: Span) -> Self {
        // SAFETY: RAM is identity-mapped, and the driver touches only its arena, which nothing else does.
        let mut memory = unsafe { GuestMemory::mirror(core::ptr::null_mut(), LOW_RAM.size) };
        memory.add(LOW_RAM);
        let mut driver = Driver::probe(&mut Registers, slot, &memory, arena);
        driver.start(&mut Registers, kind.features(), QUEUE_SIZE);
        let identity = driver.config_64(&mut Registers, 0);
        let buffers = [driver.space(BUFFER_SIZE), driver.space(BUFFER_SIZE)];
        let offered = BTreeMap::new();
        let mut this =
            Self { kind, served: 0, heard: 0, slot, arena, driver, identity, offered, buffers };
        for _ in (0..QUEUE_SIZE).filter(|_| kind.has_peers()) {
            let buffer = this.driver.space(BUFFER_SIZE);
            this.offered.insert(this.driver.rings[RECEIVE].add(&[], &[buffer]), buffer);
        }
        this.kick();
        if let Some(greeting) = kind.greeting() {
            assert!(this.exchange(&greeting).is_some(), "the greeting was refused");
        }
        this
    }

    /// Resets it, and says whether it then runs.
    pub fn start(&mut self) -> bool {
        // The arena must not be reused while the device has it.
        self.driver.negotiate(&mut Registers, 0);
        *self = Self::new(self.kind, self.slot, self.arena);
        !self.has_stopped()
    }

    pub fn has_stopped(&self) -> bool {
        self.driver.has_status(&mut Registers, status::NEEDS_RESET)
    }

    fn kick(&self) {
        Registers.write(self.driver.notify, 2, 0);
    }

    fn ring(&mut self) -> &mut Ring {
        &mut self.driver.rings[self.kind.queue()]
    }

    /// Takes back what the device has done with.
    pub fn tend(&mut self) {
        while self.ring().take_used().is_some() {
            self.served += 1;
        }
        let mut is_refilled = false;
        for _ in (0..QUEUE_SIZE).filter(|_| self.kind.has_peers()) {
            let Some(used) = self.driver.rings[RECEIVE].take_used() else { break };
            let buffer = self.offered.remove(&used.head).expect("it was offered");
            let token = self.kind.token(&self.driver.bytes(Span { size: 64, ..buffer }));
            self.heard = token.filter(|&token| token != 0).unwrap_or(self.heard);
            self.offered.insert(self.driver.rings[RECEIVE].add(&[], &[buffer]), buffer);
            is_refilled = true;
        }
        if is_refilled {
            self.kick();
        }
    }

    /// Offers a request in its buffers, after `data` if there is any.
    fn offer(&mut self, request: &Request, data: Option<Span>) {
        let [says, answer] = self.buffers;
        self.driver.memory.write(says.start, &request.bytes).expect("the buffer is RAM");
        let says = Span { size: request.bytes.len() as u64, ..says };
        let answer = [Span { size: request.answer_size, ..answer }];
        let readable = Vec::from_iter([says].into_iter().chain(data));
        self.ring().add(&readable, &answer[..usize::from(request.answer_size != 0)]);
    }

    /// Keeps its queue full, and notifies whether or not the device wants that.
    pub fn flood(&mut self) {
        let request = self.kind.request(self.identity, 0);
        while self.ring().room() >= 2 {
            self.offer(&request, None);
        }
        self.kick();
    }

    /// Waits until all its requests have come back, or it has stopped.
    fn drain(&mut self) -> bool {
        self.kick();
        for round in 1u32.. {
            self.tend();
            if self.ring().room() == QUEUE_SIZE.into() {
                return true;
            } else if round % 1024 == 0 && self.has_stopped() {
                break;
            }
            core::hint::spin_loop();
        }
        false
    }

    /// The answer, if it is a good one.
    fn exchange(&mut self, request: &Request) -> Option<Vec<u8>> {
        self.exchange_with(request, None)
    }

    fn exchange_with(&mut self, request: &Request, data: Option<Span>) -> Option<Vec<u8>> {
        if !self.drain() {
            return None;
        }
        let answer = Span { size: request.answer_size, ..self.buffers[1] };
        self.driver.memory.write(answer.start, &[0xff; 1024]).expect("the buffer is RAM");
        self.offer(request, data);
        self.drain().then(|| self.driver.bytes(answer)).filter(|it| self.kind.is_good(it))
    }

    /// Makes one ordinary request, which carries `token` if it goes to a peer.
    pub fn request(&mut self, token: u32) -> bool {
        self.exchange(&self.kind.request(self.identity, token)).is_some()
    }

    /// The text at the start of a disk.
    pub fn read_sector(&mut self) -> String {
        let sector = self.exchange(&self.kind.request(0, 0)).expect("the disk is readable");
        sector.into_iter().take_while(|&byte| byte != 0).map(char::from).collect()
    }

    pub fn write_sector(&mut self, text: &str) -> bool {
        let data = self.driver.space(512);
        self.driver.memory.write(data.start, text.as_bytes()).expect("the buffer is RAM");
        self.write_from(data)
    }

    pub fn write_from(&mut self, data: Span) -> bool {
        self.exchange_with(&requests::disk_write(), Some(data)).is_some()
    }

    /// Has `abuse` make a bad request, with a good buffer, and waits for the device to stop.
    pub fn abuse(&mut self, abuse: impl FnOnce(&mut Ring, Span)) {
        assert!(self.drain(), "it has stopped already");
        let buffer = Span { size: 64, ..self.buffers[0] };
        abuse(self.ring(), buffer);
        self.kick();
        while !self.has_stopped() {}
    }
}
