//! What the fuzzers share. The targets live with the tests, so that `cargo test` keeps them compiling.

pub mod json;
pub mod mutation;
#[path = "../../tests/verger/fuzzing/targets.rs"]
pub mod targets;

/// Fuzzes a target whose inputs are programs.
#[macro_export]
macro_rules! fuzz_programs {
    ($target:path) => {
        use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target, fuzzer_mutate};
        use $crate::{fill, mutation};

        fuzz_target!(|bytes: &[u8]| $target(bytes));

        fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
            match mutation::mutate(&bytes[..size], seed) {
                Some(text) if text.len() <= most => fill(bytes, &text),
                _ => fuzzer_mutate(bytes, size, most),
            }
        });

        fuzz_crossover!(|host: &[u8], donor: &[u8], out: &mut [u8], seed: u32| {
            mutation::graft(host, donor, seed).filter(|text| text.len() <= out.len()).map_or(0, |text| fill(out, &text))
        });
    };
}

/// Writes `text` at the start of `out`, and gives its length.
pub fn fill(out: &mut [u8], text: &str) -> usize {
    out[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
}
