//! The extension module `tpo._native`, which exposes `tp-client` to the Python package.
//!
//! Every method that may wait returns a [`call::Call`]. The blocking API waits for it, and the
//! asyncio API polls it. Either way the caller's own thread drives it, so the runtime's threads never
//! touch Python.

mod bus;
mod call;
mod certified;
mod client;
mod convert;
mod error;
mod logging;
mod message;
mod payload;
mod publisher;
mod reader;
mod shutdown;
mod subscriber;
mod tables;
mod topics;

use pyo3::prelude::*;

/// Python calls this in a forked child, through `os.register_at_fork`.
#[pyfunction]
fn after_fork() {
    tp_client::blocking::after_fork();
}

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    logging::start();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(shutdown::before_exit, module)?)?;
    module.add_function(wrap_pyfunction!(after_fork, module)?)?;
    module.add_function(wrap_pyfunction!(topics::topic, module)?)?;
    module.add_function(wrap_pyfunction!(topics::topic_filter, module)?)?;
    module.add_class::<bus::Bus>()?;
    module.add_class::<bus::Filters>()?;
    module.add_class::<bus::InboxSubject>()?;
    module.add_class::<bus::Membership>()?;
    module.add_class::<call::Call>()?;
    module.add_class::<certified::Confirmer>()?;
    module.add_class::<certified::Sender>()?;
    module.add_class::<client::Client>()?;
    module.add_class::<message::BusMessage>()?;
    module.add_class::<message::Message>()?;
    module.add_class::<publisher::Publisher>()?;
    module.add_class::<reader::Reader>()?;
    module.add_class::<subscriber::SubscriberControl>()?;
    module.add_class::<tables::Table>()
}
