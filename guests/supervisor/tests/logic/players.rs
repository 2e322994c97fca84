//! Guests that speak the board and drive virtio-mem, well or badly, and know what they are using.

use crate::rig::Rig;
use cloison_abi::machine::HIGH_RAM;
use cloison_abi::status::PartitionState;
use cloison_abi::{BLOCK_SIZE, GuestPhys, PartitionId};
use cloison_board::{Answer, Presence, Subject};
use cloison_supervisor::Board;
use cloison_virtio::driver::{Bus, Driver};
use cloison_virtio::mem::{UNPLUGGED_INACCESSIBLE, request, response};
use cloison_virtio::{Span, feature};
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::Duration;

const ARENA: Span = Span::new(2 << 20, 4 << 20);
const PLUGGED_SIZE: u64 = 40;
const REQUESTED_SIZE: u64 = 48;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Manner {
    #[default]
    Obedient,
    Hung,
    /// It takes nothing and releases nothing.
    Refusing,
    /// It notices a request at once, and carries it out this much later.
    Late(Duration),
    /// It keeps this many bytes beyond its base RAM.
    Clinging(u64),
    /// It starts a new CPU, and says only that it has found it.
    Taciturn,
    /// It fills its replies with this byte.
    Lying(u8),
}

/// One run of one guest.
pub struct Player {
    id: PartitionId,
    board: Board,
    /// Its CPUs and its slots, as bits of subjects.
    pub using: BTreeSet<u32>,
    /// The blocks beyond its base RAM that it uses, by number.
    pub blocks: BTreeSet<u64>,
    /// The request that it is carrying out, what that wants, and when it is done.
    task: Option<(Subject, u32, u64, Duration)>,
    linux: Option<Linux>,
    /// Its virtio-mem has answered a request with an error.
    pub has_given_up: bool,
}

#[derive(Default)]
struct Linux {
    driver: Option<Driver>,
    requested: u64,
    /// The type and the blocks of the request that is out, and the buffer for its response.
    asked: Option<(u16, Vec<u64>, Span)>,
}

/// One of a partition's CPUs, which waits for each forwarded access.
pub struct Cpu<'r>(pub &'r mut Rig, pub PartitionId, pub u16);

/// What a CPU unwinds with when its partition is stopped during an access.
struct CalledOut;

impl Cpu<'_> {
    fn access(&mut self, address: GuestPhys, size: u16, written: Option<u64>) -> u64 {
        let switchboard = self.0.machine().elastic.switchboard;
        let access = &switchboard.accesses[usize::from(self.2)];
        access.address.store(address.0, SeqCst);
        access.value.store(written.unwrap_or(0), SeqCst);
        access.partition.store(self.1.0, SeqCst);
        access.size.store(size, SeqCst);
        access.is_write.store(written.is_some().into(), SeqCst);
        let ticket = access.ticket.fetch_add(1, SeqCst) + 1;
        switchboard.waiting.insert(self.2);
        let run = self.0.machine().guest(self.1).run;
        for _ in 0..3 {
            self.0.step();
            let mut machine = self.0.machine();
            let guest = machine.guest(self.1);
            if (guest.status.state, guest.run) != (PartitionState::Running as u32, run) {
                resume_unwind(Box::new(CalledOut));
            }
            if access.answered.load(SeqCst) == ticket {
                return access.answer.load(SeqCst);
            }
        }
        panic!("an access has had to wait");
    }
}

impl Bus for Cpu<'_> {
    fn read(&mut self, address: GuestPhys, size: u16) -> u64 {
        self.access(address, size, None)
    }

    fn write(&mut self, address: GuestPhys, size: u16, value: u64) {
        self.access(address, size, Some(value));
    }
}

