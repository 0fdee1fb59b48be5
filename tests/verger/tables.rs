//! Tables as R, pandas, spreadsheets and Verger itself write them.

use std::io::Cursor;

use verger::data::{Data, Format, Rows};
use verger::{Datum, Fault, Options, Session, Source, report};

/// The value of `expression`, or its fault and the place of that in the table, with the table `text` as `rows`.
fn eval(name: &str, text: &str, expression: &str) -> Result<String, String> {
    let work = || {
        let mut session = Session::new(Options::default());
        session.bind_data("rows", Data::parse(&Source::new(name, text), Format::Table)?)?;
        session.eval(&Source::new("model.ppl", expression))
    };
    let in_table = |fault: Fault| {
        let mut places = fault.span.iter().chain(fault.notes.iter().map(|note| &note.1));
        let place = places.find(|place| place.source().name() == name);
        place.map_or(fault.to_string(), |place| format!("{place}: {}", fault.message))
    };
    work().map(|value| value.to_string()).map_err(in_table)
}

fn streamed(text: &str) -> Result<String, String> {
    let rows: verger::Result<Vec<_>> = Rows::new("t", Cursor::new(text.to_owned())).collect();
    rows.map(|rows| Datum::vector(rows).to_string()).map_err(|fault| fault.to_string())
}

