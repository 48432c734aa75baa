//! `tpo init` writes a starter `ems.yaml` and, with `--secure`, its certificates and secrets.

mod secrets;

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::failure::{Usage, note};

const PUBLIC: u32 = 0o644;
const PRIVATE: u32 = 0o600;

const HEADING: &str = "\
# A tpo node. `tpo check ems.yaml` prints every setting, and `tpo reload` applies a change.
# Paths start from this file's directory. Remove the # from an example to switch it on.

# Each stream's log is the directory logRoot/NAME.
#logRoot: ./tpo-data
";

const SECURITY: &str = r#"
tls: {cert: node.pem, key: node.key}

# What is not granted is refused. "*" is every stream, group or name, and ">" every subject.
users:
  - name: admin
    tokenFile: admin.token
    publish: {"*": [">"]}
    subscribe: {"*": [">"]}
    groups: ["*"]
    names: ["*"]
    bus: {publish: [">", "_LOCAL.>"], subscribe: [">", "_LOCAL.>", "_RV.>"], names: ["*"], groups: ["*"]}
    admin: true
  # Make a token with: (umask 077; openssl rand -hex 32 > feed.token)
  #- {name: feed, tokenFile: feed.token, publish: {default: ["STOCK.>"]}}
"#;

const STREAMS: &str = "
# Each stream gets its own process.
streams:
  - name: default
    # A worker takes a free port unless it is given one, as a firewall needs.
    #port: 7401
    # Without retention, a log grows until the disk is full.
    #retention: {age: 7d, size: 50GiB}
";

const BUS: &str = r#"
# The bus carries messages by subject, and keeps none. Remove this key to run no bus daemon.
bus:
  # Without this, nothing leaves the host.
  #network: "eth0;239.1.1.1"
  # Encrypts and authenticates the datagrams. Every node on the network needs the same file.
"#;

const KEY_EXAMPLE: &str = "  # Make it with: (umask 077; openssl rand -hex 32 > bus.key)
  #   keyFile: bus.key
";

#[derive(clap::Args)]
pub struct Args {
    /// The directory to write into, which is made if need be
    #[arg(default_value = ".")]
    dir: PathBuf,

    /// Also make a CA, the node's certificate, a first user with its token, and the bus's key
    #[arg(long)]
    secure: bool,

    /// A name or address by which other hosts reach the node; the first is advertised
    #[arg(long = "host", value_name = "NAME", requires = "secure", value_parser = host)]
    hosts: Vec<String>,
}

/// A file's name, contents and permissions.
type NewFile = (&'static str, String, u32);

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut files = Vec::new();
    if args.secure {
        let made = secrets::certify(&args.hosts).context("cannot make a certificate")?;
        files.extend([
            ("ca.pem", made.ca, PUBLIC),
            ("ca.key", made.ca_key, PRIVATE),
            ("node.pem", made.node, PUBLIC),
            ("node.key", made.node_key, PRIVATE),
            ("admin.token", secrets::token()?, PRIVATE),
            ("bus.key", secrets::token()?, PRIVATE),
        ]);
    }
    files.push(("ems.yaml", configuration(&args), PUBLIC));
    create_all(&args.dir, &files)?;
    let names: Vec<_> = files.iter().map(|file| file.0).collect();
    note(format_args!("wrote {} in {}", names.join(", "), args.dir.display()));
    Ok(write!(std::io::stdout(), "{}", next_steps(&args))?)
}

fn host(text: &str) -> Result<String, String> {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
            && label.trim_matches('-') == label
    };
    // A name that ends in a number is a mistyped address, which no client would verify.
    let is_name = text.len() <= 253
        && text.split('.').all(is_label)
        && text.rsplit('.').next().is_some_and(|last| last.contains(|c: char| !c.is_ascii_digit()));
    match text.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) if !ip.to_canonical().is_unspecified() => Ok(ip.to_string()),
        Err(_) if is_name => Ok(text.to_ascii_lowercase()),
        _ => Err("give the name or address that clients connect to, with no port".to_owned()),
    }
}

fn configuration(args: &Args) -> String {
    let network = match args.hosts.first() {
        Some(name) => format!(
            "\n# The node listens on every address, and gives clients a name that node.pem is for.\n\
             host: {}\nadvertise: \"{name}\"\n",
            if args.hosts.iter().any(|host| host.contains(':')) { "\"::\"" } else { "0.0.0.0" }
        ),
        None => "\n# Any address beyond loopback needs tls and users: see `tpo init --help`.\n\
                 host: 127.0.0.1\n"
            .to_owned(),
    };
    let (security, key) =
        if args.secure { (SECURITY, "  keyFile: bus.key\n") } else { ("", KEY_EXAMPLE) };
    [HEADING, &network, security, STREAMS, BUS, key].concat()
}

/// Writes every file or none, and replaces nothing.
fn create_all(dir: &Path, files: &[NewFile]) -> anyhow::Result<()> {
    let mut paths = files.iter().rev().map(|file| dir.join(file.0));
    if let Some(path) = paths.find(|path| path.symlink_metadata().is_ok()) {
        let advice = "nothing was written. Move it away, or give another directory";
        return Err(Usage(format!("{} already exists; {advice}", path.display())).into());
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let mut created = Vec::new();
    let outcome = files.iter().try_for_each(|(name, text, mode)| {
        let path = dir.join(name);
        let opened = OpenOptions::new().write(true).create_new(true).mode(*mode).open(&path);
        let written = opened.and_then(|mut file| {
            created.push(path.clone());
            file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
        });
        written.with_context(|| format!("cannot write {}", path.display()))
    });
    if outcome.is_err() {
        created.iter().for_each(|path| drop(fs::remove_file(path)));
    }
    outcome
}

fn next_steps(args: &Args) -> String {
    let path = |name| for_shell(&args.dir.join(name));
    let (place, flags) = match args.hosts.first() {
        Some(name) => {
            let is_ipv6 = name.contains(':');
            let node = if is_ipv6 { format!("'[{name}]:7300'") } else { format!("{name}:7300") };
            let flags = format!(" --discovery {node} --ca ca.pem --token-file admin.token");
            ("on any host that has copies of ca.pem and admin.token", flags)
        }
        None if args.secure => {
            let flags = format!(" --ca {} --token-file {}", path("ca.pem"), path("admin.token"));
            ("in another terminal", flags)
        }
        None => ("in another terminal", String::new()),
    };
    format!(
        "Start the node:\n  tpo start {}\nThen, {place}:\n  tpo pub default STOCK.IBM 231.4{flags}\n  \
         tpo sub default --from earliest{flags}\n",
        path("ems.yaml")
    )
}

fn for_shell(path: &Path) -> String {
    let text = path.strip_prefix(".").unwrap_or(path).to_string_lossy();
    if text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        text.into_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
