//! Dates and times of day.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::builtins;
use crate::fault::Fault;
use crate::value::Value;

/// A date with the year first, a time of day, or both. Day-first and month-first dates cannot be told apart.
static TIME: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let date = r"(?:(?<year>\d{4})[-/](?<month>\d\d?)[-/](?<day>\d\d?)(?:[T ]+|$))?";
    let clock = r"(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)? *(?<half>[AP]M)?";
    let zone = r" *(?:Z|UTC|(?<sign>[-+])(?<hours>\d\d):?(?<minutes>\d\d)?)?";
    Regex::new(&format!("(?i)^{date}(?:{clock}{zone})?$")).ok()
});

/// The days from 1970-01-01 to a date of the Gregorian calendar, if there is such a date.
fn days_since_1970(year: i64, month: i64, day: i64) -> Option<i64> {
    let leap_days_before =
        |year: i64| (year - 1).div_euclid(4) - (year - 1).div_euclid(100) + (year - 1).div_euclid(400);
    let february = 28 + leap_days_before(year + 1) - leap_days_before(year);
    let lengths = [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let (length, earlier) = lengths.get(..usize::try_from(month).ok()?)?.split_last()?;
    let new_year = (year - 1970) * 365 + leap_days_before(year) - leap_days_before(1970);
    (1..=*length).contains(&day).then(|| new_year + earlier.iter().sum::<i64>() + day - 1)
}

fn parse_time(text: &str) -> Option<Value> {
    let parts = TIME.as_ref()?.captures(text).filter(|_| !text.is_empty())?;
    let part = |name| parts.name(name).map(|part| part.as_str());
    let number = |name| part(name).and_then(|digits| digits.parse::<i64>().ok()).unwrap_or(0);
    let days = part("year").map_or(Some(0), |_| days_since_1970(number("year"), number("month"), number("day")))?;
    let hour = match part("half") {
        Some(_) if !(1..=12).contains(&number("hour")) => return None,
        Some(half) => number("hour") % 12 + if half.eq_ignore_ascii_case("pm") { 12 } else { 0 },
        None => number("hour"),
    };
    if hour > 23 || number("minute") > 59 || number("second") > 60 || number("hours") > 23 || number("minutes") > 59 {
        return None;
    }
    let ahead = (number("hours") * 60 + number("minutes")) * if part("sign") == Some("-") { -1 } else { 1 };
    let seconds = ((days * 24 + hour) * 60 + number("minute") - ahead) * 60 + number("second");
    match part("fraction") {
        Some(digits) => Some(Value::float(seconds as f64 + format!("0.{digits}").parse::<f64>().ok()?)),
        None => Some(Value::int(seconds)),
    }
}

builtins! {
    /// The seconds since 1970 of a date such as `2024-03-01` or `2024-03-01 09:30:15+01:00`, in UTC unless it names an
    /// offset. A time of day alone gives the seconds since midnight. A fraction of a second makes it a double.
    #[example("(- (parse-time \"2024-03-01 00:01\") (parse-time \"2024-02-29\"))" => "86460")]
    Pure "parse-time"(_, s: String) {
        parse_time(s.trim()).ok_or_else(|| {
            Fault::needs(format!("a date or a time, but got {s:.60?}")).about(s.as_str())
                .help("write the year first, as in 2024-03-01 or 2024-03-01 09:30:15")
        })
    }
}
