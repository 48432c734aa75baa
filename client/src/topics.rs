//! Makes topics and filters from values, escaping what a topic cannot hold.

use tp_proto::template::Template;

use crate::error::invalid;
use crate::{Error, Fields};

/// Fills a template with values, as a table does. Each value becomes one element, so `BRK.B` is
/// spelled `BRK%2EB`. Fields that the template does not name are passed over.
///
/// ```
/// # use tp_client::{Fields, topic};
/// let values = Fields::new().with("sym", "BRK.B");
/// assert_eq!(topic("trade.{sym}", &values)?, "trade.BRK%2EB");
/// # Ok::<(), tp_client::Error>(())
/// ```
pub fn topic(template: &str, values: &Fields) -> Result<String, Error> {
    template.parse::<Template>().and_then(|it| it.topic(values)).map_err(invalid)
}

/// Makes the filter for the topics of a template that have these values. Any other column of the
/// template may have any value. A field that the template does not name is an error.
///
/// ```
/// # use tp_client::{Fields, topic_filter};
/// let values = Fields::new().with("sym", "BRK.B");
/// assert_eq!(topic_filter("quote.{venue}.{sym}", &values)?, "quote.*.BRK%2EB");
/// # Ok::<(), tp_client::Error>(())
/// ```
pub fn topic_filter(template: &str, values: &Fields) -> Result<String, Error> {
    template.parse::<Template>().and_then(|it| it.filter(values)).map_err(invalid)
}
