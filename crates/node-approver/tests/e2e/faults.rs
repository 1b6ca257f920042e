//! One round of `cargo xtask soak`.

use std::time::Duration;

use crate::support::*;

#[test]
fn nodes_join_and_impostors_do_not_through_every_fault() -> Result<()> {
    print_logs_on_drop();
    let soak = Soak {
        binary: BINARY.into(),
        chart: CHART.into(),
        seed: 1,
        faults: Fault::ALL.to_vec(),
        duration: Duration::ZERO,
        default_lease: false,
    };
    let totals = soak.run(|episode| println!("{episode}"))?;
    println!("{totals}");
    assert!(totals.nodes > totals.faults && totals.impostors > 8, "{totals}");
    Ok(())
}
