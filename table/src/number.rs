//! Parses numbers as people write them: with a decimal point or comma, groups of digits, a currency
//! sign, or an accountant's brackets.

use std::str::FromStr;

use tp_proto::decimal::Decimal;
use tp_proto::word;

/// An `f64` holds any number with this many significant digits.
const SAFE_DIGITS: usize = 15;

pub(crate) const POWERS_OF_TEN: [f64; SAFE_DIGITS + 1] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl FromStr for DecimalMark {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "." | "point" | "dot" => Ok(Self::Point),
            "," | "comma" => Ok(Self::Comma),
            _ => Err("write point or comma"),
        }
    }
}

impl DecimalMark {
    /// Returns the decimal mark, and the other mark, which may then separate thousands.
    fn marks(self) -> (char, char) {
        if self == Self::Point { ('.', ',') } else { (',', '.') }
    }

    pub(crate) fn is_in(self, text: &str) -> bool {
        text.contains(self.marks().0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Number {
    /// Its value, if it is written as an integer and 64 bits hold it.
    pub int: Option<i128>,
    pub float: f64,
    /// Its exact value, if 38 digits hold it.
    pub decimal: Option<Decimal>,
    /// Whether `float` preserves every digit.
    pub is_exact: bool,
    /// Whether it is probably an identifier, which as a number would lose its leading zeros, its
    /// plus sign or some digits.
    pub is_code: bool,
    pub currency: Option<char>,
}

impl Number {
    #[inline]
    fn exact(float: f64) -> Self {
        Self { int: None, float, decimal: None, is_exact: true, is_code: false, currency: None }
    }

    /// Its value if that is whole, as that of `12.0` is.
    pub fn whole(self) -> Option<i128> {
        let is_whole = self.is_exact && self.float.fract() == 0.0 && self.float.abs() < 9e15;
        self.int.or(is_whole.then_some(self.float as i128))
    }

    /// The 32-bit float that has its digits, as that prints at its shortest or in full.
    pub fn float32(self) -> Option<f32> {
        let short = self.float as f32;
        let prints_so = |printed: String| printed.parse() == Ok(self.float);
        let is_it = f64::from(short) == self.float
            || short.is_nan()
            || prints_so(format!("{short:e}"))
            || prints_so(format!("{short:.8e}"));
        (self.is_exact && is_it).then_some(short)
    }
}

#[inline]
pub(crate) fn parse(text: &str, decimal: DecimalMark) -> Option<Number> {
    match parse_short(text.as_bytes(), Some(decimal.marks().0 as u8)) {
        Some((number, length)) if length == text.len() => {
            let (int, float) = (number.int().map(i128::from), number.float());
            Some(Number { int, decimal: number.decimal(), ..Number::exact(float) })
        }
        _ => parse_long(text, decimal),
    }
}

/// The common form of a number: up to 15 digits, perhaps with a decimal mark.
#[derive(Clone, Copy)]
pub(crate) struct ShortNumber {
    is_negative: bool,
    digits: i64,
    places: usize,
}

impl ShortNumber {
    #[inline]
    pub fn int(self) -> Option<i64> {
        (self.places == 0).then_some(if self.is_negative { -self.digits } else { self.digits })
    }

    #[inline]
    pub fn decimal(self) -> Option<Decimal> {
        let (units, scale) = self.units_and_scale();
        Decimal::new(units.into(), scale).ok()
    }

    #[inline]
    pub fn units_and_scale(self) -> (i64, u8) {
        (if self.is_negative { -self.digits } else { self.digits }, self.places as u8)
    }

    /// Both sides of the division are exact, so it rounds as parsing would.
    #[inline]
    pub fn float(self) -> f64 {
        let size = self.digits as f64 / POWERS_OF_TEN[self.places];
        if self.is_negative { -size } else { size }
    }
}

/// Parses the number at the start of `text`, and also returns its length.
#[inline(always)]
pub(crate) fn parse_short(text: &[u8], mark: Option<u8>) -> Option<(ShortNumber, usize)> {
    let body = text.strip_prefix(b"-").unwrap_or(text);
    let (mut value, whole) = digits(body, 0);
    let (sign, mut places) = (text.len() - body.len(), 0);
    if mark.is_some() && body.get(whole).copied() == mark {
        (value, places) = digits(&body[whole + 1..], value);
    }
    let is_short = whole > 0 && whole + places <= SAFE_DIGITS && (whole == 1 || body[0] != b'0');
    let number = ShortNumber { is_negative: sign == 1, digits: value as i64, places };
    is_short.then_some((number, sign + whole + places + usize::from(places > 0)))
}

/// Appends the digits that begin `text` to `value`, which may wrap, and counts them.
#[inline(always)]
pub(crate) fn digits(text: &[u8], mut value: u64) -> (u64, usize) {
    let mut count = 0;
    if let Some((first, length)) = word::load(text, 0).map(word::digits) {
        const SHIFTS: [u64; 9] =
            [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
        (value, count) = (value.wrapping_mul(SHIFTS[length]).wrapping_add(first), length);
        if count < 8 {
            return (value, count);
        }
    }
    while let Some(digit @ 0..=9) = text.get(count).map(|it| it.wrapping_sub(b'0')) {
        (value, count) = (value.wrapping_mul(10).wrapping_add(digit.into()), count + 1);
    }
    (value, count)
}

fn parse_long(text: &str, decimal: DecimalMark) -> Option<Number> {
    let (body, written_sign, currency) = strip_signs(text.trim());
    let sign = if matches!(written_sign, None | Some('+')) { "" } else { "-" };
    if let Some(number) = parse_word(body, sign) {
        return currency.is_none().then_some(number);
    }
    let (mark, other) = decimal.marks();
    if !body.starts_with(|c: char| c.is_ascii_digit() || c == mark) {
        return None;
    }
    let (mantissa, exponent) = body.split_at(body.find(['e', 'E']).unwrap_or(body.len()));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let is_integer = whole.len() == body.len();
    let whole = ungroup(whole, other)?;
    let digits = format!("{whole}{fraction}");
    if !digits.bytes().all(|it| it.is_ascii_digit()) {
        return None;
    }
    let plain = format!("{sign}{whole}.{fraction}{exponent}");
    let (float, decimal) = (plain.parse::<f64>().ok()?, plain.parse().ok());
    let int = is_integer.then(|| format!("{sign}{whole}").parse().ok()).flatten();
    let int = int.filter(|it| (i128::from(i64::MIN)..=i128::from(u64::MAX)).contains(it));
    let is_padded = whole.len() > 1 && whole.starts_with('0');
    let is_telephone = written_sign == Some('+') && body.len() >= 10 && currency.is_none();
    // Such as the footnote (1), or the key 100_200.
    let is_label =
        (written_sign == Some('(') && currency.is_none() && digits == body) || body.contains('_');
    // Such as the CUSIP 68389E105.
    let is_lettered = mantissa == whole
        && whole.len() >= 3
        && !exponent.is_empty()
        && !exponent.contains(['+', '-']);
    let is_code =
        is_padded || is_lettered || is_label || (is_integer && (int.is_none() || is_telephone));
    let is_exact = round_trips(float, digits.trim_matches('0'));
    float.is_finite().then_some(Number { int, float, decimal, is_exact, is_code, currency })
}

/// Returns what is left, the sign, which may be a bracket, and the currency.
fn strip_signs(mut text: &str) -> (&str, Option<char>, Option<char>) {
    let is_currency =
        |it: char| matches!(it, '$' | '¢' | '£' | '¥' | '฿' | '\u{20a0}'..='\u{20c0}' | '￥');
    let (mut sign, mut currency) = (None, None);
    loop {
        let (first, last) = (text.chars().next(), text.chars().next_back());
        text = if let (None, Some(rest)) = (currency, text.strip_prefix(is_currency)) {
            currency = first;
            rest.trim_start()
        } else if let (None, Some(rest)) = (currency, text.strip_suffix(is_currency)) {
            currency = last;
            rest.trim_end()
        } else if let (None, Some(rest)) = (sign, text.strip_prefix(['-', '\u{2212}', '+'])) {
            sign = first;
            rest
        } else if let (None, Some('('), Some(')')) = (sign, first, last) {
            sign = first;
            &text[1..text.len() - 1]
        } else {
            return (text, sign, currency);
        };
    }
}

/// Parses NaN or an infinity. q has one for integers too, which is the greatest of them.
fn parse_word(word: &str, sign: &str) -> Option<Number> {
    let (float, int) = match word {
        "NaN" | "nan" => (f64::NAN, None),
        "inf" | "Inf" | "Infinity" | "infinity" | "0w" | "0we" | "0We" => (f64::INFINITY, None),
        "0W" | "0Wj" => (f64::INFINITY, Some(i64::MAX.into())),
        "0Wi" => (f64::INFINITY, Some(i32::MAX.into())),
        "0Wh" => (f64::INFINITY, Some(i16::MAX.into())),
        _ => return None,
    };
    Some(match sign {
        "" => Number { int, ..Number::exact(float) },
        _ => Number { int: int.map(|it: i128| -it), ..Number::exact(-float) },
    })
}

/// Digits are grouped in threes, or as in India's 12,34,567.
fn ungroup(whole: &str, mark: char) -> Option<String> {
    let marks = [mark, '\'', '\u{2019}', '_', ' ', '\u{a0}', '\u{2009}', '\u{202f}'];
    let groups: Vec<_> = whole.split(marks).collect();
    let is_sound = match groups[..] {
        [first, ref middle @ .., last] => {
            let have = |size| {
                (1..=size).contains(&first.len()) && middle.iter().all(|it| it.len() == size)
            };
            !first.starts_with('0')
                && last.len() == 3
                && (have(3) || (have(2) && whole.contains(',')))
        }
        _ => true,
    };
    is_sound.then(|| groups.concat())
}

/// Whether a person would take it for a number, as with `007`, `5%`, `1.2M` or `USD 12`.
pub(crate) fn looks_numeric(text: &str) -> bool {
    let is_digit = |it: char| it.is_ascii_digit();
    let (Some(first), Some(last)) = (text.find(is_digit), text.rfind(is_digit)) else {
        return false;
    };
    let (before, digits, after) = (&text[..first], &text[first..last], &text[last + 1..]);
    let letters = |text: &str| text.chars().filter(|it| it.is_alphabetic()).count();
    let is_currency =
        before.trim_end().ends_with('$') || (letters(before) == 3 && before.ends_with(' '));
    // A bond's price in 32nds, such as 101-16.
    let marks = if digits.len() < 7 { ".,'_eE+-" } else { ".,'_eE+" };
    before.chars().count() <= 4
        && (letters(before) == 0 || is_currency)
        && after.chars().count() <= 4
        && digits.chars().all(|it| is_digit(it) || it.is_whitespace() || marks.contains(it))
}

/// Whether `float` prints with these significant digits, at its shortest or at their length.
fn round_trips(float: f64, digits: &str) -> bool {
    let has_them = |printed: String| {
        let mantissa = printed.bytes().take_while(|&it| it != b'e');
        mantissa.filter(u8::is_ascii_digit).eq(digits.bytes())
    };
    digits.is_empty()
        || (digits.len() <= SAFE_DIGITS && float.is_normal())
        || has_them(format!("{float:e}"))
        || (digits.len() < 800 && has_them(format!("{float:.*e}", digits.len() - 1)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_float_is_exact_only_if_it_keeps_every_digit() {
        let is_exact = |text| parse(text, DecimalMark::Point).unwrap().is_exact;
        for text in ["74.93588199999998", "0.10000000000000001", "1.000000000000000056e-01", "0e9"]
        {
            assert!(is_exact(text), "{text}");
        }
        for text in ["9007199254740993", "0.12345678901234567890123", "1e-999"] {
            assert!(!is_exact(text), "{text}");
        }
    }

    #[test]
    fn what_only_resembles_a_number_is_none() {
        for text in ["", "-", ".", "1e", "1e999", "1,23", "0,123", "1.2.3", "--1", "1 2", "INF"] {
            assert_eq!(parse(text, DecimalMark::Point), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: 5000,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_short_way_agrees_with_the_long_one(text in r"-?[0-9]{0,8}\.?[0-9]{0,8}") {
            prop_assert_eq!(parse(&text, DecimalMark::Point), parse_long(&text, DecimalMark::Point));
        }
    }
}
