//! The values of numbers, keywords, characters and strings.

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::Zero;

use super::form::FormKind;
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, FaultKind, Result};

/// Reading a number takes time in proportion to the square of its length.
const MAX_DIGITS: usize = 10_000;

pub fn word(text: &str) -> Result<FormKind> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    Ok(FormKind::Constant(match text {
        _ if unsigned.strip_prefix('.').unwrap_or(unsigned).starts_with(|first: char| first.is_ascii_digit()) => {
            number(text, unsigned)?
        }
        "nil" => Datum::Nil,
        "true" => Datum::Bool(true),
        "false" => Datum::Bool(false),
        "##Inf" => Datum::Float(f64::INFINITY),
        "##-Inf" => Datum::Float(f64::NEG_INFINITY),
        "##NaN" => Datum::Float(f64::NAN),
        ":" | "::" => return Err(Fault::new("a keyword needs a name straight after its colon")),
        _ if text.starts_with('#') => {
            return Err(Fault::new(format!("`{text}` cannot be read")).help("a comment starts with ;"));
        }
        _ if text.contains(char::is_control) => {
            return Err(Fault::new("there is a control character here").help("is this a text file, saved as UTF-8?"));
        }
        _ if text.starts_with("::") => Datum::keyword(&format!("user/{}", &text[2..])),
        _ if text.starts_with(':') => Datum::keyword(&text[1..]),
        _ => return Ok(FormKind::Symbol(Symbol::new(text))),
    }))
}

fn number(text: &str, unsigned: &str) -> Result<Datum> {
    if text.len() > MAX_DIGITS {
        return Err(Fault::of_kind(FaultKind::Limit, format!("this number has more than {MAX_DIGITS} digits")));
    }
    let malformed = || Fault::new(format!("`{text}` is not a number"));
    let digits = |digits: &str, radix: u32| {
        let valid = (2..=36).contains(&radix) && digits.chars().all(|digit| digit.is_digit(radix));
        valid.then(|| BigInt::parse_bytes(digits.as_bytes(), radix)).flatten().ok_or_else(malformed)
    };
    let signed = |size: BigInt| if text.starts_with('-') { -size } else { size };
    let whole = unsigned.strip_suffix('N').unwrap_or(unsigned);
    let size = if whole.bytes().all(|byte| byte.is_ascii_digit()) {
        if whole.len() > 1 && whole.starts_with('0') {
            digits(whole, 8).map_err(|fault| fault.help("a leading 0 makes a number octal; leave it out"))?
        } else if let Ok(small) = text.parse() {
            return Ok(Datum::Int(small));
        } else {
            digits(whole, 10)?
        }
    } else if let Ok(double) = text.strip_suffix('M').unwrap_or(text).parse() {
        return Ok(Datum::Float(double));
    } else if let Some((numerator, denominator)) = unsigned.split_once('/') {
        let (numerator, denominator) = (digits(numerator, 10)?, digits(denominator, 10)?);
        if denominator.is_zero() {
            return Err(Fault::new(format!("`{text}` divides by zero")));
        }
        return Ok(Datum::rational(BigRational::new(signed(numerator), denominator)));
    } else if let Some(hexadecimal) = whole.strip_prefix("0x").or(whole.strip_prefix("0X")) {
        digits(hexadecimal, 16)?
    } else {
        let (radix, rest) = unsigned.split_once(['r', 'R']).ok_or_else(malformed)?;
        digits(rest, radix.parse().map_err(|_| malformed())?)?
    };
    Ok(Datum::rational(signed(size).into()))
}

/// `name` is what follows the backslash.
pub fn character(name: &str) -> Result<char> {
    let mut letters = name.chars();
    let letter = match name {
        "space" => Some(' '),
        "newline" => Some('\n'),
        "tab" => Some('\t'),
        "return" => Some('\r'),
        "backspace" => Some('\u{8}'),
        "formfeed" => Some('\u{c}'),
        _ => match (letters.next(), letters.as_str()) {
            (only, "") => only,
            (Some('u'), code) => code_unit(code).and_then(|unit| char::from_u32(unit.into())),
            _ => None,
        },
    };
    letter.ok_or_else(|| Fault::new(format!("`\\{name}` is not a character")))
}

/// `text` is what lies between the quotes.
pub fn string(text: &str) -> Result<String> {
    let text = text.replace("\r\n", "\n");
    let (mut value, mut rest) = (String::with_capacity(text.len()), text.as_str());
    while let Some((plain, escape)) = rest.split_once('\\') {
        value.push_str(plain);
        let (letter, length) = escaped(escape).ok_or_else(|| {
            Fault::new(format!("`\\{}` has no meaning in a string", &escape[..escape.ceil_char_boundary(1)]))
                .help("write \\\\ for a backslash")
        })?;
        value.push(letter);
        rest = &escape[length..];
    }
    Ok(value + rest)
}

/// The character that an escape stands for, and the escape's length after its backslash.
fn escaped(text: &str) -> Option<(char, usize)> {
    let letter = match text.chars().next()? {
        'n' => '\n',
        't' => '\t',
        'r' => '\r',
        'b' => '\u{8}',
        'f' => '\u{c}',
        itself @ ('"' | '\\') => itself,
        'u' => {
            let second = text.get(5..11).and_then(|next| code_unit(next.strip_prefix("\\u")?));
            let units = [code_unit(text.get(1..5)?)?].into_iter().chain(second);
            let letter = char::decode_utf16(units).next()?.ok()?;
            return Some((letter, 6 * letter.len_utf16() - 1));
        }
        _ => return None,
    };
    Some((letter, 1))
}

fn code_unit(digits: &str) -> Option<u16> {
    u16::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 4 && !digits.starts_with('+'))
}
