//! What the supervisor's children have in common: each is a process that serves many connections
//! on one thread, within a bound on its memory.

mod budget;
mod door;
mod ending;
mod intake;
pub mod memory;
mod open_files;
pub mod process;

pub use budget::{Budget, Claim};
pub use door::{Pass, accept, bind, listen};
pub use ending::{Ending, attend, out_of_turn};
pub use intake::{read_frame, read_hello, read_request};
pub use open_files::raise_open_file_limit;