impl Player {
    /// It takes what its board says that it has.
    pub fn boot(rig: &Rig, id: PartitionId) -> Self {
        let board = rig.machine().board(id);
        let is_linux = rig.machine().elastic.mirrors.contains_key(&id);
        let blocks = (0..board.notices.memory_wanted.load(SeqCst) / BLOCK_SIZE).collect();
        let mut this = Self {
            id,
            board,
            using: BTreeSet::new(),
            blocks,
            task: None,
            has_given_up: false,
            linux: is_linux.then(Linux::default),
        };
        let all = (0..16).flat_map(|number| [Subject::Cpu(number), Subject::Slot(number)]);
        this.using =
            all.filter(|&it| this.bytes(it).0.load(SeqCst) != 0).map(Subject::to_bits).collect();
        // A request that came during its boot has been seen with the rest.
        this.read_board(rig, Manner::Obedient);
        this
    }

    fn bytes(&self, subject: Subject) -> (&'static AtomicU8, &'static AtomicU8) {
        let Board { notices, replies } = self.board;
        match subject {
            Subject::Cpu(n) => (&notices.cpus[usize::from(n)], &replies.cpus[usize::from(n)]),
            Subject::Slot(n) => (&notices.slots[usize::from(n)], &replies.slots[usize::from(n)]),
            _ => unreachable!(),
        }
    }

    pub fn due(&self) -> Option<Duration> {
        self.task.map(|task| task.3)
    }

    /// Does a little, and says whether there was anything to do.
    pub fn play(&mut self, rig: &mut Rig, manner: Manner) -> bool {
        let play =
            || manner != Manner::Hung && (self.read_board(rig, manner) || self.drive(rig, manner));
        let has_played = catch_unwind(AssertUnwindSafe(play))
            .unwrap_or_else(|panic| panic.is::<CalledOut>() || resume_unwind(panic));
        if has_played {
            rig.machine().elastic.switchboard.kicks.insert(self.id.0);
        }
        has_played
    }

    fn read_board(&mut self, rig: &Rig, manner: Manner) -> bool {
        let Board { notices, replies } = self.board;
        if let Some((subject, sequence, wanted, due)) = self.task {
            self.task
                .take_if(|_| due <= rig.now)
                .inspect(|_| self.carry_out(subject, sequence, wanted, manner));
            return due <= rig.now;
        }
        let sequence = notices.sequence.load(SeqCst);
        if !rig.machine().elastic.raised.remove(&self.id)
            || replies.seen.swap(sequence, SeqCst) == sequence
        {
            return false;
        }
        replies.confirms.store((manner != Manner::Taciturn).into(), SeqCst);
        let subject = Subject::from_bits(notices.subject.load(SeqCst)).unwrap();
        let wanted = match subject {
            Subject::Memory => notices.memory_wanted.load(SeqCst),
            _ => self.bytes(subject).0.load(SeqCst).into(),
        };
        let delay = if let Manner::Late(delay) = manner { delay } else { Duration::ZERO };
        self.task = Some((subject, sequence, wanted, rig.now + delay));
        true
    }

    fn carry_out(&mut self, subject: Subject, sequence: u32, wanted: u64, manner: Manner) {
        let replies = self.board.replies;
        if let Manner::Lying(byte) = manner {
            replies.cpus.iter().chain(&replies.slots).for_each(|it| it.store(byte, SeqCst));
            for word in
                [&replies.memory_held, &replies.busy_ns, &replies.busy_clock, &replies.memory_used]
            {
                word.store(u64::from_le_bytes([byte; 8]), SeqCst);
            }
            return replies.memory_answered.store(sequence, SeqCst);
        }
        if subject == Subject::Memory {
            let held = self.blocks.len() as u64 * BLOCK_SIZE;
            let held = match manner {
                Manner::Refusing => held,
                Manner::Clinging(least) => wanted.max(least.min(held)),
                _ => wanted,
            };
            self.blocks = (0..held.div_ceil(BLOCK_SIZE)).collect();
            replies.memory_held.store(held, SeqCst);
            return replies.memory_answered.store(sequence, SeqCst);
        }
        let (bits, is_cpu) = (subject.to_bits(), matches!(subject, Subject::Cpu(_)));
        let answer = match Presence::from_byte(wanted.try_into().unwrap()) {
            Presence::Absent => {
                self.using.remove(&bits);
                return;
            }
            Presence::Present if manner == Manner::Refusing && !self.using.contains(&bits) => {
                Answer::Refused
            }
            Presence::Present => {
                self.using.insert(bits);
                if is_cpu && manner != Manner::Taciturn { Answer::Running } else { Answer::Found }
            }
            Presence::WantedBack if manner == Manner::Refusing => Answer::Refused,
            Presence::WantedBack => {
                self.using.remove(&bits);
                Answer::Released
            }
        };
        self.bytes(subject).1.store(answer as u8, SeqCst);
    }

