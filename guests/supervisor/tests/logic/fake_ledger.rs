//! The hypervisor's real ledger, through which every change of the fake machine's owners must pass.

use crate::fake::{Machine, owned};
use cloison_abi::status::{Ownership, Standing};
use cloison_abi::{ChannelId, CpuId, DeviceId, PartitionId};
use cloison_ledger::{Block, Cleaning, Ledger, Origin, Owned, Owner, Resource};

enum Claim<R: Resource> {
    Owned(#[expect(dead_code, reason = "it is held to be dropped")] Owned<R>),
    Cleaning(Cleaning<R>),
}

struct Book<R: Resource> {
    ledger: &'static Ledger<R>,
    claims: Vec<Option<Claim<R>>>,
    lines: Vec<Ownership>,
}

impl<R: Resource> Book<R> {
    fn open(lines: &[Ownership]) -> Self {
        let origin = |unit: R| match Standing::from_number(lines[unit.index()].standing) {
            Some(Standing::Absent) => Origin::Absent,
            Some(Standing::Hypervisor) => Origin::Hypervisor,
            _ => Origin::Usable,
        };
        let ledger = &*Box::leak(Box::new(Ledger::new(lines.len(), origin)));
        let first = (0..lines.len()).map(|index| ledger.state(R::from_index(index)).into());
        let claims = lines.iter().map(|_| None).collect();
        let mut book = Self { ledger, claims, lines: first.collect() };
        // What the supervisor starts with has been cleaned for it.
        let clean = |&line: &Ownership| {
            if line == owned(Standing::Partition, 0) { owned(Standing::Free, 0) } else { line }
        };
        book.follow(&Vec::from_iter(lines.iter().map(clean)));
        book.follow(lines);
        book
    }

    fn follow(&mut self, lines: &[Ownership]) {
        if self.lines != lines {
            lines.iter().enumerate().for_each(|(index, &line)| self.change(index, line));
            self.lines = lines.into();
        }
    }

    /// Makes the one step that leads to `line`, which the ledger refuses unless it is lawful.
    fn change(&mut self, index: usize, line: Ownership) {
        let (ledger, unit) = (self.ledger, R::from_index(index));
        if self.lines[index] == line {
            return;
        }
        let claim =
            |owner| Some(Claim::Owned(ledger.claim(unit, 1, owner).expect("it is not free")));
        let clean = || ledger.begin_cleaning(unit).expect("it is not dirty");
        self.claims[index] =
            match (Standing::from_number(line.standing).unwrap(), self.claims[index].take()) {
                (Standing::Partition, _) => claim(Owner::Partition(PartitionId(line.owner))),
                (Standing::Channel, _) => claim(Owner::Channel(ChannelId(line.owner))),
                (Standing::Cleaning, _) => Some(Claim::Cleaning(clean())),
                (Standing::Free, Some(Claim::Cleaning(cleaning))) => {
                    cleaning.finish();
                    None
                }
                (Standing::Free, _) => {
                    clean().finish();
                    None
                }
                // A free device is dirtied along with its group.
                (_, None) => claim(Owner::Partition(PartitionId::SUPERVISOR)).and(None),
                (_, Some(_)) => None,
            };
        assert_eq!(Ownership::from(ledger.state(unit)), line);
    }
}

pub struct Books(Book<CpuId>, Book<Block>, Book<DeviceId>);

impl Machine {
    fn lines(&self) -> [Vec<Ownership>; 2] {
        let devices = self.devices.iter().map(|device| device.status.ownership);
        [self.cpus.iter().map(|cpu| cpu.ownership).collect(), devices.collect()]
    }

    /// From now on, the real ledger must agree to each call.
    pub fn open_books(&mut self) {
        let [cpus, devices] = self.lines();
        self.elastic.books =
            Some(Books(Book::open(&cpus), Book::open(&self.blocks), Book::open(&devices)));
    }

    pub fn audit(&mut self) {
        let Some(mut books) = self.elastic.books.take() else { return };
        let [cpus, devices] = self.lines();
        books.0.follow(&cpus);
        books.1.follow(&self.blocks);
        books.2.follow(&devices);
        self.elastic.books = Some(books);
    }
}