#[test]
fn a_column_has_one_type() {
    let from_r = "\"id\",\"y\"\n\"007\",1\n\"7\",2\n\"1.10\",3\n\"1.1\",4\n\"1E2\",5\n\"1A2\",6\n\"B7\",7\n\"C7\",8\n\
                  \"D7\",8\n\"E7\",8\n\"F7\",8\n";
    for (text, wanted) in [
        (from_r, r#"("007" "7" "1.10" "1.1" "1E2" "1A2" "B7" "C7" "D7" "E7" "F7")"#),
        ("id\n007\n7\n1E2\n1A2\n", r#"("007" "7" "1E2" "1A2")"#),
        ("id,y\n1,1\nX,2\nNA,3\ntrue,4\nY,5\n", r#"("1" "X" nil "true" "Y")"#),
        ("\"id\",\"y\"\n\"1\",1\n\"2\",2\n\"2b\",3\n", r#"("1" "2" "2b")"#),
        ("\"id\",\"y\"\n\"1.10\",1\n\"1.1\",2\n", r#"("1.10" "1.1")"#),
        ("\"id\",\"y\"\n\"1\",1\n\"2\",2\n", "(1 2)"),
        ("\"id\",\"y\"\n\"1.10\",\"1\"\n\"1.1\",\"2\"\n", "(1.1 1.1)"),
        ("id\n09\n10\n", "(9 10)"),
        ("id\n:D\nfine\n(none)\n", r#"(":D" "fine" "(none)")"#),
        ("id\n'tis\n'+\n", r#"("'tis" "+")"#),
    ] {
        assert_eq!(eval("t.csv", text, "(map :id rows)").as_deref(), Ok(wanted), "{text:?}");
    }
    assert_eq!(streamed("id\nB7\n007\nC7\n7\n").unwrap(), r#"[{:id "B7"} {:id "007"} {:id "C7"} {:id "7"}]"#);
}

#[test]
fn the_tables_of_r_are_read() {
    let numbers = "[{:x 1, :y 1.5} {:x 2, :y 2.5}]";
    let words = r#"[{:sensor "M1", :value "ON"} {:sensor "M2", :value "OFF"} {:sensor "M3", :value "ON"}]"#;
    for (text, wanted) in [
        ("\"x\" \"y\"\n\"1\" 1 1.5\n\"2\" 2 2.5\n", numbers),
        ("\"x\" \"y\"\r\n1 1.5\r\n2 2.5\r\n", numbers),
        ("\"x\" \"y\"\n\"Mazda RX4\" 1 1,5\n\"Fiat 128\" 2 2,5\n", numbers),
        ("x y\n1 1 1.5\n2 2 2.5\n", numbers),
        ("x y\n1 1.5\n2 2.5\n", numbers),
        ("\"x\"\t\"y\"\n\"1\"\t1\t1.5\n\"2\"\t2\t2.5\n", numbers),
        ("\"x\",\"y\"\n\"4\",1,1.5\n\"9\",2,2.5\n", numbers),
        ("\"\",\"x\",\"y\"\n\"1\",1,1.5\n\"2\",2,2.5\n", numbers),
        ("\"x\"\n\"1\" 1.5\n\"2\" NA\n", "[{:x 1.5} {:x nil}]"),
        ("sensor\tvalue\na\tM1\tON\nb\tM2\tOFF\nc\tM3\tON\n", words),
        ("\"sensor\" \"value\"\n\"1\" \"M1\" \"ON\"\n\"2\" \"M2\" \"OFF\"\n\"3\" \"M3\" \"ON\"\n", words),
        ("full name\nAl Bo\n", r#"[{:full-name "Al Bo"}]"#),
        ("Site\tValues\nname\tx\ty\nUlm\t1\t2\n", r#"[{:name "Ulm", :x 1, :y 2}]"#),
    ] {
        assert_eq!(eval("t.txt", text, "rows").as_deref(), Ok(wanted), "{text:?}");
        assert_eq!(streamed(text).as_deref(), Ok(wanted), "{text:?}");
    }
    let fault = eval("t.csv", "x,y\n1,2,5\n2,3,5\n", "rows").unwrap_err();
    assert_eq!(fault, "t.csv:2:5: this row has 3 cells, but the header has 2");
}

#[test]
fn years_can_name_columns_under_a_comment_or_a_title() {
    for above in ["# source, World Bank, 2021", "# source,World Bank,WDI", "Output,,", "Output\n"] {
        let text = format!("{above}\ncountry,2019,2020\nSE,1,2\nNO,3,4\n");
        let wanted = r#"[{:2019 1, :2020 2, :country "SE"} {:2019 3, :2020 4, :country "NO"}]"#;
        assert_eq!(eval("t.csv", &text, "rows").as_deref(), Ok(wanted), "{above}");
        assert_eq!(streamed(&text).as_deref(), Ok(wanted), "{above}");
    }
}

#[test]
fn what_could_mean_two_things_is_named() {
    let thousands = "1.200 could be the decimal 1.200 or the whole number 1200";
    for (text, place, cause) in [
        ("tag;y\n1;950\n2;1.200\n3;1.050\n4;870\n", "3:3", thousands),
        ("tag\ty\n1\t950\n2\t1.200\n", "3:3", thousands),
        ("y\n950\n1.200\n", "3:1", thousands),
        ("tag;y\n1;950\n2;1,200\n", "3:3", "1,200 could be the decimal 1.200 or the whole number 1200"),
        ("y,mat\n1.0,3.0\n,\n,\n2.0,4.0\n", "3:1", "could be a step with no readings"),
        ("y\tmat\n\t\n2.0\t4.0\n", "2:1", "could be a step with no readings"),
        ("y\n950\n\"1,200\"\n\"1,050\"\n", "3:1", "holds numbers, but this is \"1,200\""),
        ("y\n950\n1 200\n1 050\n", "3:1", "holds numbers, but this is 1 200"),
        ("y\n950\n(12)\n5%\n", "3:1", "holds numbers, but this is (12)"),
        ("y\n007\n7\n", "2:1", "007 could be a number or a label"),
        ("y\n1\n?\n?\n", "3:1", "holds numbers, but this is ?"),
    ] {
        for fault in [eval("t", text, "(reduce + (map :y rows))").unwrap_err(), streamed(text).unwrap_err()] {
            assert!(fault.starts_with(&format!("t:{place}: ")) && fault.contains(cause), "{text:?}: {fault}");
        }
    }
    for (text, wanted) in [
        ("tag;y\n1;0.950\n2;1.200\n", "(0.95 1.2)"),
        ("tag,y\n1,2\n2,1.234\n", "(2 1.234)"),
        ("y,mat\n1,3\nNA,\n2,4\n,\n,\n", "(1 nil 2)"),
        ("y\r\r\n1\r\r\n2\r\r\n\r\n", "(1 2)"),
        ("y\n1\n\n2\n", "(1 2)"),
        ("tag;y\n1;950\n2;1\u{a0}200\n3;-1\u{202f}050\u{202f}000\n", "(950 1200 -1050000)"),
        ("sep=,\ny\n1\n2\n", "(1 2)"),
        ("Report\n\"\"\ny\n1\n2\n", "(1 2)"),
    ] {
        assert_eq!(eval("t", text, "(map :y rows)").as_deref(), Ok(wanted), "{text:?}");
    }
}

#[test]
fn a_simulation_reads_back() {
    let columns = [
        "[:rain :sun :rain]",
        r#"["+" "-" "=1+1"]"#,
        r#"["007" "7" "1E2"]"#,
        r#"["NA" "" " a "]"#,
        r#"["true" ":rain" "'+"]"#,
        r#"["a;b" "c;d" "e\u001b\nf"]"#,
        r#"["a 1" "b 2" "c 3"]"#,
        r#"[:none 1 "many"]"#,
        "[[1 2.5] [:a [true]] []]",
        r"[#{1} \a (1)]",
        "[nil 1 nil]",
        "[1.0 -2.5E-9 ##Inf]",
    ];
    for (column, labels) in columns.into_iter().flat_map(|column| [(column, &["y"][..]), (column, &["y", "Y"])]) {
        let wanted = verger::read_datum(&Source::new("column", column)).unwrap();
        let values = wanted.as_slice().unwrap().iter();
        let run: Vec<_> =
            values.flat_map(|value| labels.iter().map(|label| (Datum::keyword(label), value.clone()))).collect();
        let mut bytes = Vec::new();
        report::write_simulation(&mut bytes, &run).unwrap();
        let text = String::from_utf8(bytes).unwrap();
        assert_eq!(eval("t", &text, &format!("(= '{column} (mapv :y rows))")).as_deref(), Ok("true"), "{text}");
    }
}

#[test]
fn a_simulation_of_the_first_release_fits_its_model() {
    let text = "sky,test,wet\n:rain,'-,true\n:sun,'+,\n:rain,'+,\n:rain,'+,\n";
    let mut session = Session::new(Options::default());
    session.bind_data("rows", Data::parse(&Source::new("sim.csv", text), Format::Table).unwrap()).unwrap();
    let program = r#"(defquery q [rows]
      (let [wet (sample (flip 0.5))]
        (doseq [row rows]
          (observe (categorical (if wet {:rain 0.8 :sun 0.2} {:rain 0.2 :sun 0.8})) (:sky row))
          (observe (categorical (if wet {"+" 0.8 "-" 0.2} {"+" 0.2 "-" 0.8})) (:test row)))
        wet))"#;
    let model = session.compile(&Source::new("sky.ppl", program), None).unwrap();
    let answer = model.infer(session.options(), &()).unwrap();
    // Six readings favour wet by 4 to 1, and two go against it.
    assert!((answer.predictions[0].mean.unwrap() - 256.0 / 257.0).abs() < 1e-12);
}

#[test]
fn long_files_have_their_values_and_their_places() {
    let count = 100_003;
    let joined = |row: fn(i64) -> String, between| (0..count).map(row).collect::<Vec<_>>().join(between);
    let wanted = Datum::vector((0..count).map(|y| Datum::map([(Datum::keyword("y"), Datum::Int(1_000_000_000 + y))])));
    let edn = |y| format!("#_ 0 {{:y {}}} ; ]", 1_000_000_000 + y);
    let json = |y| format!("{{\"y\": {}}}", 1_000_000_000 + y);
    let table = format!("y\n{}\n", joined(|y| (1_000_000_000 + y).to_string(), "\n"));
    for (format, text) in [
        (Format::Table, table.clone()),
        (Format::Json, format!("[{}]", joined(json, ","))),
        (Format::JsonLines, joined(json, "\n")),
        (Format::Edn, format!("[{}\n]", joined(edn, "\n"))),
    ] {
        let data = Data::parse(&Source::new("long", text), format).unwrap();
        assert!(data.value() == wanted, "{format:?}");
        let mut session = Session::new(Options::default());
        session.bind_data("rows", data).unwrap();
        assert!(session.eval(&Source::new("model.ppl", "(pop (conj rows 0))")).unwrap() == wanted, "{format:?}");
    }
    let fault = eval("t", &(table + "1O\n"), "(reduce + (map :y rows))").unwrap_err();
    assert!(fault.starts_with("t:100005:1: "), "{fault}");
    let twice = format!("{{{} 7 0}}", joined(|key| format!("{key} 0"), " "));
    let fault = Data::parse(&Source::new("long", twice), Format::Edn).unwrap_err();
    assert_eq!(fault.message, "the key 7 is there twice");
}

#[test]
fn a_row_of_one_column_knows_its_file_after_it_grows() {
    for row in ["row", "(assoc row :a 1)", "(assoc row :y 2)", "(merge row {:a 1 :b 2})", "(into row [[:a 1]])"] {
        let fault = eval("t", "y\n1\n", &format!("(let [row (first rows)] (:z {row}))")).unwrap_err();
        assert!(fault.contains("no row of t has the key :z"), "{row}: {fault}");
    }
    let checks = "(let [row (first rows)] [(= row {:y 1}) (#{{:y 1}} row) (keys (assoc row :a 1))])";
    assert_eq!(eval("t", "y\n1\n", checks).unwrap(), "[true {:y 1} (:y :a)]");
}

#[test]
fn a_label_is_not_silently_unequal_to_the_number_that_it_spells() {
    let text = "result\nX\n1\nX\nTRUE\n";
    for (other, shown) in [("1", "\"1\""), ("true", "\"TRUE\"")] {
        let fault = eval("t", text, &format!("(mapv #(= {other} (:result %)) rows)")).unwrap_err();
        assert_eq!(fault, format!("t:1:1: the string {shown} never equals {other}"));
    }
    assert_eq!(eval("t", text, "(mapv #(= \"1\" (:result %)) rows)").unwrap(), "[false true false false]");
}
