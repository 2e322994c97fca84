//! Moves a device, with the others of its group, from a partition or from nobody to another or to nobody.
//!
//! None is taken until all have been released, and none is given until the whole group has been reset.
//! If they cannot be given, they go back to their slots.

use super::Spent;
use super::limits::invalid;
use super::route::Cargo;
use super::scene::{Flow, Halt, Party, Scene};
use crate::devices::{Fitting, Resets};
use crate::events::Kind;
use crate::{Hypervisor, Next};
use alloc::{format, string::String, vec::Vec};
use cloison_abi::PartitionId;
use cloison_board::{Answer, Presence, Subject};
use cloison_protocol::{Ending, Error};

/// Devices, as one partition sees them.
#[derive(Clone)]
struct Side {
    id: PartitionId,
    devices: Vec<Fitting>,
}

/// Each stage but the last goes through the devices of one side, and holds how many it has done.
enum Stage {
    Recalling { done: usize, asked: bool },
    Taking(Side),
    Resetting(Resets),
    Giving(usize),
    Offered(usize),
}

pub(super) struct DeviceMove {
    giver: Option<Side>,
    taker: Option<Side>,
    /// Where they are going: to the taker, or back.
    goal: Option<Side>,
    forced: bool,
    stage: Stage,
    failure: Option<String>,
}

impl DeviceMove {
    /// `None` if there is nothing to do.
    pub(super) fn begin<H: Hypervisor>(
        scene: &mut Scene<H>,
        cargo: &Cargo,
        to: Option<PartitionId>,
    ) -> Result<Option<Self>, Error> {
        let from = cargo.holder.and_then(|name| scene.partitions.find(name.as_str()));
        let giver = from
            .filter(|_| from != to)
            .map(|id| Side { id, devices: cargo.held_by(&scene.partitions[id].holdings) });
        let taker =
            to.map(|id| cargo.fit(scene, id).map(|devices| Side { id, devices })).transpose()?;
        if giver.iter().chain(&taker).all(|side| side.devices.is_empty()) {
            return Ok(None);
        }
        for Side { id, devices } in giver.iter().chain(&taker) {
            let partition = &scene.partitions[*id];
            if let Some(uart) =
                devices.iter().find(|it| it.slot().is_none() && partition.is_running())
            {
                let name = partition.name;
                return invalid(format!(
                    "Cannot move {uart} while {name} runs: no guest can hot-plug a UART. Shut {name} down \
                     first, and run `cloison restart {name}` afterwards."
                ));
            }
        }
        let stage = Stage::Recalling { done: 0, asked: false };
        Ok(Some(Self { giver, goal: taker.clone(), taker, forced: false, stage, failure: None }))
    }

    pub(super) fn poll<H: Hypervisor>(&mut self, scene: &mut Scene<H>) -> Flow<Ending> {
        loop {
            match self.advance(scene) {
                Ok(Some(stage)) => {
                    self.stage = stage;
                    scene.pace.progress();
                }
                Ok(None) => break,
                Err(Halt::Failed(why)) => {
                    self.failure.get_or_insert(why);
                    self.restore_notices(scene);
                    break;
                }
                Err(wait) => return Err(wait),
            }
        }
        Ok(self.ending(scene))
    }

    fn advance<H: Hypervisor>(&mut self, scene: &mut Scene<H>) -> Flow<Option<Stage>> {
        Ok(Some(match (&mut self.stage, &self.goal) {
            (Stage::Recalling { done, asked }, _) => {
                let Some(giver) = &self.giver else { return Ok(self.reset(scene)) };
                let Some(device) = giver.devices.get(*done) else {
                    return Ok(Some(Stage::Taking(giver.clone())));
                };
                if let Some(subject) = subject(device) {
                    let mut party = scene.party(giver.id);
                    if !core::mem::replace(asked, true) {
                        party.recall(subject);
                    }
                    self.forced |= party.await_release(subject, device)?;
                }
                Stage::Recalling { done: *done + 1, asked: false }
            }
            (Stage::Taking(Side { id, devices }), _) => {
                let mut party = scene.party(*id);
                while let Some(device) = devices.last() {
                    party.take_device(device, self.forced)?;
                    devices.pop();
                }
                party.settle()?;
                self.forced = false;
                return Ok(self.reset(scene));
            }
            (_, None) => return Ok(None),
            (Stage::Resetting(resets), _) => match resets.step(scene.hypervisor, scene.pace.now) {
                Ok(Next::Idle) => Stage::Giving(0),
                Ok(next) => return Err(Halt::Wait(next)),
                Err(why) => self.turn_back(scene, 0, why)?,
            },
            (&mut Stage::Giving(done), Some(Side { id, devices })) => {
                let mut party = scene.party(*id);
                let Some(device) = devices.get(done) else {
                    devices.iter().for_each(|device| party.offer_device(device));
                    return Ok(Some(Stage::Offered(0)));
                };
                match party.give_device(device) {
                    Ok(()) => Stage::Giving(done + 1),
                    Err(Halt::Failed(why)) => self.turn_back(scene, done, why)?,
                    Err(wait) => return Err(wait),
                }
            }
            (&mut Stage::Offered(done), Some(Side { id, devices })) => {
                let mut party = scene.party(*id);
                let Some(device) = devices.get(done).filter(|_| party.running) else {
                    party.spend(Spent::Ours);
                    return Ok(None);
                };
                let is_unknown =
                    |&it: &Subject| party.holdings.bulletin.answer(it) != Answer::Found;
                let Some(subject) = subject(device).filter(is_unknown) else {
                    return Ok(Some(Stage::Offered(done + 1)));
                };
                let declined = party.await_refusal(subject, device, Next::Idle)?;
                let mut others =
                    devices.iter().filter_map(self::subject).filter(|&it| it != subject);
                if !declined.can_be_taken || others.any(|it| party.holdings.bulletin.has_seen(it)) {
                    return Err(Halt::Failed(declined.why));
                }
                self.turn_back(scene, devices.len(), declined.why)?
            }
        }))
    }

