//! Lays a guest out for the CPUs and the devices that it will start with.

use super::Holdings;
use crate::devices::Fitting;
use alloc::{format, string::String, vec::Vec};
use cloison_abi::{ApicId, CpuId};
use cloison_loader::{Boot, Layout};
use cloison_plan::{Partition, PartitionPlan};

/// Lays a guest out for a share of the machine. `machine` has every CPU's APIC id.
pub(crate) fn lay_out<'a>(
    description: &Partition,
    boot: Boot<'a>,
    share: &PartitionPlan,
    machine: &[ApicId],
) -> Result<Layout<'a>, String> {
    let devices: Vec<_> = share.devices.iter().map(Fitting::from).collect();
    layout(&description.name, boot, &share.cpus, &devices, machine)
}

fn layout<'a>(
    name: &str,
    boot: Boot<'a>,
    cpus: &[CpuId],
    devices: &[Fitting],
    machine: &[ApicId],
) -> Result<Layout<'a>, String> {
    let wires: Vec<_> = devices.iter().filter_map(Fitting::wire).collect();
    boot.layout_with_devices(cpus, machine, &wires)
        .map_err(|error| format!("Cannot load {name}. {error}"))
}

impl Holdings {
    /// A new layout, if the last one no longer fits. Loading must then begin again.
    pub(crate) fn new_layout<'a>(&mut self, boot: Boot<'a>) -> Result<Option<Layout<'a>>, String> {
        if !self.changed {
            return Ok(None);
        }
        let layout = layout(self.name.as_str(), boot, &self.cpus, self.devices(), &self.apic_ids)?;
        self.changed = false;
        Ok(Some(layout))
    }
}
