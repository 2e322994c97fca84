//! `why` requests that wait for a running partition's CPUs to say what they are doing.

use crate::outbox::{Outbox, failure, refused};
use crate::{Hypervisor, Next};
use alloc::{boxed::Box, vec::Vec};
use cloison_abi::CpuId;
use cloison_protocol::{ActivityCode, CpuSample, Error, ErrorKind, Reply, RequestId, Why};
use core::time::Duration;

const MAX_WAITING: usize = 32;
const POLL: Duration = Duration::from_millis(1);
/// Generous, as an emulated CPU may wait long for the host's scheduler.
const PATIENCE: Duration = Duration::from_secs(2);

struct Waiting {
    request: RequestId,
    why: Box<Why>,
    /// The sequence number of each CPU's sample from before the request.
    stale: Vec<u32>,
    deadline: Duration,
}

#[derive(Default)]
pub(crate) struct Sampling(Vec<Waiting>);

impl Sampling {
    /// Asks each CPU for a sample. [`Self::poll`] adds them to `why`, and answers with it.
    pub(crate) fn begin(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        request: RequestId,
        (mut why, cpus): (Box<Why>, impl Iterator<Item = CpuId>),
        now: Duration,
    ) -> Result<(), Error> {
        if self.0.len() == MAX_WAITING {
            return Err(failure(ErrorKind::Busy, "Too many samples are under way. Try again."));
        }
        let mut stale = Vec::new();
        for cpu in cpus {
            stale.push(hypervisor.cpu(cpu).map_err(refused)?.sample.sequence);
            // A CPU that cannot be asked is reported like one that does not answer.
            let _ = hypervisor.sample_cpu(cpu);
            why.samples.push(CpuSample { cpu: cpu.0, activity: None, rip: 0 });
        }
        self.0.push(Waiting { request, why, stale, deadline: now + PATIENCE });
        Ok(())
    }

    pub(crate) fn poll(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        now: Duration,
        outbox: &mut Outbox,
    ) -> Next {
        let done = |waiting: &mut Waiting| waiting.collect(hypervisor) || now >= waiting.deadline;
        for Waiting { request, why, .. } in self.0.extract_if(.., done) {
            outbox.reply(request, Ok(Reply::Why(why)));
        }
        Next::at((!self.0.is_empty()).then_some(now + POLL))
    }
}

impl Waiting {
    /// Picks up new samples, and says whether all have come.
    fn collect(&mut self, hypervisor: &mut impl Hypervisor) -> bool {
        for (sample, &stale) in self.why.samples.iter_mut().zip(&self.stale) {
            if sample.activity.is_none()
                && let Ok(status) = hypervisor.cpu(CpuId(sample.cpu))
                && status.sample.sequence != stale
            {
                sample.activity = Some(ActivityCode(status.sample.activity));
                sample.rip = status.sample.rip;
            }
        }
        self.why.samples.iter().all(|sample| sample.activity.is_some())
    }
}
