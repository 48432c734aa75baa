//! Fuzzes subjects and filters against a simple model of their rules. The input is a subject and
//! then filters, with commas between.

#![no_main]

use tp_proto::subject::{Filter, Filters, Subject};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut parts = data.split(|&byte| byte == b',');
    let subject = parts.next().unwrap();
    let valid = str::from_utf8(subject).ok().filter(|text| is_subject(text));
    assert_eq!(Subject::check(subject).is_ok(), valid.is_some());

    let mut filters: Vec<_> = parts.filter_map(|part| str::from_utf8(part).ok()).collect();
    assert_eq!(Filters::parse(&filters).is_ok(), filters.iter().all(|text| is_filter(text)));
    filters.retain(|text| is_filter(text));
    let Some(text) = valid else { return };
    let wanted = |filter: &&str| matches(&elements(filter), &elements(text));
    for filter in &filters {
        assert_eq!(filter.parse::<Filter>().unwrap().matches(subject), wanted(filter));
    }
    assert_eq!(Filters::parse(&filters).unwrap().matches(subject), filters.iter().any(wanted));
});

fn elements(text: &str) -> Vec<&str> {
    text.split('.').collect()
}

fn is_word(element: &str) -> bool {
    let is_forbidden = |c: char| c == '*' || c == '>' || c.is_whitespace() || c.is_control();
    !element.is_empty() && !element.contains(is_forbidden)
}

fn is_subject(text: &str) -> bool {
    text.len() <= 255 && text.split('.').all(is_word)
}

fn is_filter(text: &str) -> bool {
    let fixed = text.strip_suffix(".>").unwrap_or(text);
    text == ">" || (text.len() <= 255 && fixed.split('.').all(|it| it == "*" || is_word(it)))
}

fn matches(filter: &[&str], subject: &[&str]) -> bool {
    match (filter, subject) {
        ([], []) | ([">"], [_, ..]) => true,
        ([wanted, filter @ ..], [element, subject @ ..]) => {
            (*wanted == "*" || wanted == element) && matches(filter, subject)
        }
        _ => false,
    }
}
