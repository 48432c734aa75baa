//! The extension module `tpo._native`, which exposes `tp-client` to the Python package.
//!
//! Every method that may wait returns a [`call::Call`]. The blocking API waits for it, and the
//! asyncio API polls it. Either way the caller's own thread drives it, so cancelling is just
//! dropping it, no result is lost between threads, and the runtime's threads never touch Python.

mod builder;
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
mod runtime;
mod shutdown;
mod subscriber;
mod tables;
mod topics;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    logging::start();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(shutdown::before_exit, module)?)?;
    module.add_function(wrap_pyfunction!(runtime::after_fork, module)?)?;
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
