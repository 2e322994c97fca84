//! The real devices that the supervisor drives: uplinks, and disks that are sliced.

use crate::Hypervisor;
use crate::devices::Fitting;
use crate::reserve::Reserve;
use alloc::{collections::BTreeMap, rc::Rc, string::String};
use cloison_abi::machine::slot::FIRST_DEVICE;
use cloison_abi::{Name, PartitionId};
use cloison_plan::{SUPERVISOR_NAME, Selector};
use core::any::Any;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Drive {
    pub(super) fitting: Fitting,
    pub(super) selector: Selector,
    /// Dropping the last share of it leaves the device quiet.
    #[serde(skip)]
    pub(super) driver: Option<Rc<dyn Any>>,
}

/// By their names.
#[derive(Default)]
pub(super) struct Drives(pub(super) BTreeMap<String, Drive>);

impl Drives {
    /// Takes a device that has been reset.
    pub(super) fn take(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        reserve: &mut Reserve,
        drive: Drive,
    ) -> Result<(), String> {
        // The first is the link's. There are more slots than drives.
        let mut slots = FIRST_DEVICE + 1..32;
        let slot = slots.find(|&slot| self.0.values().all(|it| it.fitting.slot() != Some(slot)));
        let fitting = drive.fitting.moved_to(slot.unwrap_or(0), 0);
        (hypervisor.assign_device(PartitionId::SUPERVISOR, fitting.id(), &fitting.request()))
            .map_err(|error| fitting.refusal("the supervisor", error))?;
        reserve.set_holder(fitting.id(), Name::new(SUPERVISOR_NAME));
        self.0.insert(fitting.name.clone(), Drive { fitting, ..drive });
        Ok(())
    }
}

impl Drive {
    /// Gives it up. It is free once the supervisor has settled.
    pub(super) fn release(self, hypervisor: &mut impl Hypervisor, reserve: &mut Reserve) {
        drop(self.driver);
        // It fails only if the device is not the supervisor's.
        let _ = hypervisor.release_device(PartitionId::SUPERVISOR, self.fitting.id());
        reserve.set_holder(self.fitting.id(), None);
    }
}
