//! `serve`: runs the supervisor's commands, several at once, in one thread.
//!
//! Output is read only while nothing waits for room in the ring, so a command that prints faster
//! than the supervisor reads blocks on its pipe, and memory stays bounded.

use crate::job::Job;
use anyhow::Result;
use cloison_linux::ipc::Transport;
use cloison_linux::{Channel, Interest};
use cloison_protocol::ExecEnd;
use cloison_protocol::agent::{FromAgent, JobId, ToAgent, VERSION};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::mem;

/// Each job holds three descriptors, and a process may have 1,024 by default.
const MAX_JOBS: usize = 256;
/// What a shell exits with.
const NOT_FOUND: u8 = 127;
const NOT_EXECUTABLE: u8 = 126;

#[derive(Default)]
struct Server {
    jobs: BTreeMap<JobId, Job>,
    /// Jobs of an earlier supervisor, which have been killed and have yet to be reaped.
    orphans: Vec<Job>,
    outbox: VecDeque<Vec<u8>>,
}

/// Returns only with an error.
pub fn serve(channel: &mut Channel<impl Transport>) -> Result<()> {
    // The greeting tells the supervisor that requests to an earlier agent are void.
    channel.discard_backlog(None)?;
    let mut server = Server::default();
    server.post(&FromAgent::Hello { version: VERSION })?;
    loop {
        while let Some(message) = channel.try_receive()? {
            if let Some(request) = ToAgent::decode(&message) {
                server.obey(request)?;
            }
        }
        while let Some(message) = server.outbox.front()
            && channel.try_send(message)?
        {
            server.outbox.pop_front();
        }

        if let Some(stuck) = server.outbox.front() {
            channel.poll(Interest::Either(stuck.len()), &[], None)?;
        } else if !server.collect_reports()? {
            let jobs = server.jobs.values().chain(&server.orphans);
            let descriptors: Vec<_> = jobs.flat_map(Job::descriptors).collect();
            channel.poll(Interest::Receive, &descriptors, None)?;
        }
    }
}

impl Server {
    fn obey(&mut self, request: ToAgent) -> Result<()> {
        match request {
            ToAgent::Exec { job, argv, credit } => {
                if let Err(error) = self.start(job, &argv, credit) {
                    let missing = error.kind() == ErrorKind::NotFound;
                    let status = if missing { NOT_FOUND } else { NOT_EXECUTABLE };
                    let program = argv.first().map_or("", String::as_str);
                    let message = format!("cannot run {program:.256}: {error}");
                    self.post(&FromAgent::Ended {
                        job,
                        end: ExecEnd::NotStarted { status, message },
                    })?;
                }
            }
            ToAgent::Credit { job, bytes } => {
                self.jobs.entry(job).and_modify(|job| job.add_credit(bytes));
            }
            ToAgent::Cancel { job } => {
                self.jobs.entry(job).and_modify(Job::cancel);
            }
            ToAgent::Reset => {
                self.jobs.values_mut().for_each(Job::cancel);
                self.orphans.extend(mem::take(&mut self.jobs).into_values());
                self.outbox.clear();
                self.post(&FromAgent::Hello { version: VERSION })?;
            }
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self, id: JobId, argv: &[String], credit: u32) -> io::Result<()> {
        if self.jobs.len() >= MAX_JOBS {
            return Err(io::Error::other(format!("{MAX_JOBS} commands are running already")));
        }
        self.jobs.insert(id, Job::start(id, argv, credit)?);
        Ok(())
    }

    /// Takes at most one report from each job, and returns whether there were any.
    fn collect_reports(&mut self) -> Result<bool> {
        self.orphans.retain_mut(|job| matches!(job.report(), Ok(None)));
        let reports = self.jobs.values_mut().filter_map(|job| job.report().transpose());
        let reports = reports.collect::<io::Result<Vec<_>>>()?;
        for report in &reports {
            if let FromAgent::Ended { job, .. } = report {
                self.jobs.remove(job);
            }
            self.post(report)?;
        }
        Ok(!reports.is_empty())
    }

    fn post(&mut self, message: &FromAgent) -> Result<()> {
        self.outbox.push_back(message.encode()?);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
