//! The Python functions that make a topic or a filter from values.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::CallError;
use crate::payload::fields;

/// Fills a template with values, each escaped as one element.
///
/// `topic("trade.{sym}", sym="BRK.B")` is "trade.BRK%2EB". Other values are passed over.
#[pyfunction]
#[pyo3(signature = (template, /, **values))]
pub fn topic(template: &str, values: Option<&Bound<'_, PyDict>>) -> Result<String, CallError> {
    Ok(tp_client::topic(template, &values.map(fields).transpose()?.unwrap_or_default())?)
}

/// The filter for a template's topics that have these values, whatever their others.
///
/// `topic_filter("quote.{venue}.{sym}", sym="BRK.B")` is "quote.*.BRK%2EB".
#[pyfunction]
#[pyo3(signature = (template, /, **values))]
pub fn topic_filter(
    template: &str,
    values: Option<&Bound<'_, PyDict>>,
) -> Result<String, CallError> {
    Ok(tp_client::topic_filter(template, &values.map(fields).transpose()?.unwrap_or_default())?)
}
