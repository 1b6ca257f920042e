//! Sets the cluster's figures against their targets.

use std::time::Duration;

use super::audit::Class;
use super::flood::Flood;
use super::idle::{self, Heartbeats};
use super::{AUDITED, Figures, JUNK_PER_NODE, SMALL, Samples};
use crate::bench::report::{MIB, Table, count, median, size, time};

const MEMORY_TARGET: u64 = 20 * MIB;
const FLOOD_TARGET: u64 = 64 * MIB;

impl Figures {
    pub(super) fn table(&self) -> Table {
        let mut table = Table::new("Cluster");
        self.speed(&mut table);
        self.requests(&mut table);
        self.footprint(&mut table);
        table
    }

    fn speed(&self, table: &mut Table) {
        let Self { floor, product, junk, .. } = self;
        let rates = |side: &Samples| {
            format!("{:.0}", f64::from(self.burst()) / median(&side.bursts).as_secs_f64())
        };
        table
            .row(format!("Approvals a second, burst of {}", count(self.burst())), rates(product))
            .baseline(format!("floor: {}", rates(floor)))
            .at_least(0.95, median(&floor.bursts).div_duration_f64(median(&product.bursts)));

        let mut compare = |measure: &str, ours: &[_], baseline: &str, theirs: &[_], limit| {
            let (ours, theirs) = (median(ours), median(theirs));
            table
                .row(measure, time(ours))
                .baseline(format!("{baseline}: {}", time(theirs)))
                .at_most(limit, ours.div_duration_f64(theirs));
        };
        let small = format!("at {SMALL} nodes");
        let behind = format!("Latency behind {} junk requests", count(self.nodes * JUNK_PER_NODE));
        let (latency, small_latency) = (&product.latency, &product.small_latency);
        compare("Latency, create to approved", latency, "floor", &floor.latency, 1.1);
        compare(&format!("The same {small}"), small_latency, "floor", &floor.small_latency, 1.1);
        compare("Latency against cluster size", latency, &small, small_latency, 1.2);
        compare("Its own processor time for one", &self.effort, &small, &self.small_effort, 1.2);
        compare("Machine updated to approved", &self.machine_updates, "floor", &floor.latency, 2.0);
        compare(&behind, &junk.behind, "quiet", &junk.quiet, 2.0);
        compare("Latency behind the flood", &self.flood.latency, "quiet", &junk.quiet, 2.0);

        let slowest =
            |samples: &[Duration]| time(samples.iter().copied().max().unwrap_or_default());
        table
            .row("The slowest behind the junk", slowest(&junk.behind))
            .baseline(format!("quiet: {}", slowest(&junk.quiet)));
        table.row("Latency of a client request", time(median(&self.client_latency)));
    }

    fn requests(&self, table: &mut Table) {
        let in_bursts = self.burst() * self.product.bursts.len() as u32;
        let audited = [
            ("a serving approval", &self.serving, AUDITED, 1),
            ("a client approval", &self.client, AUDITED, 3),
            ("an approval in a burst", &self.in_bursts, in_bursts, 1),
        ];
        for (what, tally, approvals, limit) in audited {
            let requests = tally.count(Class::Approving);
            let each = f64::from(requests) / f64::from(approvals);
            let value = format!("{each:.2}: {}", tally.describe(&[Class::Approving]));
            table
                .row(format!("API requests on the way to {what}"), value)
                .target(format!("at most {limit}"), (1..=approvals * limit).contains(&requests));
        }
        let lists: u32 = audited.iter().map(|(_, tally, ..)| tally.count(Class::List)).sum();
        table.row("Lists during all those", lists.to_string()).target("none", lists == 0);
        let rest = [Class::List, Class::BackgroundWrite, Class::OwnLease, Class::Other];
        for (what, tally) in [("serving", &self.serving), ("client", &self.client)] {
            let measure = format!("Background requests, with and after {AUDITED} {what} approvals");
            table.row(measure, tally.describe(&rest));
        }
        table.row("Background requests during the bursts", self.in_bursts.describe(&rest));
    }

    fn footprint(&self, table: &mut Table) {
        for (state, peak) in
            [("no records yet", self.memory_without_records), ("every node recorded", self.memory)]
        {
            table
                .row(format!("Peak memory, {state}"), size(peak))
                .target(format!("at most {} MiB", MEMORY_TARGET / MIB), peak <= MEMORY_TARGET);
        }
        table.row("Peak memory with the junk", size(self.junk.memory));
        let Flood { before, peak, after, .. } = self.flood;
        table
            .row("Peak memory under the flood", size(peak))
            .target("at most 64 MiB", peak <= FLOOD_TARGET);
        table
            .row("Memory once the flood is deleted", size(after))
            .baseline(format!("before: {}", size(before)));

        let (idle, seconds) = (&self.idle, idle::LENGTH.as_secs());
        let writes = [Class::Approving, Class::BackgroundWrite];
        table
            .row(format!("Idle for {seconds} s: writes"), idle.requests.describe(&writes))
            .baseline(format!("Lease: {}", idle.requests.describe(&[Class::OwnLease])))
            .target("only the Lease", writes.iter().all(|class| idle.requests.count(*class) == 0));
        table.row("Idle: reads", idle.requests.describe(&[Class::List, Class::Other]));
        table
            .row("Idle: share of a core", format!("{:.2}%", idle.share_of_a_core * 100.0))
            .target("under 1%", idle.share_of_a_core < 0.01);
        let sent = |beats: &Heartbeats| format!("{} of {}", count(beats.sent), count(beats.due));
        let (renewals, updates) = (sent(&idle.renewals), sent(&idle.status_updates));
        table.row("Idle: heartbeats sent", format!("{renewals} Leases, {updates} Node statuses"));
    }
}
