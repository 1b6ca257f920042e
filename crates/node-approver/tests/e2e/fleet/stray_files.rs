//! Files that could put a cluster with a strict file of its own under the lenient default.

use std::os::unix::fs::symlink;
use std::path::Path;

use super::*;

const STRICT: &str = "version: 1";

fn fleet_of(kubeconfigs: &Path, files: &Path) -> Result<Approver> {
    let lenient = json!({"version": 1, "hosts": [{"name": "worker", "addresses": NAMES}]});
    let command = binary().args(["fleet", "--listen", "{listen}", "--kubeconfig-dir"]);
    command.arg(kubeconfigs).arg("--config-dir").arg(files).config(lenient.to_string()).start()
}

#[test]
fn a_copy_of_a_kubeconfig_is_no_second_cluster() -> Result<()> {
    let (prod, kubeconfigs, files) =
        (start_workload()?, tempfile::tempdir()?, tempfile::tempdir()?);
    let other_address = FaultProxy::start(&prod)?;
    let edited = prod.kubeconfig_through(&prod.admin_kubeconfig(), other_address.address())?;
    fs::copy(edited, kubeconfigs.path().join("prod.kubeconfig.bak"))?;
    for name in ["prod.kubeconfig", "old"] {
        fs::copy(prod.admin_kubeconfig(), kubeconfigs.path().join(name))?;
    }
    fs::write(files.path().join("prod.yaml"), STRICT)?;
    let fleet = fleet_of(kubeconfigs.path(), files.path())?;
    wait_served(&fleet, "prod", true)?;
    assert!(!fleet.metrics()?.0.contains("kubeconfig.bak"));
    fleet.wait_log("same API server as prod")?;
    serving(&prod)?.wait_reason("").map(drop)
}

#[test]
fn a_file_that_cannot_be_read_is_not_replaced_by_the_default() -> Result<()> {
    let (prod, kubeconfigs, files) =
        (start_workload()?, tempfile::tempdir()?, tempfile::tempdir()?);
    fs::copy(prod.admin_kubeconfig(), kubeconfigs.path().join("prod"))?;
    let fleet = fleet_of(kubeconfigs.path(), files.path())?;
    wait_served(&fleet, "prod", true)?;

    let target = files.path().join(".strict");
    symlink(&target, files.path().join("prod.yaml"))?;
    wait_served(&fleet, "prod", false)?;
    let request = serving(&prod)?;
    fs::write(&target, STRICT)?;
    request.wait_reason("")?;

    fs::remove_file(&target)?;
    fleet.wait_log("the last good configuration stays in force")?;
    prod.submit(Csr::serving("worker", &NAMES))?.wait_reason("")?;
    assert!(request.is_pending()?);
    Ok(())
}
