use std::io::{BufReader, Cursor, Read};
use std::sync::mpsc;

use super::*;

fn parse(format: Format, bytes: &[u8]) -> Result<Data> {
    Data::parse(&decode("file", bytes)?, format)
}

fn table(text: &str) -> Data {
    parse(Format::Table, text.as_bytes()).unwrap_or_else(|fault| panic!("{text:?}: {fault}"))
}

/// The rows of a stream whose bytes arrive one at a time.
fn streamed(bytes: &[u8]) -> Result<Datum> {
    let rows = Rows::new("file", BufReader::with_capacity(1, Cursor::new(bytes.to_vec())));
    rows.collect::<Result<Vec<_>>>().map(Datum::vector)
}

fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_table_reads_alike_however_it_was_saved() {
    let wanted = r#"[{:place "Köln", :rain-fall 1.5, :wet true} {:place "Ulm", :rain-fall nil, :wet false}]"#;
    let clean = "place,rain-fall,wet\nKöln,1.5,true\nUlm,,false\n";
    let texts = [
        clean,
        "\u{feff}place,rain-fall,wet\r\nKöln,1.5,true\r\n\r\nUlm,NA,false",
        "place,rain-fall,wet\rKöln,1.5,true\rUlm,#N/A,false\r",
        "Place;Rain Fall;WET\nKöln;1,5;TRUE\n\nUlm;;False\n;;\n",
        "place\train-fall\twet\t\nKöln\t15e-1\ttrue\t\n  \nUlm\tNaN\tfalse\t\n",
        "\"place\", \"rain-fall\", \"wet\"\n\"Köln\", \"1.5\", \"true\"\n Ulm , , false \n",
        "Rain report,,\n,,\nplace,rain-fall,wet\nKöln,1.5,true\nUlm,,false\n",
        "Rain, by place\n\nplace;rain-fall;wet\nKöln;1,5;true\nUlm;;false\n",
        "sep=;\nplace;rain-fall;wet\nKöln;1.5;true\nUlm;;false\n",
        "# Exported: 2024\n# From: a, b, c\nplace,rain-fall,wet\nKöln,1.5,true\nUlm,,false\n",
        "# place,rain-fall,wet\nKöln,1.5,true\nUlm,,false\n",
        ",place,rain-fall,wet\n0,Köln,1.5,true\n1,Ulm,,false\n",
    ];
    for bytes in texts.iter().map(|text| text.as_bytes().to_vec()).chain([utf16(clean)]) {
        let shown = String::from_utf8_lossy(&bytes);
        let data = parse(Format::Table, &bytes).unwrap_or_else(|fault| panic!("{shown:?}: {fault}"));
        assert_eq!((data.value().to_string().as_str(), data.strays.len()), (wanted, 0), "{shown:?}");
        assert_eq!(
            streamed(&bytes).map(|rows| rows.to_string()).map_err(|fault| fault.to_string()),
            Ok(wanted.into()),
            "{shown:?}"
        );
    }
}

