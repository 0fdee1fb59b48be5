#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| verger_fuzz::targets::pddl(bytes));
