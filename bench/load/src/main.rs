//! `tp-load` puts one load on one server, which may be tpo or another product, checks every message
//! that comes back, and prints the results as JSON. `bench/run.py` starts the servers and compares
//! them.

mod args;
mod calls;
mod datagrams;
mod delay_proxy;
mod drivers;
mod history;
mod kdb;
mod last_values;
mod namespaces;
mod queue;
mod report;
mod requests;
mod trades;

use anyhow::{Result, bail};
use clap::Parser;
use serde_json::Value;
use tp_bench::{Driver, Plan, block_on};

use crate::args::{Args, Server, Work};
use crate::drivers::packed::Packed;
use crate::drivers::{bus, certified, epgm, nats, nats_cluster, redis, relay, rendezvous, stream};

fn main() -> Result<()> {
    let args = &Args::parse();
    let (plan, work) = (&Plan::new(args.load()), args.work);
    let stats = match (args.server, work) {
        (Server::Bus, Work::Request) => requests::run(&bus::TpoBus(args), plan),
        (Server::Nats, Work::Request) => requests::run(&nats::Nats(args), plan),
        (Server::Bus, Work::Straggle) => block_on(plan, bus::TpoBus(args).straggle(plan)),
        (Server::Bus, Work::Share) => queue::run(args, plan),
        (Server::Bus, Work::Publish) => run(&bus::TpoBus(args), work, plan),
        (Server::Certified, Work::Hold) => block_on(plan, certified::Certified(args).hold(plan)),
        (Server::Epgm, Work::Publish) => epgm::run(args, plan),
        (Server::Rendezvous, Work::Publish) => run(&rendezvous::Rendezvous(args), work, plan),
        (Server::Udp, Work::Publish) => datagrams::run(plan),
        (Server::Tpo, Work::Hold) => block_on(plan, stream::TpoStream(args).hold_idle()),
        (Server::Tpo, Work::Rows | Work::Fields | Work::LoneRows) => {
            block_on(plan, trades::run(args))
        }
        (Server::Tpo, Work::Calls) => block_on(plan, calls::run(args)),
        (Server::Tpo, Work::Symbols) => block_on(plan, last_values::feed(args)),
        (Server::Tpo, Work::Questions) => block_on(plan, last_values::ask(args)),
        (Server::Tpo, Work::Screen) => block_on(plan, last_values::screen(args)),
        (Server::Tpo, Work::Session) => block_on(plan, history::feed(args)),
        (Server::Tpo, Work::Window) => block_on(plan, history::ask(args)),
        (Server::Kdb, _) => kdb::run(args),
        (Server::Proxy, Work::Hold) => delay_proxy::serve(args),
        (Server::Proxy, _) => bail!("the proxy has no such work; try `hold`"),
        (Server::Bus | Server::Epgm | Server::Rendezvous | Server::Udp, _)
        | (
            _,
            Work::Request
            | Work::Straggle
            | Work::Share
            | Work::Hold
            | Work::Calls
            | Work::Rows
            | Work::Fields
            | Work::LoneRows
            | Work::Symbols
            | Work::Questions
            | Work::Screen
            | Work::Session
            | Work::Window,
        ) => {
            bail!("this server has no such work; try `publish`")
        }
        (Server::Tpo, _) => run(&stream::TpoStream(args), work, plan),
        (Server::Certified, _) => run(&certified::Certified(args), work, plan),
        (Server::Redis, _) if args.packed => run(&Packed(redis::Redis(args)), work, plan),
        (Server::Jetstream, _) if args.packed => run(&Packed(nats::Nats(args)), work, plan),
        (Server::Redis, _) => run(&redis::Redis(args), work, plan),
        (Server::Jetstream | Server::Nats, _) => run(&nats::Nats(args), work, plan),
        (Server::Cluster, _) => run(&nats_cluster::Cluster(args), work, plan),
        (Server::Relay, _) => run(&relay::Relay::start(args)?, work, plan),
    }?;
    println!("{stats}");
    Ok(())
}

fn run(driver: &impl Driver, work: Work, plan: &Plan) -> Result<Value> {
    let outcome = match work {
        Work::Replay => tp_bench::replay(driver, plan),
        _ => tp_bench::run(driver, plan),
    };
    Ok(report::to_json(plan, &outcome?))
}