    /// Plugs from the bottom and unplugs from the bottom too, which leaves holes.
    fn drive(&mut self, rig: &mut Rig, manner: Manner) -> bool {
        let Some(linux) = self.linux.as_mut().filter(|_| !self.has_given_up) else { return false };
        let first = self.using.first().map_or(0, |bits| bits.to_le_bytes()[0]);
        let mut cpu = Cpu(rig, self.id, first.into());
        let Some(driver) = &mut linux.driver else {
            let mut memory = cpu.0.machine().elastic.mirrors[&self.id].1.clone().unwrap();
            memory.add(ARENA);
            memory.write(ARENA.start, &[0; 1 << 16]).unwrap();
            let driver = linux.driver.insert(Driver::probe(&mut cpu, 31, &memory, ARENA));
            driver.start(&mut cpu, feature::COMMON | UNPLUGGED_INACCESSIBLE, 16);
            linux.requested = driver.config_64(&mut cpu, REQUESTED_SIZE);
            if driver.config_64(&mut cpu, PLUGGED_SIZE) != 0 {
                linux.asked = Some((
                    request::UNPLUG_ALL,
                    Vec::new(),
                    driver.mem_request(request::UNPLUG_ALL, 0, 0),
                ));
            }
            return true;
        };
        let take_message = |vector| {
            cpu.0.machine().elastic.messages.take(&(self.id, Driver::msi(vector).data)).is_some()
        };
        if let Some((kind, blocks, buffer)) = &linux.asked {
            let Some((verdict, _)) =
                take_message(1).then(|| driver.mem_response(*buffer)).flatten()
            else {
                return false;
            };
            match (verdict, *kind) {
                (response::ACK, request::PLUG) => self.blocks.extend(blocks),
                (response::ACK, _) => {}
                (response::ERROR, _) => self.has_given_up = true,
                _ => linux.requested = driver.config_64(&mut cpu, REQUESTED_SIZE),
            }
            linux.asked = None;
            return true;
        }
        if take_message(0) {
            linux.requested = driver.config_64(&mut cpu, REQUESTED_SIZE);
            return true;
        }
        let (held, wanted) = (self.blocks.len() as u64, linux.requested / BLOCK_SIZE);
        let least = if let Manner::Clinging(least) = manner {
            wanted.max(least / BLOCK_SIZE)
        } else {
            wanted
        };
        let (kind, count) = match manner {
            Manner::Refusing => return false,
            _ if held < wanted => (request::PLUG, wanted - held),
            _ if held > least => (request::UNPLUG, held - least),
            _ => return false,
        };
        let fits = |block: &u64| self.blocks.contains(block) == (kind == request::UNPLUG);
        let blocks: Vec<_> = (0..)
            .skip_while(|it| !fits(it))
            .take_while(fits)
            .take(count.min(3).try_into().unwrap())
            .collect();
        blocks.iter().for_each(|block| _ = self.blocks.remove(block));
        let buffer = driver.mem_request(
            kind,
            HIGH_RAM.0 + blocks[0] * BLOCK_SIZE,
            blocks.len().try_into().unwrap(),
        );
        linux.asked = Some((kind, blocks, buffer));
        true
    }
}
