//! The AML that speaks the [board](cloison_board), for CPUs and PCI slots.
//!
//! The event device hands each new request to `\_SB.SEND`, which calls `TELL` in the device that it
//! is about. That notifies the operating system, which reports back through `_EJ0` and `_OST`.
//! Each such device has its byte of the notices as `PRES`, and its byte of the replies as `ANSW`.

use crate::aml::{Encoded, device, encode, field, method, name, otherwise, set, when};
use acpi_tables::Aml;
use acpi_tables::aml::{
    Arg, BufferData, DeRefOf, Equal, Index, Local, MethodCall, NotEqual, Notify, ONE, OpRegion,
    OpRegionSpace, Path, Return, Store, ZERO,
};
use cloison_abi::PAGE_SIZE;
use cloison_abi::machine::{NOTICES, REPLIES, port, slot};
use cloison_board::{Answer, Notices, Presence, Replies, Subject};
use std::mem::offset_of;
use std::ops::Range;

/// The slots in which a device can arrive.
pub const SLOTS: Range<u8> = slot::FIRST_DEVICE..32;

/// Notifications (ACPI 6.5, 5.6.6), which `_OST` gets back as its first argument. A device check
/// would make Linux scan all the siblings as well, whereas a bus check starts at the device.
const BUS_CHECK: u8 = 0;
const EJECT_REQUEST: u8 = 3;
/// Its second argument (6.3.5).
const SUCCESS: u8 = 0;
const EJECTION_IN_PROGRESS: u8 = 0x84;
/// In `_STA`: present, enabled, shown and working.
const WORKING: u8 = 0xf;
/// The length of a Processor Local x2APIC structure.
const MADT_ENTRY_SIZE: usize = 16;
/// Where an entry of the `_PRT` has its pin.
const ROUTE_PIN: u8 = 3;

/// The two pages, and the port that makes the supervisor look at the replies.
pub fn board() -> Encoded {
    use OpRegionSpace::{SystemIO, SystemMemory};
    Encoded::from_iter([
        encode(&OpRegion::new("NOTC".into(), SystemMemory, &NOTICES.0, &PAGE_SIZE)),
        encode(&OpRegion::new("RPLY".into(), SystemMemory, &REPLIES.0, &PAGE_SIZE)),
        encode(&OpRegion::new("PORT".into(), SystemIO, &port::EVENTS, &ONE)),
        encode(&field("KICK", "PORT", 0, 1)),
    ])
}

/// Acts once on each request, however often the supervisor interrupts.
pub fn event_handler() -> Encoded {
    let (sequence, seen) = (Local(0), Path::new("SEEN"));
    let send = MethodCall::new("SEND".into(), vec![&Local(1)]);
    let take =
        [encode(&Store::new(&Local(1), &Path::new("SUBJ"))), set("SEEN", &sequence), encode(&send)];
    let body = [
        encode(&Store::new(&sequence, &Path::new("SEQN"))),
        when(&NotEqual::new(&sequence, &seen), vec![&Encoded::from_iter(take)]),
    ];
    Encoded::from_iter([
        encode(&field("SEQN", "NOTC", offset_of!(Notices, sequence), 4)),
        encode(&field("SUBJ", "NOTC", offset_of!(Notices, subject), 4)),
        encode(&field("SEEN", "RPLY", offset_of!(Replies, seen), 4)),
        method("_EVT", 1, vec![&Encoded::from_iter(body)]),
    ])
}

