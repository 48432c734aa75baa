//! Checks each publish, subscribe and admin request against the grant of the user who made it.

use tp_net::Authenticator;
use tp_net::access::{Grant, TokenHash};
use tp_proto::admin::AdminRequest;
use tp_proto::subject::{Filter, Filters, FiltersError, MAX_FILTERS};
use tp_proto::table::Catalog;
use tp_proto::wire::{Code, GroupSpec, Refusal, Subscription};
use tp_runtime::control::ARCHIVER_NAME;

/// Returns what the holder of a token may do in `stream`.
pub(crate) fn sign_in(
    auth: &Authenticator,
    token: Option<&TokenHash>,
    stream: &str,
) -> Result<Grant, Refusal> {
    let user = auth.sign_in(token).map_err(|error| Code::DENIED.because(error))?;
    user.grant(stream).ok_or_else(|| {
        Code::DENIED.because(format!("user {:?} has no grant in that stream; {ADVICE}", user.name))
    })
}

const ADVICE: &str = "see `users` in the node's ems.yaml";

/// The refusal for something that the grant does not cover.
pub(crate) fn deny(grant: &Grant, what: impl std::fmt::Display) -> Refusal {
    let user = grant.user.as_deref().unwrap_or_default();
    Code::DENIED.because(format!("user {user:?} may not {what}; {ADVICE}"))
}

/// Returns the topics that the publisher may use. The sequencer checks each batch against them,
/// since it has just decoded the batch.
pub(crate) fn publisher(grant: &Grant, group: Option<&GroupSpec>) -> Result<Filters, Refusal> {
    if grant.publish.is_empty() {
        return Err(deny(grant, "publish to this stream"));
    }
    self::group(grant, group)?;
    Filters::parse(&grant.publish).map_err(bad_filters)
}

pub(crate) fn group(grant: &Grant, group: Option<&GroupSpec>) -> Result<(), Refusal> {
    let denied = group.filter(|group| !grant.may_use_group(&group.name));
    denied.map_or(Ok(()), |it| Err(deny(grant, format_args!("use the dedup group {:?}", it.name))))
}

/// Returns the filters in effect for a subscription.
pub(crate) fn subscriber(grant: &Grant, wanted: &Subscription) -> Result<Vec<String>, Refusal> {
    let is_denied = |name: &&String| !grant.subscribe.is_empty() && !grant.may_use_name(name);
    match wanted.name.as_ref().filter(is_denied) {
        Some(name) => Err(deny(grant, format_args!("use the subscriber name {name:?}"))),
        None => filters(grant, &wanted.filters),
    }
}

/// Returns the intersection of the filters that are wanted and those that are granted.
pub(crate) fn filters(grant: &Grant, wanted: &[String]) -> Result<Vec<String>, Refusal> {
    if grant.subscribe.is_empty() {
        return Err(deny(grant, "subscribe to this stream"));
    }
    let asked = Filters::parse(wanted).map_err(bad_filters)?;
    let granted = Filters::parse(&grant.subscribe).map_err(bad_filters)?;
    if granted.match_everything() || asked.match_everything() {
        let narrower = if granted.match_everything() { wanted } else { &grant.subscribe };
        return Ok(narrower.to_vec());
    }
    let parse = |texts: &[String]| texts.iter().flat_map(|it| it.parse()).collect::<Vec<Filter>>();
    let (grants, mut both) = (parse(&grant.subscribe), Vec::new());
    let mut pairs = 0;
    for filter in parse(wanted) {
        if filter.is_literal() {
            both.extend(granted.matches(filter.as_str().as_bytes()).then(|| filter.to_string()));
            continue;
        }
        pairs += grants.len();
        if pairs > MAX_PAIRS || both.len() > MAX_FILTERS {
            return Err(bad_filters(FiltersError::TooMany));
        }
        both.extend(grants.iter().filter_map(|it| it.intersect(&filter)).map(|it| it.to_string()));
    }
    if both.is_empty() && !wanted.is_empty() {
        return Err(deny(grant, "subscribe to any subject that those filters match"));
    }
    Ok(both)
}

/// Returns the tables that the user may know of.
pub(crate) fn tables(grant: &Grant, all: &Catalog) -> Catalog {
    let filters = || grant.publish.iter().chain(&grant.subscribe);
    all.only(|table| grant.sees_all || filters().any(|filter| table.overlaps(filter)))
}

/// The most filter pairs to intersect, which bounds one request's time on the network thread.
const MAX_PAIRS: usize = 1 << 18;

pub(crate) fn admin(grant: &Grant, request: &AdminRequest) -> Result<(), Refusal> {
    let denied = match request {
        AdminRequest::Commit { name, .. } if !grant.may_use_name(name) => {
            format!("use the subscriber name {name:?}")
        }
        AdminRequest::ListWatermarks(group) if !grant.sees_group(group) => {
            format!("use the dedup group {group:?}")
        }
        AdminRequest::ListDays if grant.subscribe.is_empty() && !grant.sees_all => {
            "subscribe to this stream, or list its days".to_owned()
        }
        AdminRequest::MarkArchived(..) | AdminRequest::AwaitTrim
            if grant.user.as_deref() == Some(ARCHIVER_NAME) =>
        {
            return Ok(());
        }
        AdminRequest::RemoveName(_)
        | AdminRequest::ResetGroup { .. }
        | AdminRequest::Roll
        | AdminRequest::EndDay(_)
        | AdminRequest::MarkArchived(..)
        | AdminRequest::AwaitTrim
        | AdminRequest::Trim(_)
            if !grant.admin =>
        {
            "do that, which needs `admin`".to_owned()
        }
        // The lists leave out what the user may not see.
        AdminRequest::ListNames
        | AdminRequest::ListTopics(_)
        | AdminRequest::ListGroups
        | AdminRequest::OpenDay
        | AdminRequest::FindPublisher(_)
        | AdminRequest::ListDays
        | AdminRequest::AwaitTrim
        | AdminRequest::MarkArchived(..)
        | AdminRequest::Trim(_)
        | AdminRequest::EndDay(_)
        | AdminRequest::Commit { .. }
        | AdminRequest::ListWatermarks(_)
        | AdminRequest::RemoveName(_)
        | AdminRequest::ResetGroup { .. }
        | AdminRequest::Roll => return Ok(()),
    };
    Err(deny(grant, denied))
}

pub(crate) fn bad_filters(error: FiltersError) -> Refusal {
    match error {
        FiltersError::Bad(_) => Code::INVALID.because(error),
        _ => Code::LIMIT.because(error),
    }
}
