//! Generates the private CA, the node's TLS certificate and the token for `tpo init --secure`.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::anyhow;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Apple's systems refuse a server's certificate that lasts more than 825 days.
const NODE_DAYS: u32 = 730;
/// The CA outlasts the node's certificate, so that a renewal changes nothing on the clients.
const CA_DAYS: u32 = 3650;

/// Two certificates and their keys, in PEM.
pub struct Certificates {
    pub ca: String,
    pub ca_key: String,
    pub node: String,
    pub node_key: String,
}

/// The node's certificate is for these names or addresses, and for loopback.
pub fn certify(hosts: &[String]) -> anyhow::Result<Certificates> {
    // A unique name lets a client trust the CAs of several nodes at once.
    let mut ca = params(&format!("tpo CA {:08x}", fastrand::u32(..)), Vec::new(), CA_DAYS)?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let ca_key = KeyPair::generate()?;

    let loopback = ["localhost", "127.0.0.1"].map(String::from);
    let others = hosts.iter().filter(|host| !loopback.contains(host));
    let mut node = params("tpo node", others.chain(&loopback).cloned().collect(), NODE_DAYS)?;
    node.is_ca = IsCa::ExplicitNoCa;
    node.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    node.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    node.use_authority_key_identifier_extension = true;
    let node_key = KeyPair::generate()?;

    Ok(Certificates {
        ca: ca.self_signed(&ca_key)?.pem(),
        node: node.signed_by(&node_key, &Issuer::from_params(&ca, &ca_key))?.pem(),
        ca_key: ca_key.serialize_pem(),
        node_key: node_key.serialize_pem(),
    })
}

/// Valid from yesterday, for a client whose clock is behind.
fn params(subject: &str, hosts: Vec<String>, days: u32) -> anyhow::Result<CertificateParams> {
    let now =
        rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(UNIX_EPOCH.elapsed()?.as_secs());
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, subject);
    (params.not_before, params.not_after) = (now - DAY, now + DAY * days);
    Ok(params)
}

/// Returns a random token as the one line of a token file.
pub fn token() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(bytes.map(|byte| format!("{byte:02x}")).concat() + "\n")
}
