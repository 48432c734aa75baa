//! Fault-tolerant groups on the bus: their members and their monitors.

use std::ffi::c_char;

use tp_client::blocking::set;
use tp_client::bus::group::GroupBuilder;

use crate::bus::tpo_bus;
use crate::input::{self, millis, nonzero, output, required, text};
use crate::reader::{state, tpo_reader};
use crate::source::Source;
use crate::status::{Failure, guard, invalid, tpo_status};

#[repr(C)]
pub struct tpo_group_options {
    pub size: usize,
    /// The higher, the sooner it is active. By default, 1.
    pub weight: u32,
    /// How many members should be active at once. By default, 1.
    pub active_goal: u32,
    /// How often it is heard, and after how long a silence others prepare and then take over.
    pub heartbeat_ms: u64,
    pub preparation_ms: u64,
    pub activation_ms: u64,
}

fn not_a_member() -> Failure {
    invalid("this reader is not one of tpo_group_join")
}

/// Joins a fault-tolerant group. The reader says when to prepare, to start work and to stop.
///
/// Leave with `tpo_reader_close`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_group_join(
    bus: *const tpo_bus,
    group: *const c_char,
    options: *const tpo_group_options,
    timeout_ms: i64,
    out: *mut *mut tpo_reader,
) -> tpo_status {
    input::open(out, || {
        let (group, options, mut activity) =
            (text(group, "group")?, input::options(options)?, None);
        let mut reader = required(bus, "bus")?.open_reader(timeout_ms, async |it| {
            let it = set(it.group(group), nonzero(options.weight), GroupBuilder::weight);
            let it = set(it, nonzero(options.active_goal), GroupBuilder::active_goal);
            let it = set(it, millis(options.heartbeat_ms), GroupBuilder::heartbeat);
            let it = set(it, millis(options.preparation_ms), GroupBuilder::preparation);
            let member =
                set(it, millis(options.activation_ms), GroupBuilder::activation).join().await?;
            activity = Some(Box::new(member.activity()) as _);
            Ok(Source::Member(member))
        })?;
        reader.activity = activity.map(|it| reader.runtime.bind(it));
        Ok(reader)
    })
}

/// Says whether a member is active at this moment. Check it before each piece of work.
///
/// Any thread, even while another waits in `tpo_next`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_group_is_active(
    member: *const tpo_reader,
    is_active: *mut bool,
) -> tpo_status {
    guard(|| {
        let is_active = output(is_active, "is_active")?.write(false);
        *is_active =
            required(member, "member")?.activity.as_ref().ok_or_else(not_a_member)?.get()?();
        Ok(())
    })
}

/// Changes a member's weight. One thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_group_set_weight(member: *mut tpo_reader, weight: u32) -> tpo_status {
    guard(|| {
        let Source::Member(it) = state(member)?.0.source() else { return Err(not_a_member()) };
        it.set_weight(weight);
        Ok(())
    })
}

/// Watches a group without joining it. Each event is a `TPO_EVENT_MEMBERS`.
///
/// End it with `tpo_reader_close`. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpo_group_monitor(
    bus: *const tpo_bus,
    group: *const c_char,
    timeout_ms: i64,
    out: *mut *mut tpo_reader,
) -> tpo_status {
    input::open(out, || {
        let (bus, group) = (required(bus, "bus")?, text(group, "group")?);
        bus.open_reader(timeout_ms, async |it| it.group(group).monitor().await.map(Source::Monitor))
    })
}
