//! From a bundle to running partitions: survey, plan, lay out, clean, create, load, start.
//!
//! All that the user can have got wrong, but for a gate's code, is found before any memory is
//! cleaned. No partition starts until every one has been loaded, and every gate is open.

use crate::cleaning::Cleaning;
use crate::devices::{self, Catalog};
use crate::load::Guest;
use crate::partition::Partition;
use crate::platform::refusal;
use crate::resize::{Estate, Keep};
use crate::roster::Roster;
use crate::{Hypervisor, Next, Ring, ledger};
use alloc::string::{String, ToString};
use alloc::{boxed::Box, format, vec, vec::Vec};
use cloison_abi::{PartitionId, channel::Kind};
use cloison_bundle::Bundle;
use cloison_plan::{Opening, Owner, Plan, System};
use core::{mem, time::Duration};

pub(crate) enum Progress<'a, R> {
    Unfinished(Next),
    Started(Box<Roster<'a, R>>),
}

pub(crate) enum Boot<'a, R> {
    Cleaning {
        cleaning: Cleaning,
        plan: Plan,
        guests: Vec<Guest<'a>>,
        gate_files: Vec<&'a [u8]>,
        system: &'a System,
    },
    Loading {
        roster: Box<Roster<'a, R>>,
        loaded: usize,
    },
    Started,
}

impl<'a, R: Ring> Boot<'a, R> {
    /// Fits the bundle's system to the machine, or finds all that stands in the way. Either way,
    /// `catalog` learns the names of the devices.
    pub(crate) fn new(
        hypervisor: &mut impl Hypervisor,
        bundle: &'a Bundle,
        catalog: &mut Catalog,
        now: Duration,
    ) -> Result<Self, Vec<String>> {
        let unreadable =
            |error| vec![format!("The hypervisor's ledger cannot be read: {error:?}.")];

        let system = bundle.system();
        let hardware = devices::survey(hypervisor, system).map_err(unreadable)?;
        *catalog = Catalog::new(system, &hardware);
        let inventory = ledger::inventory(hypervisor).map_err(unreadable)?.with_devices(hardware);
        let cpus = ledger::cpus(hypervisor).map_err(unreadable)?;
        let apic_ids: Vec<_> = cpus.iter().map(|(_, cpu)| cpu.apic_id).collect();
        let is_linux = |index| bundle.boot(index).is_some_and(|boot| boot.is_linux());
        let plan = match (
            cloison_plan::plan(system, &inventory),
            system.check_kernels(&inventory, is_linux),
        ) {
            (Ok(plan), Ok(())) => plan,
            (plan, kernels) => {
                let errors = plan.err().into_iter().chain(kernels.err()).flatten();
                return Err(errors.map(|error| error.to_string()).collect());
            }
        };

        let (mut guests, mut problems) = (Vec::new(), Vec::new());
        let boots = (0..).map_while(|index| bundle.boot(index));
        let shares = system.partitions.iter().zip(&plan.partitions);
        for ((description, share), boot) in shares.zip(boots) {
            match Guest::new(description, boot, share, &apic_ids) {
                Ok(guest) => guests.push(guest),
                Err(problem) => problems.push(problem),
            }
        }
        if !problems.is_empty() {
            return Err(problems);
        }
        let gate_files = system.gates.iter().filter_map(|gate| bundle.image(gate.image)).collect();
        Ok(Self::Cleaning { cleaning: Cleaning::new(&plan, now), plan, guests, gate_files, system })
    }

    pub(crate) fn step(
        &mut self,
        hypervisor: &mut impl Hypervisor<Ring = R>,
        now: Duration,
    ) -> Result<Progress<'a, R>, String> {
        match self {
            Self::Cleaning { cleaning, plan, guests, gate_files, system } => {
                match cleaning.step(hypervisor, now)? {
                    Next::Idle => {
                        *self = Self::Loading {
                            roster: create(
                                hypervisor,
                                (system, plan),
                                mem::take(guests),
                                gate_files,
                            )?
                            .into(),
                            loaded: 0,
                        }
                    }
                    next => return Ok(Progress::Unfinished(next)),
                }
            }
            Self::Loading { roster, loaded } if *loaded < roster.partitions.ids().len() => {
                let id = roster.partitions.ids()[*loaded];
                let ready = roster.gates.prepare(hypervisor, id, now)? == Next::Idle;
                *loaded += usize::from(ready && roster.partitions[id].load_some(hypervisor)?);
            }
            _ => {
                if let Self::Loading { mut roster, .. } = mem::replace(self, Self::Started) {
                    start(hypervisor, &mut roster, now)?;
                    return Ok(Progress::Started(roster));
                }
            }
        }
        Ok(Progress::Unfinished(Next::Now))
    }
}

fn create<'a, R: Ring>(
    hypervisor: &mut impl Hypervisor,
    (system, plan): (&System, &Plan),
    guests: Vec<Guest<'a>>,
    gate_files: &[&'a [u8]],
) -> Result<Roster<'a, R>, String> {
    let unreadable = refusal("describe", "the machine");
    let cpus = ledger::cpus(hypervisor).map_err(unreadable)?.len();
    let keep = Keep::on_heap(Estate::keep_size(cpus));
    let mut roster = Roster::new(Estate::new(hypervisor, system, keep).map_err(unreadable)?);
    let Roster { partitions, channels, gates, estate, .. } = &mut roster;
    estate.reserve.set_aside(plan);
    for (guest, share) in guests.into_iter().zip(&plan.partitions) {
        partitions.insert(Partition::create(hypervisor, estate, guest, share)?);
    }
    let id_of = |owner| match owner {
        Owner::Supervisor => PartitionId::SUPERVISOR,
        Owner::Partition(index) => partitions.ids()[index],
        Owner::Running(id) => id,
    };
    for channel in &plan.channels {
        let made = match channel.open {
            Opening::OnDemand => channels.declare(channel, id_of),
            _ => channels.create(hypervisor, channel, (Kind::Channel, 0), id_of).map(drop),
        };
        made.map_err(refusal("create channel", &channel.name))?;
    }
    for gate in plan.gates.iter().zip(gate_files.iter().copied()) {
        gates.create(hypervisor, channels, gate, id_of)?;
    }
    for Partition { id, name, .. } in partitions.iter() {
        channels
            .publish(hypervisor, *id)
            .map_err(refusal("list the channels of", name.as_str()))?;
    }
    Ok(roster)
}

/// Starts all, or leaves none running.
fn start<H: Hypervisor>(
    hypervisor: &mut H,
    roster: &mut Roster<H::Ring>,
    now: Duration,
) -> Result<(), String> {
    let Roster { partitions, channels, gates, .. } = roster;
    partitions.iter().try_for_each(|partition| gates.open(hypervisor, channels, partition.id))?;
    let started = partitions.iter_mut().try_for_each(|p| p.start(hypervisor, channels, now));
    if let Err(problem) = started {
        for partition in partitions.iter().filter(|partition| partition.is_running()) {
            // It may have stopped by itself.
            let _ = hypervisor.stop(partition.id);
        }
        return Err(problem);
    }
    Ok(())
}