#[test]
fn cells_take_the_type_that_they_read_as() {
    for (text, wanted) in [
        ("a,b,c\n-7,\u{2212}2.5,99999999999999999999\n", "[{:a -7, :b -2.5, :c 99999999999999999999N}]"),
        ("a,b\n\"1,5\",\"two\nlines \"\"q\"\"\"\n", r#"[{:a "1,5", :b "two\nlines \"q\""}]"#),
        ("a;b;c\n1.234,5;-1\u{a0}234,5;1,234\n", "[{:a 1234.5, :b -1234.5, :c 1.234}]"),
        ("y\n1\n\n\"\"\n2\n", "[{:y 1} {:y nil} {:y 2}]"),
        ("Flow of the Nile\n\nFlow (m3)\n1\n", "[{:flow-m3 1}]"),
        ("name\nAl\nBo; Cy\nDi\n", r#"[{:name "Al"} {:name "Bo; Cy"} {:name "Di"}]"#),
        ("Site,Values,\nname,x,y\nUlm,1,2\n", r#"[{:name "Ulm", :x 1, :y 2}]"#),
        ("a,b\n", "[]"),
    ] {
        assert_eq!(table(text).value().to_string(), wanted);
    }
}

#[test]
fn a_malformed_table_is_refused_at_its_place() {
    for (bytes, wanted) in [
        (&b"a,b\r\n1,2\r\n\r\n3\r\n"[..], "file:4:1: this row has 1 cell, but the header has 2"),
        (b"a,b\n1,2\n3,4,5\n", "file:3:5: this row has 3 cells, but the header has 2"),
        (b"a,b\n1,2\n3,\"x\n5,6\n", "file:3:3: a quote opens this cell, and nothing closes it"),
        (b"a,A\n1,2\n", "file:1:3: two columns are named :a"),
        (b"1,2\n3,4\n", "file:1:1: file has no header"),
        (b"a,b\n1,K\xf6ln\n", "file:2:4: file is not UTF-8 text"),
        (b"\n", "file is empty"),
    ] {
        assert_eq!(parse(Format::Table, bytes).unwrap_err().to_string(), wanted);
        assert_eq!(streamed(bytes).unwrap_err().to_string(), wanted);
    }
}

#[test]
fn rows_that_no_program_reads_end_at_a_stray_cell() {
    let fault = streamed(b"y\n1\n2\nabout 3\n").unwrap_err();
    assert_eq!(fault.to_string(), "file:4:1: the column :y holds numbers, but this is about 3");
}

#[test]
fn a_row_of_totals_is_not_data() {
    let fault = parse(Format::Table, b"site,y\na,1.5\nb,2\nTotal,3.5\n").unwrap_err();
    assert_eq!(fault.span.as_ref().unwrap().to_string(), "file:4:1");
    assert_eq!(table("firm,y\nBP,1\nEni,2\nTotal,7\n").value().as_slice().unwrap().len(), 3);
}

#[test]
fn a_fault_of_a_run_is_led_back_to_its_cell() {
    let (data, code) = (table("x,y,z\n,1,a\n2,,12 mm\n"), Source::new("model", "(:y row)"));
    let place = |value: Datum| {
        data.explain(Fault::new("it is wrong").about(value).at(&Span::new(&code, 0..8)))
            .notes
            .first()
            .map(|note| note.1.to_string())
    };
    assert_eq!(place(Datum::Nil).as_deref(), Some("file:3:3"));
    assert_eq!(place("12 mm".into()).as_deref(), Some("file:3:4"));
    assert_eq!(place(Datum::Int(-1)), None);
}

#[test]
fn json_and_edn_give_their_values() {
    let read = |format, text: &str| {
        parse(format, text.as_bytes()).map(|data| data.value().to_string()).map_err(|fault| fault.to_string())
    };
    let wanted = Ok(r#"[{:a [1 2.0 nil], :b "é"} {:a [], :b "x"}]"#.into());
    assert_eq!(
        read(Format::Json, "\u{feff}[{\"b\": \"\\u00e9\", \"a\": [1, 2.0, null]},\r\n {\"a\": [], \"b\": \"x\"}]"),
        wanted
    );
    assert_eq!(
        read(Format::JsonLines, "{\"a\": [1, 2.0, null], \"b\": \"é\"}\r\n \n{\"a\": [], \"b\": \"x\"}"),
        wanted
    );
    assert_eq!(read(Format::Edn, r#"[{:a [1 2.0 nil] :b "é"} {:a [] :b "x"}]"#), wanted);
    assert_eq!(
        read(Format::JsonLines, "1\n[\"é\", NaN]"),
        Err("file:2:7: this is not valid JSON: expected value".into())
    );
    assert!(read(Format::Json, r#"{"a": 1, "a": 2}"#).unwrap_err().ends_with("has the key :a twice"));
    assert!(read(Format::Json, &"[".repeat(100_000)).unwrap_err().ends_with("recursion limit exceeded"));
}

#[test]
fn a_row_is_given_before_the_next_is_sent() {
    /// Reading what has not been sent is a failure, where a pipe would block.
    struct Sent(mpsc::Receiver<&'static str>);

    impl Read for Sent {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            self.0.try_recv().expect("read too far").as_bytes().read(buffer)
        }
    }

    let (sender, receiver) = mpsc::channel();
    let mut rows = Rows::new("file", BufReader::new(Sent(receiver)));
    for (line, wanted) in [("y\r\n1\r", "{:y 1}"), ("\n2\r\n", "{:y 2}"), ("\n3\n", "{:y 3}")] {
        sender.send(line).unwrap();
        assert_eq!(rows.next().unwrap().unwrap().to_string(), wanted);
    }
    sender.send("4,5\n").unwrap();
    assert_eq!(rows.next().unwrap().unwrap_err().span.as_ref().unwrap().to_string(), "file:6:3");
    assert!(rows.next().is_none());
}
