#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use verger_fuzz::{fill, json, targets};

fuzz_target!(|bytes: &[u8]| targets::checkpoint(bytes));

fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
    let parts = str::from_utf8(&bytes[..size]).ok().and_then(|text| text.split_once('\0'));
    match parts.and_then(|(program, saved)| Some(format!("{program}\0{}", json::mutate(saved, seed)?))) {
        Some(text) if text.len() <= most => fill(bytes, &text),
        _ => fuzzer_mutate(bytes, size, most),
    }
});
