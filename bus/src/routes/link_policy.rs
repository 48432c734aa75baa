//! Works out which subjects may be imported and exported over a link, from its configured filters
//! and the grant of the neighbour's user.

use std::rc::Rc;

use tp_net::access::{ANY, BusGrant};
use tp_proto::bus::is_control;
use tp_proto::bus::participant::{Participant, Role};
use tp_proto::bus::queue::QUEUE_PREFIX;
use tp_proto::bus::rendezvous::{ANNOUNCEMENT_PREFIX, LIBRARY_PREFIXES};
use tp_proto::bus::republished::trailer_subject;
use tp_runtime::config::forwarding::LinkFilters;

use crate::subject_set::{MAX_FILTERS, SubjectSet};

/// What may cross one link.
#[derive(Clone, Debug, Default)]
pub struct LinkPolicy {
    pub(super) import: Rc<SubjectSet>,
    pub(super) export: Rc<SubjectSet>,
}

impl LinkPolicy {
    /// A neighbour that has signed in is held to its user's grant too.
    pub fn new(link_filters: &LinkFilters, grant: Option<&BusGrant>) -> Self {
        let side = |filters: &[String], granted: fn(&BusGrant) -> &[String]| {
            let own = routable(filters, &link_filters.names, &link_filters.groups);
            let granted = grant.map(|it| routable(granted(it), &it.names, &it.groups));
            let Some(granted) = granted else { return own };
            let mut parts = own.parts_in(&granted);
            if parts.len() > MAX_FILTERS || granted.is_truncated {
                tracing::error!(
                    "a link's filters and its user's grant take over {MAX_FILTERS} filters to \
                     spell, so only a part of them may cross; use wider ones"
                );
                // Without the trailer, republished messages could be captured again.
                parts.truncate(MAX_FILTERS - 1);
                parts.extend(trailer_subject(">").parse());
            }
            SubjectSet::minimal(parts, false)
        };
        Self {
            import: side(&link_filters.import, |it| &it.publish),
            export: side(&link_filters.export, |it| &it.subscribe),
        }
    }
}

/// All that can cross any link.
pub(super) fn all_routable() -> Rc<SubjectSet> {
    let any = [ANY.to_owned()];
    let prefixes = ["", ANNOUNCEMENT_PREFIX].iter().chain(&LIBRARY_PREFIXES);
    routable(&Vec::from_iter(prefixes.map(|it| format!("{it}>"))), &any, &any)
}

fn routable(filters: &[String], names: &[String], groups: &[String]) -> Rc<SubjectSet> {
    let mut texts: Vec<_> =
        filters.iter().filter(|it| !is_control(it.as_bytes())).cloned().collect();
    if !texts.is_empty() {
        texts.push(trailer_subject(">"));
    }
    for (role, names) in [(Role::Sender, names), (Role::Listener, names), (Role::Member, groups)] {
        let participant = |name: &String| Participant {
            role,
            name: if name == ANY { ">".to_owned() } else { name.clone() },
        };
        texts.extend(names.iter().map(|name| participant(name).subject()));
    }
    let queue = |name: &String| [QUEUE_PREFIX, if name == ANY { ">" } else { name }].concat();
    texts.extend(groups.iter().map(queue));
    SubjectSet::parse(&texts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(list: &str) -> Vec<String> {
        list.split_whitespace().map(String::from).collect()
    }

    #[test]
    fn a_policy_that_is_too_long_to_spell_allows_less_and_never_more() {
        let list = |spell: fn(u32) -> String| (0..50).map(spell).collect();
        let filters =
            LinkFilters { import: list(|it| format!("A{it}.>")), ..LinkFilters::default() };
        let grant = BusGrant { publish: list(|it| format!("*.X{it}")), ..BusGrant::default() };
        let import = LinkPolicy::new(&filters, Some(&grant)).import;
        assert!(import.covers(b"A0.X0") && !import.covers(b"A0.Y") && !import.covers(b"_FT.g"));
        assert!(import.covers(b"_STREAM.s"));
    }

    #[test]
    fn a_policy_holds_a_caller_to_its_grant_and_never_lets_local_subjects_out() {
        let (import, export) = (texts("FX.>"), texts(">"));
        let grant = BusGrant {
            publish: texts("*.EUR _LOCAL.>"),
            subscribe: texts("A _RV.>"),
            names: texts("desk"),
            groups: Vec::new(),
        };
        let filters = LinkFilters { import, export, ..LinkFilters::default() };
        let policy = LinkPolicy::new(&filters, Some(&grant));
        let participants = "_CM.LISTENER.desk _CM.SENDER.desk _STREAM.>";
        assert_eq!(policy.import.texts(), texts(&format!("FX.EUR {participants}")));
        assert_eq!(policy.export.texts(), texts(&format!("A {participants}")));
        assert!(!all_routable().covers(b"_LOCAL.A") && all_routable().covers(b"_FT.a.b"));
    }
}
