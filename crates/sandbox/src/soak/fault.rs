//! The list of faults, and which of them can overlap.

use std::fmt;

use anyhow::Result;

use super::stage::Stage;
use crate::proxy::Trouble;

pub(super) type Strike = fn(&mut Stage) -> Result<()>;

// What one fault takes away while it holds, and another needs to be brought about and noticed.
const NOTHING: u8 = 0;
const EVERYTHING: u8 = u8::MAX;
/// A proxy makes one kind of trouble at a time.
const PROXIES: u8 = 1;
/// To cut them would end a silence.
const CONNECTIONS: u8 = 1 << 1;
const REPLICAS: u8 = 1 << 2;
/// The replicas' rights, and the Machine API.
const SOURCES: u8 = 1 << 3;
const APPROVALS: u8 = 1 << 4;
/// Every fault takes this.
const CALM: u8 = 1 << 5;
const TRAFFIC: u8 = PROXIES | CONNECTIONS | APPROVALS;

/// A way to hurt the approver, which ends by undoing itself.
#[derive(Clone, Copy)]
pub struct Fault {
    pub name: &'static str,
    pub(super) strike: Strike,
    takes: u8,
    needs: u8,
    /// The fault that strikes while this one holds.
    pub(super) second: Option<(&'static str, Strike)>,
}

impl Fault {
    pub const ALL: &[Self] = &[
        Self::new("api-server-killed", Stage::kill_api_server, NOTHING, NOTHING),
        Self::new("cold-start", Stage::start_cold, REPLICAS, CALM),
        Self::new("etcd-compacted", Stage::compact_etcd, EVERYTHING, TRAFFIC),
        Self::new("proxy-stalls", Stage::stall, EVERYTHING, TRAFFIC),
        Self::of_proxy("proxy-drops", |stage| stage.disturb(Trouble::Drop)),
        Self::of_proxy("proxy-loses-answers", |stage| stage.disturb(Trouble::LoseAnswers)),
        Self::of_proxy("proxy-tears-watches", Stage::tear_watches),
        Self::of_proxy("proxy-answers-429", |stage| stage.disturb(Trouble::Answer(429))),
        Self::of_proxy("proxy-answers-500", |stage| stage.disturb(Trouble::Answer(500))),
        Self::new("proxy-falls-silent", Stage::silence, CONNECTIONS, CALM),
        Self::new("leader-killed", Stage::kill_leader, REPLICAS, REPLICAS),
        Self::new("leader-stopped", Stage::stop_leader, REPLICAS, REPLICAS),
        Self::new("leader-paused", Stage::pause_leader, REPLICAS, REPLICAS | TRAFFIC),
        Self::new("two-leaders", Stage::add_second_leader, REPLICAS, REPLICAS | TRAFFIC),
        Self::new("token-rotated", Stage::rotate_token, NOTHING, CONNECTIONS),
        Self::new("api-ca-rotated", Stage::rotate_api_ca, NOTHING, REPLICAS | CONNECTIONS),
        Self::of_source("machine-api-removed", Stage::remove_machine_api, NOTHING),
        Self::new("machine-undecodable", Stage::spoil_machine, EVERYTHING, TRAFFIC),
        Self::of_source(
            "machines-forbidden",
            |stage| stage.forbid("machine.openshift.io", "machines"),
            CONNECTIONS,
        ),
        Self::of_source("nodes-forbidden", |stage| stage.forbid("", "nodes"), CONNECTIONS),
        Self::of_source(
            "approval-forbidden",
            |stage| stage.forbid("certificates.k8s.io", "certificatesigningrequests/approval"),
            TRAFFIC,
        ),
    ];

    /// Those that only [`Soak::run_fleet`](super::Soak::run_fleet) can apply.
    pub const OF_FLEETS: &[Self] = &[
        Self::new("cluster-removed", Stage::remove_cluster, EVERYTHING, REPLICAS | CONNECTIONS),
        Self::new("kubeconfig-rotated", Stage::rotate_kubeconfig, REPLICAS, REPLICAS | TRAFFIC),
    ];

    const fn new(name: &'static str, strike: Strike, takes: u8, needs: u8) -> Self {
        Self { name, strike, takes: takes | CALM, needs, second: None }
    }

    const fn of_proxy(name: &'static str, strike: Strike) -> Self {
        Self::new(name, strike, PROXIES | APPROVALS, TRAFFIC)
    }

    const fn of_source(name: &'static str, strike: Strike, needs: u8) -> Self {
        Self::new(name, strike, SOURCES | APPROVALS, SOURCES | needs)
    }

    /// Gives each fault the next one that it can overlap with, if there is one.
    pub(super) fn pair(mut faults: Vec<Self>) -> Vec<Self> {
        let mut paired = Vec::new();
        while let Some(one) = faults.pop() {
            let mut partners = faults.iter().enumerate();
            let found = partners.find_map(|(at, &it)| Some((at, one.with(it).or(it.with(one))?)));
            paired.push(found.map_or(one, |(at, both)| {
                faults.remove(at);
                both
            }));
        }
        paired
    }

    fn with(self, second: Self) -> Option<Self> {
        let both = Self { second: Some((second.name, second.strike)), ..self };
        (self.takes & second.needs == 0).then_some(both)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.second {
            Some((second, _)) => f.pad(&format!("{} + {second}", self.name)),
            None => f.pad(self.name),
        }
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_has_each_fault_once_and_most_overlap() {
        let mut faults = [Fault::ALL, Fault::OF_FLEETS].concat();
        for seed in 0..100 {
            fastrand::Rng::with_seed(seed).shuffle(&mut faults);
            let round = Fault::pair(faults.clone());
            let seconds = Vec::from_iter(round.iter().filter_map(|it| Some(it.second?.0)));
            let struck = Vec::from_iter(round.iter().map(|it| it.name).chain(seconds.clone()));
            assert!(faults.iter().all(|it| struck.contains(&it.name)), "{round:?}");
            assert!(struck.len() == faults.len() && seconds.len() > faults.len() / 4, "{round:?}");
        }
    }

    /// Or a takeover's time would be that of two faults.
    #[test]
    fn faults_of_the_leader_do_not_overlap() {
        let faults = Fault::ALL.iter().copied().filter(|it| it.name.contains("leader"));
        assert_eq!(Fault::pair(faults.collect()).len(), 4);
    }
}
