//! `format`, with the directives of Java's `Formatter` for numbers and text.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::printing::{Text, not_finite, plain_text};
use super::{Context, builtins};
use crate::fault::{Fault, Result};
use crate::value::Value;

/// The argument's place, the flags, the width, the precision and the conversion.
static DIRECTIVE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"%(?:(\d{1,4})\$)?([-+ 0,]*)(\d{1,4})?(?:\.(\d{1,4}))?((?s:.)?)").ok());

/// The shortest decimal digits of a double's size, and the power of ten of the first.
struct Decimal {
    digits: Vec<u8>,
    exponent: i64,
}

impl Decimal {
    fn of(number: f64) -> Decimal {
        let text = format!("{:e}", number.abs());
        let (digits, exponent) = text.split_once('e').unwrap_or_default();
        Decimal { digits: digits.bytes().filter(u8::is_ascii_digit).collect(), exponent: exponent.parse().unwrap_or(0) }
    }

    /// Keeps `count` digits. Java rounds the decimal half up, where Rust would round the binary value half to even.
    fn rounded(mut self, count: i64) -> Decimal {
        let goes_up = usize::try_from(count).is_ok_and(|count| self.digits.get(count) >= Some(&b'5'));
        self.digits.truncate(count.max(0) as usize);
        if goes_up {
            while self.digits.pop_if(|digit| *digit == b'9').is_some() {}
            match self.digits.last_mut() {
                Some(digit) => *digit += 1,
                None => (self.digits, self.exponent) = (vec![b'1'], self.exponent + 1),
            }
        }
        self
    }

    /// The digits down to `places` after the point, where the first stands for ten to the power `exponent`.
    fn written(&self, exponent: i64, places: i64) -> String {
        let digit = |power: i64| usize::try_from(exponent - power).ok().and_then(|place| self.digits.get(place));
        let run = |high: i64, low: i64| (low..=high).rev().map(|power| char::from(*digit(power).unwrap_or(&b'0')));
        run(exponent.max(0), 0).chain((places > 0).then_some('.')).chain(run(-1, -places)).collect()
    }
}

fn fixed(number: f64, places: i64) -> String {
    let decimal = Decimal::of(number);
    let count = decimal.exponent + 1 + places;
    let decimal = decimal.rounded(count);
    decimal.written(decimal.exponent, places)
}

fn scientific(number: f64, places: i64) -> String {
    let decimal = Decimal::of(number).rounded(places + 1);
    format!("{}e{:+03}", decimal.written(0, places), decimal.exponent)
}

fn general(number: f64, digits: i64) -> String {
    match Decimal::of(number).rounded(digits).exponent {
        exponent if (-4..digits).contains(&exponent) => fixed(number, digits - 1 - exponent),
        _ => scientific(number, digits - 1),
    }
}

/// `size` with its sign, and with the commas and zeros that `flags` ask for.
fn signed(negative: bool, mut size: String, flags: &str, width: usize) -> String {
    if flags.contains(',') {
        let whole = size.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(size.len());
        (1..whole).rev().skip(2).step_by(3).for_each(|place| size.insert(place, ','));
    }
    let sign = if negative { "-" } else { ["+", " "].into_iter().find(|sign| flags.contains(sign)).unwrap_or("") };
    let width = if flags.contains('0') { width.saturating_sub(sign.len()) } else { 0 };
    format!("{sign}{size:0>width$}")
}

fn convert(
    cx: &mut Context,
    kind: char,
    value: Value,
    flags: &str,
    width: usize,
    places: Option<i64>,
) -> Result<String> {
    let wrong = |cx: &Context, wanted: &str| cx.heap.wrong(&format!("{wanted} for %{kind}"), value);
    Ok(match kind.to_ascii_lowercase() {
        's' | 'c' => {
            let text = if value.is_nil() { "null".into() } else { plain_text(cx, &[value])? };
            text.chars().take(places.map_or(usize::MAX, |most| most as usize)).collect()
        }
        'b' => value.is_truthy().to_string(),
        'd' => {
            let whole =
                cx.heap.exact(value).filter(|number| number.is_integer()).ok_or_else(|| wrong(cx, "an integer"))?;
            let text = whole.to_string();
            signed(text.starts_with('-'), text.trim_start_matches('-').into(), flags, width)
        }
        radix @ ('x' | 'o') => {
            let whole = value.as_int().ok_or_else(|| wrong(cx, "an integer"))?;
            signed(false, if radix == 'x' { format!("{whole:x}") } else { format!("{whole:o}") }, flags, width)
        }
        form @ ('f' | 'e' | 'g') => {
            let (number, places) = (cx.heap.number(value).ok_or_else(|| wrong(cx, "a number"))?, places.unwrap_or(6));
            let size = match form {
                _ if !number.is_finite() => return Ok(not_finite(number).into()),
                'f' => fixed(number, places),
                'e' => scientific(number, places),
                _ => general(number, places.max(1)),
            };
            signed(number.is_sign_negative(), size, flags, width)
        }
        _ => {
            return Err(Fault::needs(format!("a known directive, but got %{kind}")).help("write %% for a percent sign"));
        }
    })
}

fn format(cx: &mut Context, template: &str, values: &[Value]) -> Result<String> {
    let (mut text, mut copied, mut in_turn) = (Text::new(&cx.heap), 0, 0..);
    for directive in DIRECTIVE.iter().flat_map(|pattern| pattern.captures_iter(template)) {
        let whole = directive.get(0).map_or(0..0, |whole| whole.range());
        text.add(&template[copied..whole.start])?;
        copied = whole.end;
        let number = |group| directive.get(group).and_then(|digits| digits.as_str().parse::<usize>().ok());
        let (flags, width, kind) = (&directive[2], number(3).unwrap_or(0), directive[5].chars().next().unwrap_or(' '));
        let converted = match kind {
            '%' => "%".into(),
            'n' => "\n".into(),
            _ => {
                let place = number(1).map_or_else(|| in_turn.next(), |place| place.checked_sub(1));
                let missing = || Fault::needs(format!("a value for {}, but got none", &template[whole.clone()]));
                let value = *place.and_then(|place| values.get(place)).ok_or_else(missing)?;
                convert(cx, kind, value, flags, width, number(4).map(|places| places as i64))?
            }
        };
        let converted = if kind.is_uppercase() { converted.to_uppercase() } else { converted };
        text.add(if flags.contains('-') { format!("{converted:<width$}") } else { format!("{converted:>width$}") })?;
    }
    text.add(&template[copied..])?;
    cx.steps += template.len() as u64 * 8;
    Ok(text.written)
}

builtins! {
    /// `template` with its directives filled in: `%s %d %f %e %g %x %o %b %c %n %%`, with Java's flags and widths.
    #[example("(format \"%02d: %.2f\" 7 0.456)" => "\"07: 0.46\"")]
    Pure "format"(cx, template: String, values: &[Value]) {
        format(cx, &template, values).map(|text| cx.heap.string(&text))
    }
}
