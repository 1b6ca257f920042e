//! One contender alone with the cluster, and the loads it is given.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use node_approver_sandbox::{Approver, Csr, resource};
use serde_json::Value;

use super::floor::Floor;
use super::observer::{Milestone, Observer};
use super::stage::{Prepared, Stage, in_parallel};
use crate::bench::fleet::Member;
use crate::bench::usage::processor_time;

/// Unmeasured requests at the start of a turn, which open connections on both sides.
const WARM_UP: u32 = 32;
/// The number of the first address that no Node has.
const SPARE_ADDRESSES: u32 = 2_000_000;

enum Runner {
    Floor { _running: Floor },
    Product(Approver),
}

pub struct Turn<'a> {
    stage: &'a Stage,
    observer: Observer,
    runner: Runner,
    /// Makes the valid requests.
    pub load: fn(&Member) -> Csr,
    /// From the start of the approver's process to its approval of a waiting request.
    pub first_approval: Duration,
    /// The approver's own processor time until then.
    pub start_effort: Duration,
}

impl<'a> Turn<'a> {
    pub fn floor(stage: &'a Stage) -> Result<Self> {
        let runner = Runner::Floor { _running: Floor::start(&stage.as_approver)? };
        let observer = Observer::start(stage)?;
        let mut turn = Self {
            stage,
            observer,
            runner,
            load: Member::serving_request,
            first_approval: Duration::ZERO,
            start_effort: Duration::ZERO,
        };
        turn.burst(WARM_UP)?;
        Ok(turn)
    }

    pub fn product(stage: &'a Stage) -> Result<Self> {
        let mut observer = Observer::start(stage)?;
        let waiting = stage.prepare(stage.next_member().serving_request())?;
        stage.submit(&waiting)?;
        let start = Instant::now();
        let approver = stage.command.spawn()?;
        let approved = observer.wait(&waiting.name, Milestone::Approved);
        let first_approval = approved.with_context(|| log_of(&approver))? - start;
        let start_effort = processor_time(approver.pid())?;
        approver.wait_ready()?;
        let mut turn = Self {
            stage,
            observer,
            runner: Runner::Product(approver),
            load: Member::serving_request,
            first_approval,
            start_effort,
        };
        turn.burst(WARM_UP)?;
        Ok(turn)
    }

    /// Does `work`, stops the contender and leaves the cluster without requests.
    pub fn then<T>(mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = work(&mut self);
        let result = match self.runner {
            Runner::Floor { _running } => result?,
            Runner::Product(approver) => {
                let result = result.with_context(|| log_of(&approver))?;
                // Gracefully, so that it gives up its Lease.
                approver.stop()?;
                result
            }
        };
        self.stage.delete_all(resource::CSRS)?;
        Ok(result)
    }

    /// The API server drops a watch that falls behind, as ours does in a flood.
    pub fn observe_anew(&mut self) -> Result<()> {
        Observer::start(self.stage).map(|observer| self.observer = observer)
    }

    pub fn approver(&self) -> Result<&Approver> {
        match &self.runner {
            Runner::Product(approver) => Ok(approver),
            Runner::Floor { .. } => anyhow::bail!("it is the floor's turn"),
        }
    }

    /// From sending the request to seeing it approved. Returns once the signer is done too.
    pub fn time(&mut self, request: &Prepared) -> Result<Duration> {
        let start = Instant::now();
        self.stage.submit(request)?;
        self.until_approved(request, start)
    }

    pub fn one_at_a_time(&mut self, count: u32) -> Result<Vec<Duration>> {
        self.valid_requests(count)?.iter().map(|request| self.time(request)).collect()
    }

    /// From sending the first request to seeing the last approval.
    pub fn burst(&mut self, count: u32) -> Result<Duration> {
        let (stage, requests) = (self.stage, self.valid_requests(count)?);
        let start = Instant::now();
        in_parallel(&requests, |request| stage.submit(request))?;
        let mut longest = Duration::ZERO;
        for request in &requests {
            longest = longest.max(self.until_approved(request, start)?);
        }
        Ok(longest)
    }

    /// From sending the update that gives a Machine an address, to the approval that waited for it.
    pub fn machine_updates(&mut self, count: u32) -> Result<Vec<Duration>> {
        let mut held = Vec::new();
        for member in Vec::from_iter((0..count).map(|_| self.stage.next_member())) {
            let spare = Member::new(SPARE_ADDRESSES + self.stage.serial()).address;
            let names = [member.name.as_str(), &member.address, &spare];
            let request = self.stage.prepare(Csr::serving(&member.name, &names))?;
            self.stage.submit(&request)?;
            let machine = Value::from(member.machine().addresses(&[&spare]));
            let status = machine.get("status").context("the Machine has no status")?.clone();
            held.push((member, status, request));
        }
        for (.., request) in &held {
            self.observer.wait(&request.name, Milestone::Explained)?;
        }
        let update = |(member, status, request): (Member, Value, Prepared)| {
            let start = Instant::now();
            self.stage.patch_status(resource::OPENSHIFT_MACHINES, &member.name, status)?;
            self.until_approved(&request, start)
        };
        held.into_iter().map(update).collect()
    }

    fn valid_requests(&self, count: u32) -> Result<Vec<Prepared>> {
        (0..count).map(|_| self.stage.prepare((self.load)(&self.stage.next_member()))).collect()
    }

    fn until_approved(&mut self, request: &Prepared, start: Instant) -> Result<Duration> {
        let approved = self.observer.wait(&request.name, Milestone::Approved)?;
        self.observer.wait(&request.name, Milestone::Issued)?;
        approved.checked_duration_since(start).context("it was approved before its time")
    }
}

fn log_of(approver: &Approver) -> String {
    let log = approver.log();
    let mut lines: Vec<&str> = log.lines().rev().take(10).collect();
    lines.reverse();
    format!("the approver's log ends with:\n{}\n", lines.join("\n"))
}
