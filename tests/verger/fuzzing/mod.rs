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

#[test]
fn the_readers_of_networks_and_of_pddl_take_any_text() {
    let network = "variable a { type discrete [2] {y, n}; } probability (a) { table 0.5, 0.5; }";
    for text in [network, &network.replace("0.5;", "7;"), "(define (domain A) ; B\n(:types", "(define (problem p))"] {
        targets::network(text.as_bytes());
        targets::pddl(text.as_bytes());
    }
}

#[test]
fn a_stream_of_json_lines_has_the_same_rows_in_any_pieces() {
    for text in ["{\"y\": 0.5}\r\n\n{\"y\": -1}", "\u{feff}{\"y\": null}\n[", "{\"y\": \"é\"}"] {
        targets::stream(format!("{text:<63}\n").as_bytes());
        targets::stream(format!("{text:<62}\n").as_bytes());
    }
    // The replacement character of the first line is its own, and only the second line is no text.
    targets::stream(b"{\"\xef\xbf\xbd\": 12.5}\n{\"y\": -\xcf\xfd}");
}

#[test]
fn a_checkpoint_may_be_any_text() {
    let read = |name| std::fs::read_to_string(crate::support::root().join("tests/saved/checkpoint-1").join(name));
    let (program, saved) = (read("beliefs.ppl").unwrap(), read("beliefs.json").unwrap());
    let predicted = ("\"has_been_predicted\":false", "\"has_been_predicted\":true");
    for (old, new) in
        [("", ""), predicted, ("\"believed\":0", "\"believed\":7"), ("\"first\":0", "\"first\":4294967295")]
    {
        targets::checkpoint(format!("{program}\0{}", saved.replacen(old, new, 1)).as_bytes());
    }
}

#[test]
fn the_shortcuts_change_no_exact_answer() {
    for text in [
        "(let [xs (repeatedly 5 #(sample (flip 0.3)))] (condition (some true? xs)) (predict (first xs)))",
        "(predict (reduce (fn [seen _] (conj seen (rand-int 4))) #{} (range 5)))",
    ] {
        targets::shortcuts(text.as_bytes());
    }
}
