//! With swtpm, cross-checked with tpm2-tools.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use node_approver_proof::tpm::Offer;
use node_approver_proof::{Challenge, PROOF_ANNOTATION, Prover, annotate};
use node_approver_types::KeyId;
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

    /// The key that the TPM derives from this `TPMT_PUBLIC`, by a TPM2_CreatePrimary of our own.
    fn key_of(&self, template: &[u8]) -> Result<KeyId> {
        let start = b"\0\0\x01\x31\x40\0\0\x0b\0\0\0\x09\x40\0\0\x09\0\0\0\0\0\0\x04\0\0\0\0";
        let body = [start, &(template.len() as u16).to_be_bytes()[..], template, &[0; 6]].concat();
        let size = (body.len() as u32 + 6).to_be_bytes();
        let mut socket = UnixStream::connect(self.disk.path("tpm"))?;
        socket.write_all(&[b"\x80\x02", &size[..], &body].concat())?;
        let mut reply = [0; 4096];
        assert!(socket.read(&mut reply)? > 14, "{:x?}", &reply[..10]);
        drop(socket);
        let handle = u32::from_be_bytes(reply[10..14].try_into()?);
        self.tools(&format!("readpublic -c {handle:#x} -f der -o made.der\n"))?;
        Ok(KeyId::of(&fs::read(self.disk.path("made.der"))?))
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

    stage.cluster.create(node("sealed", &[]))?;
    let secret = ["--namespace", NAMESPACE, "create", "secret", "generic", NodeDisk::ACCOUNT];
    stage.cluster.kubectl(&secret)?;
    let drilling = agent(&host).spawn()?;
    drilling.wait_log("the drill has passed")?;
    wait_record(&stage.cluster, "sealed", |it| it["drill"]["byHost"] == true)?;
    let nodes = cli(&stage.cluster, &["nodes", "--no-handshakes"]).output()?.stdout;
    assert!(nodes.lines().nth(1).is_some_and(|row| row.contains("  tpm  ")), "{nodes}");
    drop(drilling);
    stage.cluster.delete(resource::NODES, "sealed")?;

    // It has joined, and later loses all its certificates.
    stage.requests("sealed")?.iter().try_for_each(Request::delete)?;
    stage.locked_out("sealed")?;
    fs::remove_dir_all(host.disk.path("pki"))?;
    succeeds(agent(&host))?;
    stage.assert_admitted("sealed", &host.disk, "tpm")
}

/// The template of an RSA 2048 endorsement key, up to its `unique` field.
fn template(attributes: u32, policy: &str, symmetric: &str) -> Vec<u8> {
    let size = policy.len() / 2;
    let text = format!("0001000b{attributes:08x}{size:04x}{policy}{symmetric}0010080000000000");
    let byte = |at| u8::from_str_radix(text.get(at..at + 2).unwrap(), 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}

#[test]
fn the_endorsement_key_is_the_one_that_its_maker_describes() -> Result<()> {
    const POLICY: &str = "837197674484b3f81a90cc8d46a5d724fd52d76e06520b64f2a1da1b331469aa";
    const AES: &str = "000600800043";
    let (stage, _approver) = Stage::with_approver()?;
    let usual = [template(0x300b2, POLICY, AES), vec![1, 0], vec![0; 256]].concat();
    let own = [template(0x304b2, POLICY, AES), vec![0, 2, 7, 7]].concat();
    let by_password = [template(0x30072, "", AES), vec![0, 0]].concat();
    let nonce = b"the maker's nonce";
    let padded = |template: Vec<u8>| {
        [template, vec![1, 0], nonce.to_vec(), vec![0; 256 - nonce.len()]].concat()
    };
    let (usual_nonce, own_nonce) =
        (padded(template(0x300b2, POLICY, AES)), padded(template(0x304b2, POLICY, AES)));
    // As `swtpm_setup --allow-signing` makes it. Such a key cannot open a challenge.
    let signing = [template(0x600b2, POLICY, "0010"), vec![0, 0]].concat();
    for (name, stored, has_nonce, reader, expected) in [
        ("template", Some(&own), false, "authread", &own),
        ("nonce", None, true, "authread", &usual_nonce),
        ("both", Some(&own), true, "ownerread", &own_nonce),
        ("password", Some(&by_password), false, "authread", &by_password),
        ("signing", Some(&signing), false, "authread", &usual),
    ] {
        let host = Host::new()?;
        let nonce = has_nonce.then_some(&nonce[..]);
        for (index, bytes) in [("0x1c00004", stored.map(Vec::as_slice)), ("0x1c00003", nonce)] {
            // An index that was never written counts as absent.
            let size = bytes.map_or(8, <[u8]>::len);
            host.tools(&format!("nvdefine {index} -s {size} -a ownerwrite|no_da|{reader}"))?;
            if let Some(bytes) = bytes {
                fs::write(host.disk.path("data"), bytes)?;
                host.tools(&format!("nvwrite {index} -C o -i data"))?;
            }
        }
        let line = public_key(&key("tpm", &host.disk, "tpm"))?;
        assert_eq!(line, format!("tpm-ek:sha256:{}", host.key_of(expected)?), "{name}");
        stage.enrol(name, &line)?;
        let agent = stage.agent(&host.disk).arg(key("tpm", &host.disk, "tpm"));
        succeeds(agent.args(["--node-name", name]))?;
    }
    Ok(())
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
        let denied =
            send(name, Offer::new(endorsement.clone(), attestation).prover())?.wait_denied()?;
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
