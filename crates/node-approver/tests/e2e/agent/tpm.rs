//! With swtpm, cross-checked with tpm2-tools.

use std::os::unix::net::UnixStream;

use node_approver_proof::{Challenge, PROOF_ANNOTATION, Prover, annotate};
use node_approver_types::key::KeyId;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::*;

/// A machine with a TPM on the socket `tpm`.
struct Host {
    _swtpm: Process,
    disk: NodeDisk,
}

impl Host {
    fn new() -> Result<Self> {
        let disk = NodeDisk::new()?;
        let mut swtpm = Tool::Swtpm.command()?;
        swtpm.args(["socket", "--tpm2", "--tpmstate=dir=.", "--flags=not-need-init,startup-clear"]);
        swtpm.args(["--server=type=unixio,path=tpm", "--ctrl=type=unixio,path=tpm.ctrl"]);
        let swtpm = Process::spawn(swtpm.current_dir(disk.path("")), &disk.path("swtpm.log"))?;
        swtpm.wait_until("its socket", || UnixStream::connect(disk.path("tpm")).ok())?;
        Ok(Self { _swtpm: swtpm, disk })
    }

    /// Runs each line. With no resource manager, the keys of one would leave the next no room.
    fn tools(&self, script: &str) -> Result<()> {
        for line in script.replace('\n', "\nflushcontext -t\n").lines() {
            let mut tpm2 = Tool::Tpm2.command()?;
            tpm2.args(line.split_whitespace()).current_dir(self.disk.path(""));
            let output = tpm2.env("TPM2TOOLS_TCTI", "swtpm:path=tpm").output()?;
            anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        Ok(())
    }

    /// The endorsement key and an attestation key, as tpm2-tools make them.
    fn make_keys(&self) -> Result<(Vec<u8>, Vec<u8>)> {
        self.tools(
            "createek -G rsa -c ek.ctx -u ek.der -f der
             createak -C ek.ctx -G ecc -c ak.ctx -u ak.pub\n",
        )?;
        Ok((fs::read(self.disk.path("ek.der"))?, fs::read(self.disk.path("ak.pub"))?[2..].to_vec()))
    }

    fn activate(&self, challenge: &Challenge) -> Result<Vec<u8>> {
        let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
        let (blob, seed) = challenge.credential();
        let header = b"\xba\xdc\xc0\xde\0\0\0\x01".to_vec();
        fs::write(self.disk.path("challenge"), [header, sized(blob), sized(seed)].concat())?;
        self.tools(
            "startauthsession --policy-session -S session
             policysecret -S session -c e
             activatecredential -c ak.ctx -C ek.ctx -i challenge -o secret -P session:session",
        )?;
        Ok(fs::read(self.disk.path("secret"))?)
    }
}

#[test]
fn a_tpm_admits_its_own_host_alone() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let (host, stranger) = (Host::new()?, Host::new()?);
    let line = public_key(&key("tpm", &host.disk, "tpm"))?;
    assert_eq!(line, format!("tpm-ek:sha256:{}", KeyId::of(&host.make_keys()?.0)));
    stage.enrol("sealed", &line)?;
    let agent = |host: &Host| {
        stage.agent(&host.disk).args([&key("tpm", &host.disk, "tpm"), "--node-name=sealed"])
    };
    agent(&stranger).spawn()?.wait_log("is not enrolled")?;
    succeeds(agent(&host))?;
    stage.assert_admitted("sealed", &host.disk, "tpm")?;

    // It has joined, and later loses all its certificates.
    stage.requests("sealed")?.iter().try_for_each(Request::delete)?;
    stage.locked_out("sealed")?;
    fs::remove_dir_all(host.disk.path("pki"))?;
    succeeds(agent(&host))?;
    stage.assert_admitted("sealed", &host.disk, "tpm")
}

#[test]
fn tpm2_tools_open_a_challenge_only_with_both_keys() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let (host, stranger) = (Host::new()?, Host::new()?);
    let ((endorsement, attestation), (_, strangers)) = (host.make_keys()?, stranger.make_keys()?);
    stage.enrol("crossed", &format!("tpm-ek:sha256:{}", KeyId::of(&endorsement)))?;
    let template = Csr::client("crossed").object()?;
    let send = |name: &str, prover: Prover| {
        let mut object = template.clone();
        object["metadata"] = json!({"name": name});
        let csr = node_approver_controller::objects::csr(object.to_string().as_bytes())?;
        let ca = CertificateDer::from_pem_file(stage.cluster.serving_ca_file())?;
        let cluster = [KeyId::of_certificate(&ca).unwrap()];
        let proof = annotate(csr.signed(), &cluster, jiff::Timestamp::now(), &[prover])?;
        object["metadata"]["annotations"] = json!({PROOF_ANNOTATION: proof});
        stage.cluster.impersonating(Identity::bootstrapper()).create(object)?;
        anyhow::Ok(stage.cluster.submitted(name))
    };
    let challenge = |name: &str, attestation: Vec<u8>| {
        let denied = send(name, node_approver_proof::tpm::offer(endorsement.clone(), attestation))?
            .wait_denied()?;
        anyhow::Ok(Challenge::in_message(denied["message"].as_str().unwrap()).unwrap())
    };

    // The host's public key is no secret, and the stranger offers it with a key of its own TPM.
    let mixed = challenge("mixed", strangers)?;
    for tpm in [&stranger, &host] {
        let error = tpm.activate(&mixed).unwrap_err().to_string();
        assert!(error.contains("Esys_ActivateCredential"), "{error}");
    }
    host.tools("flushcontext -t\nflushcontext -l\nflushcontext -s")?;
    let guess = send("guess", node_approver_proof::tpm::answer("mixed", &mixed, &[0; 32])?)?;
    stays_pending(&guess, &["proof-invalid", "the signature is not that key's"])?;

    let own = challenge("own", attestation)?;
    let answer =
        send("answer", node_approver_proof::tpm::answer("own", &own, &host.activate(&own)?)?)?;
    approved(&answer, "with the proof tpm")
}