/// A CPU's device, up to the contents of its `_MAT`.
///
/// Linux checks that `_STA` is clear right after `_EJ0`, when the CPU is still the partition's, so
/// `GONE` hides it until it is offered again.
pub fn processor(number: u8) -> Encoded {
    let (own, index, gone) = (processor_name(number), usize::from(number), Path::new("GONE"));
    let is_there = Equal::new(&gone, &ZERO);
    let working = when(&Path::new("PRES"), vec![&Return::new(&WORKING)]);

    // A check may have been queued behind an ejection, whose answer must stand.
    let found = when(&is_there, vec![&answer(Answer::Found)]);
    // `Released` waits until here, because Linux 6.12 keeps a CPU that is back before it has ended.
    let ejected = Encoded::from_iter([
        when(&Equal::new(&Arg(1), &SUCCESS), vec![&answer(Answer::Released)]),
        otherwise(vec![&when(
            &NotEqual::new(&Arg(1), &EJECTION_IN_PROGRESS),
            vec![&answer(Answer::Refused)],
        )]),
    ]);
    let checked = when(&Equal::new(&Arg(0), &BUS_CHECK), vec![&found]);
    let device = device(
        &format!("\\_SB_.{own}"),
        vec![
            &name("_HID", &"ACPI0007"),
            &name("_UID", &number),
            &field("PRES", "NOTC", offset_of!(Notices, cpus) + index, 1),
            &field("ANSW", "RPLY", offset_of!(Replies, cpus) + index, 1),
            &name("GONE", &ZERO),
            &method("_STA", 0, vec![&when(&is_there, vec![&working]), &Return::new(&ZERO)]),
            &method("_EJ0", 1, vec![&set("GONE", &ONE)]),
            &method("_OST", 3, vec![&checked, &otherwise(vec![&ejected])]),
            &tell(&own, &set("GONE", &ZERO)),
            &name("_MAT", &BufferData::new(vec![0; MADT_ENTRY_SIZE])),
        ],
    );
    device.without_last(MADT_ENTRY_SIZE)
}

/// The slots' devices. They have no `_STA`, so Linux looks in configuration space.
pub fn slots() -> Encoded {
    SLOTS.map(pci_slot).collect()
}

fn pci_slot(number: u8) -> Encoded {
    let (own, index, pin) = (slot_name(number), usize::from(number), Path::new("PIN_"));
    // Linux reads the table afresh whenever it enables a device.
    let (routes, row) = (Path::new("_PRT"), number - slot::CHANNELS);
    let route = encode(&DeRefOf::new(&Index::new(&ZERO, &routes, &row)));
    let rewire = when(&pin, vec![&Store::new(&Index::new(&ZERO, &route, &ROUTE_PIN), &pin)]);
    let found = when(&Equal::new(&Arg(0), &BUS_CHECK), vec![&answer(Answer::Found)]);
    device(
        &own,
        vec![
            &name("_ADR", &(u32::from(number) << 16)),
            &name("_SUN", &number),
            &field("PRES", "NOTC", offset_of!(Notices, slots) + index, 1),
            &field("PIN_", "NOTC", offset_of!(Notices, pins) + index, 1),
            &field("ANSW", "RPLY", offset_of!(Replies, slots) + index, 1),
            &method("_EJ0", 1, vec![&answer(Answer::Released)]),
            &method("_OST", 3, vec![&found]),
            &tell(&own, &rewire),
        ],
    )
}

/// The part of `SEND` for one CPU.
pub fn processor_case(number: u8) -> Encoded {
    case(Subject::Cpu(number), &processor_name(number))
}

/// The part of `SEND` for all the slots.
pub fn slot_cases() -> Encoded {
    SLOTS
        .map(|number| case(Subject::Slot(number), &format!("PCI0.{}", slot_name(number))))
        .collect()
}

fn case(subject: Subject, device: &str) -> Encoded {
    let tell = MethodCall::new(Path::new(&format!("\\_SB_.{device}.TELL")), vec![]);
    when(&Equal::new(&Arg(0), &subject.to_bits()), vec![&tell, &Return::new(&ZERO)])
}

/// Notifies the operating system of what the supervisor wants of a device.
fn tell(device: &str, before_arrival: &dyn Aml) -> Encoded {
    let device = Path::new(device);
    let arrive = when(
        &Equal::new(&Path::new("PRES"), &(Presence::Present as u8)),
        vec![before_arrival, &Notify::new(&device, &BUS_CHECK)],
    );
    method("TELL", 0, vec![&arrive, &otherwise(vec![&Notify::new(&device, &EJECT_REQUEST)])])
}

fn answer(answer: Answer) -> Encoded {
    Encoded::from_iter([set("ANSW", &(answer as u8)), set("KICK", &ZERO)])
}

fn processor_name(number: u8) -> String {
    format!("C{number:03X}")
}

fn slot_name(number: u8) -> String {
    format!("S{number:03}")
}
