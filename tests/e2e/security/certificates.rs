//! A throwaway certificate authority.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// The name that a test's node is reached by.
pub const LOOPBACK: &str = "127.0.0.1";

/// Years for a certificate to end in.
pub const FUTURE: i32 = 2200;
pub const PAST: i32 = 2001;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    dir: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("CA {}", fastrand::u64(..)));
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, dir: TempDir::new().unwrap() };
        fs::write(authority.path(), authority.issuer.pem()).unwrap();
        authority
    }

    /// The file that clients are to trust.
    pub fn path(&self) -> String {
        self.dir.path().join("ca.pem").to_str().unwrap().to_owned()
    }

    pub fn node_files(&self) -> [PathBuf; 2] {
        ["node.pem", "node.key"].map(|name| self.dir.path().join(name))
    }

    /// Writes a node's certificate and key, and gives the line of `ems.yaml` that names them.
    pub fn issue(&self, name: &str, ends: i32) -> String {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(ends, 1, 1);
        let (pair, [cert, key]) = (KeyPair::generate().unwrap(), self.node_files());
        fs::write(&cert, params.signed_by(&pair, &self.issuer).unwrap().pem()).unwrap();
        super::site::write_private(&key, &pair.serialize_pem());
        format!("tls: {{cert: {cert:?}, key: {key:?}}}")
    }
}
