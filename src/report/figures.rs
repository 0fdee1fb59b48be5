//! Numbers for people: only the digits that mean something.

/// `number` to the decimal place of the first digit of `resolution`.
pub fn rounded(number: f64, resolution: f64) -> String {
    if !number.is_finite() || !resolution.is_normal() {
        return significant(number, 6);
    }
    let place = resolution.abs().log10().floor() as i32;
    let size = if number == 0.0 { place } else { number.abs().log10().floor() as i32 };
    if size >= 9 || (size < -4 && place < -6) {
        let digits = (size - place).clamp(0, 15) as usize;
        return if size < place || number == 0.0 { "0".to_owned() } else { format!("{number:.digits$e}") };
    }
    let unit = 10f64.powi(place.clamp(0, size.max(0)));
    let number = if place > 0 { (number / unit).round() * unit } else { number };
    let text = format!("{number:.*}", (-place).clamp(0, 15) as usize);
    // What rounds to zero has no sign.
    if text.contains(|digit| ('1'..='9').contains(&digit)) { text } else { text.replace('-', "") }
}

/// `number` to so many significant digits, or all those before the point, without trailing zeros.
pub fn significant(number: f64, digits: i32) -> String {
    if !number.is_normal() {
        return if number.abs() < 1.0 { "0".to_owned() } else { number.to_string() };
    }
    let size = number.abs().log10().floor() as i32;
    let trim = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    if (-4..9).contains(&size) {
        return trim(&format!("{number:.*}", (digits - 1 - size).max(0) as usize));
    }
    let text = format!("{number:.*e}", digits as usize - 1);
    text.split_once('e').map_or(text.clone(), |(mantissa, exponent)| format!("{}e{exponent}", trim(mantissa)))
}

/// A probability, to the digits that an effective sample size supports. Only certainty prints as 0 or 1.
pub fn probability(chance: f64, ess: Option<f64>) -> String {
    let decimals = ess.map_or(4, |ess| (2.0 * ess.sqrt()).log10().ceil().clamp(1.0, 4.0) as usize);
    let unit = 0.1f64.powi(decimals as i32);
    if chance > 0.0 && chance < unit / 2.0 {
        if ess.is_some() { format!("<{unit:.decimals$}") } else { format!("{chance:.1e}") }
    } else if chance < 1.0 - 1e-12 && chance >= 1.0 - unit / 2.0 {
        format!(">{:.decimals$}", 1.0 - unit)
    } else {
        format!("{chance:.decimals$}")
    }
}

/// A whole number with commas between its thousands.
pub fn count(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", count(number / 1000), number % 1000) }
}

/// A count and its noun, which takes an `s` unless there is one.
pub fn counted(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A time in the unit that suits it.
pub fn duration(seconds: f64) -> String {
    if seconds < 0.9995 {
        format!("{} ms", significant(seconds * 1e3, 2))
    } else {
        format!("{} s", significant(seconds, 3))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_stop_at_their_resolution() {
        for (number, resolution, text) in [
            (4.4321, 0.05, "4.43"),
            (919.35, 3.0, "919"),
            (15099.0, 240.0, "15100"),
            (42.0, 5000.0, "40"),
            (-0.0004, 0.01, "0.00"),
            (1.23456e-9, 2e-11, "1.23e-9"),
            (1.23456e30, 2e28, "1.23e30"),
            (0.1 + 0.2, 0.0, "0.3"),
            (f64::NEG_INFINITY, f64::NAN, "-inf"),
        ] {
            assert_eq!(rounded(number, resolution), text);
        }
    }

    #[test]
    fn only_certainty_prints_as_zero_or_one() {
        assert_eq!(
            [0.0, 3.12e-7, 0.99999, 1.0].map(|p| probability(p, None)),
            ["0.0000", "3.1e-7", ">0.9999", "1.0000"]
        );
        assert_eq!([0.001, 0.6234].map(|p| probability(p, Some(400.0))), ["<0.01", "0.62"]);
    }

    #[test]
    fn counts_and_times_read_easily() {
        assert_eq!([counted(1, "state"), counted(1_002_030, "state")], ["1 state", "1,002,030 states"]);
        assert_eq!([0.00042, 0.1234, 12.34].map(duration), ["0.42 ms", "123 ms", "12.3 s"]);
    }
}
