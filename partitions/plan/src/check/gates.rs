//! The rules for gates. A direct gate needs the word of both its owner and its caller.

use super::Checker;
use crate::{Error, Size, Subject};
use alloc::{format, string::String, vec::Vec};
use cloison_abi::PAGE_SIZE;
use cloison_abi::gate::{MAX_DATA_SIZE, MAX_GATES, SLOTS};

impl Checker<'_> {
    pub(super) fn gate_count(&mut self) {
        let gates = self.system.gates.len();
        if gates > MAX_GATES {
            refuse!(
                self,
                Subject::System,
                "There are {gates} gates, and the limit is {MAX_GATES}",
                "Export several functions from one gate",
            );
        }
    }

    pub(super) fn gate(&mut self, index: usize) {
        let gate = &self.system.gates[index];
        let (subject, name) = (Subject::Gate(index), gate.name.as_str());
        self.name(subject, name);
        if self.system.gates[..index].iter().any(|other| other.name == name) {
            refuse!(self, subject, "Two gates are named {name}", "Rename one of them");
        }
        let lead = format!("Gate {name} is owned by");
        self.partitions_exist(Subject::GateOwner(index), &lead, [&gate.owner]);

        let subject = Subject::Callers(index);
        self.partitions_exist(subject, &format!("Gate {name} has the caller"), &gate.callers);
        if gate.callers.is_empty() {
            refuse!(self, subject, "Gate {name} has no caller", "List at least one partition");
        } else if let Some(caller) = super::repeated(&gate.callers) {
            refuse!(self, subject, "Gate {name} lists {caller} twice", "List each caller once");
        }
        self.direct(index);

        let (subject, what) = (Subject::GateBuffer(index), format!("The buffer of gate {name}"));
        self.size(subject, &what, Size(gate.buffer), PAGE_SIZE, MAX_DATA_SIZE);
        let (subject, what) = (Subject::GateImage(index), format!("The state of gate {name}"));
        self.size(subject, &what, Size(gate.state), PAGE_SIZE, MAX_DATA_SIZE);
    }

    fn direct(&mut self, index: usize) {
        let gate = &self.system.gates[index];
        let (subject, name, owner) = (Subject::Direct(index), &gate.name, &gate.owner);
        if let Some(stranger) = gate.direct.iter().find(|it| !gate.callers.contains(it)) {
            refuse!(
                self,
                subject,
                "Gate {name} is direct for {stranger}, which is not one of its callers",
                "Add {stranger} to `callers`, or take it out of `direct`",
            );
        }
        for caller in self.system.partitions.iter().filter(|it| gate.direct.contains(&it.name)) {
            if caller.name != *owner && !caller.trusts.contains(owner) {
                let caller = &caller.name;
                refuse!(
                    self,
                    subject,
                    "Gate {name} is direct for {caller}, which does not trust {owner}",
                    "Without the guard, neither is protected from the other. To accept \
                     that, add trusts = [{owner:?}] to [partition.{caller}]",
                );
            }
        }
    }

    /// Checks whom a partition trusts, and how many gates it calls.
    pub(super) fn caller(&mut self, index: usize) {
        let partition = &self.system.partitions[index];
        let name = &partition.name;
        let lead = format!("Partition {name} trusts");
        self.partitions_exist(Subject::Trusts(index), &lead, &partition.trusts);
        let count = self.system.gates.iter().filter(|gate| gate.callers.contains(name)).count();
        if count > SLOTS.into() {
            refuse!(
                self,
                Subject::Partition(index),
                "Partition {name} calls {count} gates, and the limit is {SLOTS}",
                "Export several functions from one gate",
            );
        }
    }

    /// Refuses the first two names that no partition has. `lead` is what precedes one in the cause.
    pub(super) fn partitions_exist<'n>(
        &mut self,
        subject: Subject,
        lead: &str,
        names: impl IntoIterator<Item = &'n String>,
    ) {
        let known = self.system.partitions.iter().map(|it| &it.name).chain(self.beside.partitions);
        for name in names.into_iter().filter(|&name| known.clone().all(|it| it != name)).take(2) {
            let known: Vec<_> = known.clone().map(String::as_str).collect();
            let known = known.join(", ");
            refuse!(
                self,
                subject,
                "{lead} {name}, and there is no such partition",
                "Add it, or name one of these: {known}",
            );
        }
    }
}
