//! Services in the journal, and the way back from there.
//!
//! A hub and a drive get their records together with their first member. A store without one was
//! being filled or taken down.

use super::Services;
use super::drives::Drive;
use super::hub::{Hub, HubId};
use super::store::{self, Store};
use crate::devices::Resets;
use crate::events::Kind;
use crate::journal::{Journal, Topic};
use crate::reserve::Reserve;
use crate::roster::Roster;
use crate::{Hypervisor, Next, Ring};
use alloc::{format, string::String, vec::Vec};
use cloison_abi::{PartitionId, hypercall::Error};
use cloison_plan::SUPERVISOR_NAME;
use cloison_plan::services::Service;
use core::time::Duration;

/// How long the devices get for their resets after a crash, and how often they are asked at most.
/// Guests that touch a served function wait meanwhile.
const RESET_PATIENCE: Duration = Duration::from_secs(3);
const RESET_TRIES: usize = 1 << 26;

/// A hub's service, origin and store.
type HubRecord = (Service, Vec<u8>, Option<Store>);

impl Services {
    /// Stages the records of a member, and of all that it uses.
    pub(super) fn save(&self, journal: &mut Journal, id: PartitionId) {
        let Some(member) = self.members.get(&id) else { return };
        journal.put(Topic::Served, id.0, &Vec::from_iter(self.of(id)));
        for number in member.hubs() {
            let Hub { service, origin, store, drive, .. } = &self.hubs[&number];
            journal.put(Topic::Service, number, &(service, origin, store));
            if let Some(drive) = drive.as_ref().and_then(|name| self.drives.0.get(name)) {
                journal.put(Topic::Drive, drive.fitting.id().0, drive);
            }
        }
    }

    pub(super) fn forget_member(journal: &mut Journal, id: PartitionId) {
        journal.remove(Topic::Served, id.0);
    }

    pub(super) fn forget_hub(journal: &mut Journal, number: HubId) {
        journal.remove(Topic::Service, number);
    }

    pub(super) fn forget_drive(journal: &mut Journal, drive: &Drive) {
        journal.remove(Topic::Drive, drive.fitting.id().0);
    }

    /// Unplugs the stores that have no record. It is for before there is a reserve.
    pub(crate) fn drop_strays(
        hypervisor: &mut impl Hypervisor,
        journal: &Journal,
    ) -> Result<(), Error> {
        let hubs = journal.read::<HubRecord>(Topic::Service).into_iter();
        let gaps = store::gaps(hubs.filter_map(|(_, (.., store))| store));
        gaps.into_iter().try_for_each(|gap| store::unplug(hypervisor, gap))
    }

    /// Resets and takes the devices that the hypervisor took away at the crash, and says what failed.
    fn retake(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        reserve: &mut Reserve,
        drives: Vec<Drive>,
    ) -> Vec<String> {
        let began = hypervisor.now();
        let pending = drives.into_iter().map(|it| (Resets::of([&it.fitting], began), it));
        let (mut pending, mut problems) = (Vec::from_iter(pending), Vec::new());
        for _ in 0..RESET_TRIES {
            let now = hypervisor.now();
            if pending.is_empty() || now >= began + RESET_PATIENCE {
                break;
            }
            for (mut resets, drive) in core::mem::take(&mut pending) {
                match resets.step(hypervisor, now) {
                    Ok(Next::Idle) => {
                        problems.extend(self.drives.take(hypervisor, reserve, drive).err())
                    }
                    Ok(_) => pending.push((resets, drive)),
                    Err(problem) => problems.push(problem),
                }
            }
        }
        let late = |(_, it): (_, Drive)| format!("Device {} is still being reset.", it.fitting);
        problems.into_iter().chain(pending.into_iter().map(late)).collect()
    }
}

impl<R: Ring> Roster<'_, R> {
    /// Takes up the services of the partitions that have been recovered. One that cannot be is
    /// logged, and its functions answer nothing.
    pub(crate) fn recover_services(&mut self, hypervisor: &mut impl Hypervisor) {
        let Self { services, partitions, estate, journal, .. } = self;
        let drives = journal.read::<Drive>(Topic::Drive);
        drives.iter().for_each(|(_, drive)| Services::forget_drive(journal, drive));
        let drives = drives.into_iter().map(|(_, drive)| drive).collect();
        let mut problems = services.retake(hypervisor, &mut estate.reserve, drives);

        for (number, (service, origin, store)) in journal.read::<HubRecord>(Topic::Service) {
            let mut hub = Hub::new(service, origin, store);
            let opened = match hub.drive.as_ref().map(|name| services.drives.0.get_mut(name)) {
                Some(None) => Err("Its device has not come back.".into()),
                drive => hub.open(hypervisor, drive.flatten(), &services.post, true),
            };
            problems.extend(opened.err().map(|why| format!("Cannot serve {}. {why}", hub.service)));
            services.hubs.insert(number, hub);
            services.is_stirred = true;
        }
        for (number, list) in journal.read(Topic::Served) {
            let id = PartitionId(number);
            let Some(partition) = partitions.get(id) else {
                Services::forget_member(journal, id);
                continue;
            };
            services.admit(hypervisor, (partition, estate), list);
            services.save(journal, id);
            if !partition.is_running() {
                services.power_cycle(id);
            }
        }
        journal.commit();
        for problem in problems {
            estate.log.append(hypervisor, SUPERVISOR_NAME, Kind::Failed, None, &problem);
        }
    }
}
