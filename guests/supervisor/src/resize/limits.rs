//! Works out what a request for a new size moves, or refuses it with the cause and the fix.

use super::Holdings;
use crate::outbox::failure;
use crate::reserve::Reserve;
use alloc::{format, string::String};
use cloison_abi::{BLOCK_SIZE, PartitionId};
use cloison_plan::Size;
use cloison_protocol::{Amount, Error, ErrorKind};

/// CPUs or bytes that change hands. `None` stands for the reserve.
#[derive(Clone, Copy)]
pub(super) struct Shift {
    pub(super) from: Option<PartitionId>,
    pub(super) to: Option<PartitionId>,
    pub(super) amount: u64,
}

type Side<'a> = Option<&'a Holdings>;

/// Who gives, who gets, and how much, if `own` has `present`.
fn sides<'a>(
    (own, partner): (&'a Holdings, Side<'a>),
    present: u64,
    wanted: Option<Amount>,
) -> (Side<'a>, Side<'a>, u64) {
    match wanted.unwrap_or(Amount::More(0)) {
        Amount::To(size) if size < present => (Some(own), partner, present - size),
        Amount::To(size) => (partner, Some(own), size - present),
        Amount::More(amount) => (partner, Some(own), amount),
        Amount::Less(amount) => (Some(own), partner, amount),
    }
}

fn shift(from: Side, to: Side, amount: u64) -> Result<Shift, Error> {
    Ok(Shift { from: from.map(|it| it.id), to: to.map(|it| it.id), amount })
}

pub(super) fn invalid<T>(message: String) -> Result<T, Error> {
    Err(failure(ErrorKind::Invalid, message))
}

pub(super) fn spell_cpus(count: u64) -> String {
    format!("{count} {}", if count == 1 { "CPU" } else { "CPUs" })
}

fn shortage<T>(taker: &Holdings, wanted: String, free: String) -> Result<T, Error> {
    let message = format!(
        "{} needs {wanted} more, and the machine has {free} free. Shrink or destroy another \
         partition, take from one with --from, or ask for less.",
        taker.name
    );
    Err(failure(ErrorKind::Shortage, message))
}

pub(super) fn cpus(
    own: &Holdings,
    partner: Side,
    wanted: Option<Amount>,
    reserve: &Reserve,
) -> Result<Shift, Error> {
    let (from, to, count) = sides((own, partner), own.cpus.len() as u64, wanted);
    match (from, to) {
        (Some(Holdings { name, cpus, .. }), _) if count >= cpus.len() as u64 => invalid(format!(
            "Cannot take {} from {name}: it has {}, and keeps CPU {}, on which it boots. Take fewer, \
             or run `cloison destroy {name}`.",
            spell_cpus(count),
            cpus.len(),
            cpus[0].0
        )),
        (None, Some(taker)) if count > reserve.cpu_count() as u64 => {
            shortage(taker, spell_cpus(count), format!("{}", reserve.cpu_count()))
        }
        _ => shift(from, to, count),
    }
}

pub(super) fn memory(
    own: &Holdings,
    partner: Side,
    wanted: Option<Amount>,
    reserve: &Reserve,
) -> Result<Shift, Error> {
    let (from, to, amount) = sides((own, partner), own.memory_size(), wanted);
    if let Some(Amount::To(size) | Amount::More(size) | Amount::Less(size)) = wanted
        && !size.is_multiple_of(BLOCK_SIZE)
    {
        let (size, block) = (Size(size), Size(BLOCK_SIZE));
        return invalid(format!(
            "Memory moves in blocks of {block}, and {size} is not a whole number of them. Round it."
        ));
    }
    if amount == 0 {
        return shift(from, to, 0);
    }
    from.map_or(Ok(()), |giver| check_giver(giver, amount))?;
    to.map_or(Ok(()), |taker| check_taker(taker, amount))?;
    match (from, to) {
        (None, Some(taker)) if amount > reserve.available() => {
            let free = if reserve.available() == 0 {
                "none".into()
            } else {
                format!("{}", Size(reserve.available()))
            };
            shortage(taker, format!("{}", Size(amount)), free)
        }
        _ => shift(from, to, amount),
    }
}

fn check_movable(holdings: &Holdings) -> Result<(), Error> {
    let name = holdings.name;
    if holdings.memory.limit() == 0 {
        return invalid(format!(
            "The memory of {name} is fixed at {}. Give it a `max_memory` to grow to or a \
             `min_memory` to shrink to, and create it again.",
            Size(holdings.memory_size())
        ));
    }
    match holdings.devices().iter().find(|device| device.untranslated) {
        None => Ok(()),
        Some(device) => invalid(format!(
            "The memory of {name} cannot change while it has {device}, which is unconfined: no IOMMU \
             translates its DMA. Run `cloison device release {}` first, or turn on the IOMMU.",
            device.name
        )),
    }
}

fn check_giver(giver: &Holdings, amount: u64) -> Result<(), Error> {
    check_movable(giver)?;
    if amount <= giver.memory.size() {
        return Ok(());
    }
    let [amount, present, least] =
        [amount, giver.memory_size(), giver.memory.base_size()].map(Size);
    invalid(format!(
        "Cannot take {amount} from {}: it has {present}, and never gives up the {least} that it boots \
         with. Take less, or create it again with a lower `min_memory`.",
        giver.name
    ))
}

fn check_taker(taker: &Holdings, amount: u64) -> Result<(), Error> {
    check_movable(taker)?;
    if amount <= taker.memory.limit().saturating_sub(taker.memory.size()) {
        return Ok(());
    }
    let [amount, present, most] =
        [amount, taker.memory_size(), *taker.memory.limits().end()].map(Size);
    invalid(format!(
        "Cannot give {amount} more to {}: it has {present}, and may grow to {most}. Ask for less, or \
         create it again with a higher `max_memory`.",
        taker.name
    ))
}
