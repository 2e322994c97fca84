//! One partition's life: loaded, started, stopped and started again with what it owns by then.
//!
//! Its devices are reset before each new load, so that none can write to what has been loaded.

use crate::agent::Agent;
use crate::channels::Channels;
use crate::console::Console;
use crate::gates::Gates;
use crate::load::Guest;
use crate::outbox::{Outbox, failure};
use crate::platform::refusal;
use crate::resize::{Estate, Holdings};
use crate::schedule::Backoff;
use crate::{Hypervisor, Next, Ring};
use alloc::{format, string::String};
use cloison_abi::channel::PeerState;
use cloison_abi::hypercall::Error;
use cloison_abi::status::StopReason;
use cloison_abi::{Name, PartitionId};
use cloison_plan::{OnCrash, PartitionPlan};
use cloison_protocol::{self as protocol, ErrorKind, State, Stop};
use core::time::Duration;

/// How long a restart waits, each time that its on-demand channels are still attached.
const DETACH_POLL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
enum Life {
    Running { since: Duration },
    Stopped { restart_at: Option<Duration> },
}

pub(crate) struct Partition<'a, R> {
    pub(crate) id: PartitionId,
    pub(crate) name: Name,
    pub(crate) holdings: Holdings,
    pub(crate) guest: Guest<'a>,
    pub(crate) console: Console,
    /// Present while it runs, if it has a channel to the supervisor.
    pub(crate) agent: Option<Agent<R>>,
    pub(crate) stop: Option<Stop>,
    pub(crate) earlier_crash: Option<Stop>,
    life: Life,
    restarts: u32,
    backoff: Backoff,
}

impl<'a, R: Ring> Partition<'a, R> {
    /// Makes a stopped partition from clean CPUs, memory and devices, which have been set aside.
    pub(crate) fn create(
        hypervisor: &mut impl Hypervisor,
        estate: &mut Estate,
        guest: Guest<'a>,
        plan: &PartitionPlan,
    ) -> Result<Self, String> {
        let refused = refusal("create", &guest.description.name);
        let name = Name::new(&guest.description.name).ok_or(Error::Invalid).map_err(refused)?;
        let id = hypervisor.create_partition(name).map_err(refused)?;
        let kind = (&guest.description, guest.boot.is_linux());
        let holdings = Holdings::create(hypervisor, estate, id, kind, plan)?;
        Ok(Self {
            id,
            name,
            holdings,
            guest,
            console: Console::new(id, name),
            agent: None,
            stop: None,
            earlier_crash: None,
            life: Life::Stopped { restart_at: None },
            restarts: 0,
            backoff: Backoff::default(),
        })
    }

    pub(crate) fn is_running(&self) -> bool {
        matches!(self.life, Life::Running { .. })
    }

    pub(crate) fn has_devices(&self) -> bool {
        !self.holdings.devices().is_empty()
    }

    pub(crate) fn restart_at(&self) -> Option<Duration> {
        match self.life {
            Life::Stopped { restart_at } => restart_at,
            Life::Running { .. } => None,
        }
    }

    pub(crate) fn report(&self) -> protocol::Partition {
        let stop = self.stop.as_ref().filter(|_| !self.is_running());
        protocol::Partition {
            name: self.name.as_str().into(),
            state: match stop {
                _ if self.is_running() => State::Running,
                Some(stop) if is_crash(stop) => State::Crashed,
                _ => State::Stopped,
            },
            stop_reason: stop.map(|stop| stop.reason),
            restarting: self.restart_at().is_some(),
            cpus: self.holdings.cpus().iter().map(|cpu| cpu.0).collect(),
            memory: self.holdings.memory_size(),
            devices: self.holdings.devices().iter().map(|device| device.name.clone()).collect(),
            restarts: self.restarts,
        }
    }

    pub(crate) fn not_running(&self) -> protocol::Error {
        let message = format!("{0} is not running. `cloison why {0}` says why.", self.name);
        failure(ErrorKind::NotRunning, message)
    }

