//! The fuzzers' targets, on inputs that once broke them or that reach far.

pub mod targets;

#[test]
fn the_reader_takes_any_text() {
    for text in ["{:a [1 2.5 1/3 \\x \"s\" #{nil}]}", "(let [x", "#(%1 %&) ##Inf \u{feff}"] {
        targets::reader(text.as_bytes());
    }
}

#[test]
fn the_compiler_takes_any_text() {
    for text in [
        "(let [x (sample (flip 0.5))] (observe (flip 0.9) x) (predict x))",
        "(loop [] (recur))",
        "(observe (poisson 2.5) 2.5)",
    ] {
        // The last byte picks the backend.
        (0..8).for_each(|digit| targets::compiler(format!("{text};{digit}").as_bytes()));
    }
}

#[test]
fn the_data_loaders_take_any_bytes() {
    for bytes in [&b"light;b\r\n1,5;NA\n\"x"[..], b"[{\"light\": 1e999}]", b"\xff\xfea\0"] {
        targets::data(bytes);
    }
}
