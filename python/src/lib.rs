//! `tpo._native`: `tp-client`, for the Python package that wraps it.
//!
//! Whatever may wait gives a [`call::Call`], which the package's blocking form waits for and its
//! asyncio form polls. Either way the caller's own thread drives it. So cancelling is dropping, no
//! result is ever in transit, and the runtime's threads never touch Python.

mod bus;
mod call;
mod certified;
mod client;
mod exit;
mod failure;
mod give;
mod home;
mod logging;
mod message;
mod publisher;
mod reader;
mod subscriber;
mod tables;
mod values;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    logging::start();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(exit::note_exit, module)?)?;
    module.add_function(wrap_pyfunction!(home::note_fork, module)?)?;
    module.add_class::<bus::Bus>()?;
    module.add_class::<bus::Filters>()?;
    module.add_class::<bus::Membership>()?;
    module.add_class::<call::Call>()?;
    module.add_class::<certified::Confirmer>()?;
    module.add_class::<certified::Sender>()?;
    module.add_class::<client::Client>()?;
    module.add_class::<message::BusMessage>()?;
    module.add_class::<message::Message>()?;
    module.add_class::<publisher::Publisher>()?;
    module.add_class::<reader::Reader>()?;
    module.add_class::<subscriber::Course>()?;
    module.add_class::<tables::Table>()
}
