//! A host's tables and values, which programs see as they see the same data in a file.

use verger::data::{Column, Data, Format, Frame};
use verger::{Datum, Options, Result, Session, Source};

fn eval(bind: impl FnOnce(&mut Session) -> Result<()>, text: &str) -> Result<Datum> {
    let mut session = Session::new(Options::default());
    bind(&mut session)?;
    session.eval(&Source::new("use.ppl", text))
}

#[test]
fn a_frame_is_the_table_that_its_csv_is() {
    let shapes = [(1, 1), (3, 2), (32, 3), (33, 40), (1025, 2), (2100, 3)];
    for (rows, width) in shapes {
        let names = Vec::from_iter((0..width).map(|column| format!("Column {}", width - column)));
        let numbers = |column: usize| Column::Integers(Vec::from_iter((0..rows).map(|row| (row * 50 + column) as i64)));
        let frame = Frame::new(rows, names.iter().cloned().zip((0..width).map(numbers)).collect()).unwrap();
        let line = |row: usize| Vec::from_iter((0..width).map(|column| (row * 50 + column).to_string())).join(",");
        let text = Vec::from_iter([names.join(",")].into_iter().chain((0..rows).map(line))).join("\n");
        let file = Data::parse(&Source::new("rows.csv", text), Format::Table).unwrap();
        let program = "[rows (keys (peek rows)) (count (conj rows 1)) (assoc (first rows) :new 1)]";
        let expected = eval(|session| session.bind_data("rows", file), program).unwrap();
        assert_eq!(eval(|session| session.bind_frame("rows", &frame), program).unwrap(), expected);
    }
}

#[test]
fn misuses_are_faults_as_in_a_file() {
    let stray = Column::Coded { values: vec![1.5.into(), "?".into()], codes: vec![0, 1, -1] };
    let frame = Frame::new(3, vec![("lit".into(), Column::Integers(vec![1, 0, 1])), ("y".into(), stray)]).unwrap();
    let misuses = [
        ("(mapv :light rows)", "has the key :light"),
        ("(filterv :lit rows)", "0 counts as true"),
        ("(+ 1 (:y (second rows)))", "holds numbers"),
    ];
    for (program, message) in misuses {
        let as_frame = eval(|session| session.bind_frame("rows", &frame), program);
        let as_value = eval(|session| session.bind_checked("rows", &frame.value()), program);
        for fault in [as_frame, as_value].map(Result::unwrap_err) {
            assert!(fault.message.contains(message), "{program}: {fault}");
        }
    }
}
