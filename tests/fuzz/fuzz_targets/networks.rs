//! Fuzzes the parser of `bus.network`. An accepted value must parse the same once displayed.

#![no_main]

use tp_runtime::config::bus::{BusNetwork, network_number};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(number) = network_number(text) {
        assert!(number.to_string().starts_with(text));
    }
    if let Ok(network) = text.parse::<BusNetwork>() {
        assert_eq!(network.to_string().parse(), Ok(network));
    }
});
