//! One round of `cargo xtask soak`, and a short one with `--fleet`.

use std::time::Duration;

use crate::support::*;

fn one_round(faults: Vec<Fault>) -> Soak {
    print_logs_on_drop();
    let (binary, chart) = (BINARY.into(), CHART.into());
    Soak { binary, chart, seed: 1, faults, duration: Duration::ZERO, default_lease: false }
}

#[test]
fn nodes_join_and_impostors_do_not_through_every_fault() -> Result<()> {
    let totals = one_round(Fault::ALL.to_vec()).run(|episode| println!("{episode}"))?;
    println!("{totals}");
    assert!(totals.nodes > totals.faults && totals.impostors > 8, "{totals}");
    Ok(())
}

#[test]
fn a_fleet_serves_one_cluster_through_the_faults_of_another() -> Result<()> {
    let chosen = ["proxy-stalls", "proxy-tears-watches", "leader-killed"];
    let outages = Fault::ALL.iter().filter(|it| chosen.contains(&it.name));
    let soak = one_round(outages.chain(Fault::OF_FLEETS).copied().collect());
    let totals = soak.run_fleet(|episode| println!("{episode}"))?;
    println!("{totals}");
    assert!(totals.faults == 5 && totals.nodes > totals.faults, "{totals}");
    Ok(())
}
