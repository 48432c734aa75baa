//! Gives tests a temporary folder of certificates and tokens, and loads configs that name them.

use std::fs;

use tempfile::TempDir;

use super::{Config, ConfigError};

pub const TOKEN: &str = "0123456789abcdef0123456789abcdef";
pub const TLS: &str = "tls: {cert: node.pem, key: node.key}";

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let write = |name: &str, text: &str| fs::write(dir.path().join(name), text).unwrap();
        for name in ["node", "other"] {
            let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
            write(&format!("{name}.pem"), &made.cert.pem());
            write(&format!("{name}.key"), &made.signing_key.serialize_pem());
        }
        write("a.token", TOKEN);
        write("copy.token", &format!("{TOKEN}\r\n"));
        write("b.token", "another-token-of-enough-length");
        write("c.token", "a-third-token-of-enough-length");
        write("bad.token", &format!("{TOKEN} {TOKEN}"));
        Self(dir)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    #[track_caller]
    pub fn load(&self, text: &str) -> Config {
        Config::parse(text, &self.0.path().join("ems.yaml"), None).unwrap()
    }

    /// Adds a stream named `trades`.
    pub fn parse(&self, text: &str) -> Result<Config, ConfigError> {
        let text = format!("{text}\nstreams: [{{name: trades}}]");
        Config::parse(&text, &self.0.path().join("ems.yaml"), None)
    }

    #[track_caller]
    pub fn refuses(&self, text: &str, line: usize, part: &str) {
        let error = self.parse(text).unwrap_err();
        assert!(error.line == Some(line) && error.message.contains(part), "{error}");
        assert!(!error.message.contains(TOKEN), "{error}");
    }
}