    /// Loads a little more, and says whether it can be started.
    pub(crate) fn load_some(&mut self, hypervisor: &mut impl Hypervisor) -> Result<bool, String> {
        self.guest.follow(&mut self.holdings)?;
        self.guest.load_some(hypervisor, self.id).map_err(refusal("load", self.name.as_str()))
    }

    pub(crate) fn start(
        &mut self,
        hypervisor: &mut impl Hypervisor<Ring = R>,
        channels: &Channels,
        now: Duration,
    ) -> Result<(), String> {
        let refused = refusal("start", self.name.as_str());
        let view = channels.to_agent(self.id);
        let ring = view.map(|view| hypervisor.open_ring(view.slot, &view.entry));
        let ring = ring.transpose().map_err(refused)?;
        self.holdings.before_start();
        self.guest.start(hypervisor, self.id).map_err(refused)?;

        self.agent = ring.map(|ring| Agent::new(self.name, ring));
        self.life = Life::Running { since: now };
        self.restarts = self.restarts.saturating_add(self.stop.is_some().into());
        self.console.announce(self.report());
        Ok(())
    }

    /// Takes note that it has stopped, and decides whether and when it starts again.
    pub(crate) fn stopped(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        channels: &mut Channels,
        stop: Stop,
        now: Duration,
        outbox: &mut Outbox,
    ) {
        let Life::Running { since } = self.life else { return };
        let restart = stop.reason == StopReason::Reset.into()
            || is_crash(&stop) && self.guest.description.on_crash == OnCrash::Restart;
        let restart_at = restart.then(|| now + self.backoff.pause_after(now.saturating_sub(since)));
        self.life = Life::Stopped { restart_at };

        let last_crash = self.stop.take().filter(is_crash).or(self.earlier_crash.take());
        self.earlier_crash = last_crash.filter(|_| !is_crash(&stop));
        self.stop = Some(stop);

        channels.announce(hypervisor, self.id, PeerState::Gone);
        let error = self.not_running();
        if let Some(agent) = self.agent.take() {
            agent.finish(&error, outbox);
        }
        self.console.abandon_input(&error, outbox);
        self.console.mark_stop(hypervisor);
        self.console.announce(self.report());
    }

    /// Resets or loads a little more, and starts it after the last. If that fails, it stays crashed.
    pub(crate) fn restart(
        &mut self,
        hypervisor: &mut impl Hypervisor<Ring = R>,
        channels: &mut Channels,
        gates: &mut Gates,
        estate: &mut Estate,
        now: Duration,
    ) {
        let result = self.holdings.renew(hypervisor, estate, now).and_then(|next| {
            let next = match next {
                Next::Idle if !channels.has_left_all(self.id) => Next::At(now + DETACH_POLL),
                Next::Idle => gates.prepare(hypervisor, self.id, now)?,
                next => next,
            };
            if let Next::At(due) = next {
                // Other partitions have their turn meanwhile.
                self.life = Life::Stopped { restart_at: Some(due) };
                return Ok(());
            }
            if next == Next::Now || !self.load_some(hypervisor)? {
                return Ok(());
            }
            // First, or a peer could take a message from it and find nobody to answer.
            channels.announce(hypervisor, self.id, PeerState::Alive);
            gates.open(hypervisor, channels, self.id)?;
            self.start(hypervisor, channels, now)
        });
        if let Err(message) = result {
            gates.stopped(hypervisor, channels, self.id);
            channels.announce(hypervisor, self.id, PeerState::Gone);
            self.life = Life::Stopped { restart_at: None };
            if let Some(stop) = &mut self.stop {
                stop.restart_error = Some(message);
            }
            self.console.announce(self.report());
        }
    }
}

fn is_crash(stop: &Stop) -> bool {
    use StopReason::{PowerOff, Requested, Reset};
    stop.restart_error.is_some()
        || !matches!(stop.reason.known(), Some(PowerOff | Reset | Requested))
}
