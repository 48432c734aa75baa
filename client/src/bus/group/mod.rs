//! Fault-tolerant groups: of the programs that join a named group, the best few are active, and the
//! rest stand by to take over.
//!
//! There is no quorum. Each side of a partition gets its own active members, and the surplus stands
//! down when it heals. So what an active member does must be safe to do twice for a while.
//!
//! ```no_run
//! use tp_client::Client;
//! use tp_client::bus::group::Event;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let mut member = Client::from_env()?.bus().group("feed").weight(10).join().await?;
//! loop {
//!     match member.next().await? {
//!         Event::Prepare => println!("warming up"),
//!         Event::Activate => println!("starting work"),
//!         Event::Deactivate => println!("stopping work"),
//!         _ => {}
//!     }
//! }
//! # }
//! ```

mod handles;
mod member_table;
mod membership;
mod monitor_state;

pub use handles::{GroupBuilder, Member, Monitor};
pub use member_table::MemberInfo;
pub use membership::Event;
#[doc(hidden)]
pub use membership::{MemberSettings, Membership};
#[doc(hidden)]
pub use monitor_state::MonitorState;
