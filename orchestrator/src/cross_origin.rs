//! Checks the `Origin` and `Host` headers, so that a web page that the operator happens to open
//! cannot call the node.
//!
//! A page can make the browser do that in two ways. A cross-site request carries the page's
//! `Origin`. With DNS rebinding, the page points a name of its own at this node, and the request
//! carries a `Host` that is none of the node's names.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::uri::Authority;
use axum::http::{Request, header};
use tp_net::Authenticator;

/// The names that a node answers to, besides any IP address and those of its certificate.
#[derive(Clone)]
pub struct HostNames(Arc<[String]>);

impl HostNames {
    pub fn new(advertised: Option<String>) -> Self {
        let own = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
        Self(advertised.into_iter().chain(own).chain(["localhost".to_owned()]).collect())
    }

    /// Gives the reason to refuse a request that is addressed to some other name.
    pub fn check_host<B>(&self, auth: &Authenticator, request: &Request<B>) -> Result<(), &str> {
        let is_own = |authority: Authority| {
            let host = authority.host().trim_matches(['[', ']']).trim_end_matches('.');
            host.parse::<IpAddr>().is_ok()
                || self.0.iter().any(|name| name.eq_ignore_ascii_case(host))
                || auth.certifies(host)
        };
        let advice =
            "that is not a name of this node; use its address, or set `advertise` to that name";
        authority(request).is_some_and(is_own).then_some(()).ok_or(advice)
    }
}

/// Gives the reason to refuse a request that another site's page has made.
pub fn check_origin<B>(request: &Request<B>) -> Result<(), &'static str> {
    let Some(origin) = request.headers().get(header::ORIGIN) else { return Ok(()) };
    let site =
        origin.to_str().ok().and_then(|it| it.split_once("://")?.1.parse::<Authority>().ok());
    (site.is_some() && site == authority(request))
        .then_some(())
        .ok_or("other sites' pages may not call this node")
}

fn authority<B>(request: &Request<B>) -> Option<Authority> {
    let from_header = || request.headers().get(header::HOST)?.to_str().ok()?.parse().ok();
    request.uri().authority().cloned().or_else(from_header)
}