    fn reset<H: Hypervisor>(&self, scene: &Scene<H>) -> Option<Stage> {
        Some(Stage::Resetting(Resets::of(&self.goal.as_ref()?.devices, scene.pace.now)))
    }

    /// Sends the devices back, of which the first `given` have arrived. That is tried once.
    fn turn_back<H: Hypervisor>(
        &mut self,
        scene: &mut Scene<H>,
        given: usize,
        why: String,
    ) -> Flow<Stage> {
        let Some(mut side) = self.goal.take_if(|_| self.failure.is_none()) else {
            return Err(Halt::Failed(why));
        };
        side.devices.truncate(given);
        (self.goal, self.failure) = (self.giver.clone(), Some(why));
        scene.pace.add_overtime();
        Ok(Stage::Taking(side))
    }

    /// Offers each side the devices that it is left with, and does not know it is.
    fn restore_notices<H: Hypervisor>(&self, scene: &mut Scene<H>) {
        for Side { id, devices } in self.giver.iter().chain(&self.taker) {
            let party = scene.party(*id);
            let own = party.holdings.devices().iter();
            let kept: Vec<_> = own
                .filter(|it| devices.iter().any(|other| other.id() == it.id()))
                .filter_map(subject)
                .collect();
            for subject in kept {
                if party.running && party.holdings.bulletin.presence(subject) != Presence::Present {
                    party.holdings.bulletin.offer_again(subject, party.pace.now);
                }
            }
        }
    }

    fn ending<H: Hypervisor>(&mut self, scene: &Scene<H>) -> Ending {
        let Some(mut text) = self.failure.take() else { return Ending::Completed };
        let Some(all) = self.taker.as_ref().or(self.giver.as_ref()) else {
            return Ending::RolledBack(text);
        };
        let holder = |device: &Fitting| scene.estate.reserve.holder(device.id());
        let first_holder = |device: &Fitting| {
            let giver = self
                .giver
                .as_ref()
                .filter(|side| side.devices.iter().any(|it| it.id() == device.id()));
            giver.map(|side| scene.partitions[side.id].name)
        };
        if all.devices.iter().all(|device| holder(device) == first_holder(device)) {
            return Ending::RolledBack(text);
        }
        for device in &all.devices {
            text += &match holder(device) {
                Some(name) => format!(" {name} now has {device}."),
                None => format!(" Device {device} now has no owner."),
            };
        }
        Ending::Partial(text)
    }
}

/// A UART has none.
fn subject(device: &Fitting) -> Option<Subject> {
    device.slot().map(Subject::Slot)
}

impl<H: Hypervisor> Party<'_, H> {
    fn take_device(&mut self, device: &Fitting, forced: bool) -> Flow {
        let (id, name) = (self.holdings.id, self.holdings.name);
        let taken = self.holdings.devices.take(self.hypervisor, id, device.id());
        self.pace.repeat(taken, || {
            format!("{name} is stopping, and keeps {device} until it has. Try again.")
        })?;
        self.holdings.save();
        self.holdings.leaving.add_device();
        subject(device).into_iter().for_each(|subject| self.note_taken(subject, forced));
        self.estate.reserve.set_holder(device.id(), None);
        self.record_device(Kind::DeviceRemoved, device);
        Ok(())
    }

    fn give_device(&mut self, device: &Fitting) -> Flow {
        self.settle()?;
        let (id, name) = (self.holdings.id, self.holdings.name);
        self.holdings.save_with(Some(device));
        let given = self.holdings.devices.give(self.hypervisor, id, device, self.running);
        self.holdings.save();
        match given {
            result @ (Ok(()) | Err(cloison_abi::hypercall::Error::Busy)) => {
                self.pace.repeat(result, || {
                    format!("{name} is stopping, and cannot get {device} until it has. Try again.")
                })?
            }
            Err(error) => return Err(Halt::Failed(device.refusal(name.as_str(), error))),
        }
        self.estate.reserve.set_holder(device.id(), Some(name));
        self.holdings.post_pin(device);
        self.record_device(Kind::DeviceAdded, device);
        Ok(())
    }

    fn offer_device(&mut self, device: &Fitting) {
        subject(device).into_iter().for_each(|subject| self.offer(subject));
    }

    fn record_device(&mut self, kind: Kind, device: &Fitting) {
        self.holdings.changed = true;
        self.estate.log.append(
            self.hypervisor,
            self.holdings.name.as_str(),
            kind,
            None,
            &device.name,
        );
    }
}
