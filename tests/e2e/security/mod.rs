//! TLS, users and permissions, on real nodes.

mod certificates;
mod grants;
mod listeners;
mod matrix;
mod reload;
mod secrets;
mod site;
mod tls;
