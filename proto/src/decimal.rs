//! Defines [`Decimal`], an exact number with a fixed count of decimal places, such as a price.

use std::fmt;
use std::str::FromStr;

const POWERS_OF_TEN: [u128; Decimal::MAX_DIGITS as usize + 1] = {
    let (mut powers, mut index) = ([1; _], 1);
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// A whole number of units, each worth 10 to the power of minus its scale.
///
/// Two decimals are equal if their values are, whatever their scales.
///
/// ```
/// # use tp_proto::decimal::Decimal;
/// let price = Decimal::new(23145, 2)?;
/// assert_eq!(price.with_scale(4).unwrap().to_string(), "231.4500");
/// assert_eq!(price.with_scale(1), None);
/// # Ok::<(), tp_proto::decimal::DecimalError>(())
/// ```
#[derive(Clone, Copy, Default)]
// The alignment of an `i128` would make every value and cell larger.
#[repr(Rust, packed(8))]
pub struct Decimal {
    units: i128,
    scale: u8,
}

/// Why something is not a [`Decimal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a decimal is a number such as 231.45, with at most 38 digits and 38 decimal places")]
#[non_exhaustive]
pub struct DecimalError;

impl Decimal {
    /// The most digits, and the largest scale.
    pub const MAX_DIGITS: u8 = 38;

    /// The number `units` divided by 10 to the power of `scale`.
    #[inline]
    pub fn new(units: i128, scale: u8) -> Result<Self, DecimalError> {
        let decimal = Self { units, scale };
        let is_valid = scale <= Self::MAX_DIGITS && decimal.has_at_most(Self::MAX_DIGITS);
        is_valid.then_some(decimal).ok_or(DecimalError)
    }

    /// Its digits, without the point.
    #[inline]
    pub fn units(self) -> i128 {
        self.units
    }

    /// How many of its digits follow the point.
    #[inline]
    pub fn scale(self) -> u8 {
        self.scale
    }

    /// The same number with another scale, unless that would lose a digit or need too many.
    #[inline]
    pub fn with_scale(self, scale: u8) -> Option<Self> {
        if scale == self.scale {
            return Some(self);
        }
        let factor = POWERS_OF_TEN.get(usize::from(scale.abs_diff(self.scale)))?.cast_signed();
        let units = match scale > self.scale {
            true => self.units.checked_mul(factor)?,
            false => (self.units % factor == 0).then(|| self.units / factor)?,
        };
        Self::new(units, scale).ok()
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        // Both sides of the division are exact, so it rounds as parsing would.
        if self.units.unsigned_abs() < 1 << 53 && self.scale <= 22 {
            return self.units as f64 / POWERS_OF_TEN[usize::from(self.scale)] as f64;
        }
        self.to_string().parse().unwrap_or(f64::NAN)
    }

    /// The number that a float prints as, such as 0.1, unless that has too many digits.
    pub fn from_f64(float: f64) -> Option<Self> {
        // Below 15 digits, no two decimals are the same float. Most prices are found this way.
        let short = (0..=8).find_map(|scale| {
            let power = POWERS_OF_TEN[usize::from(scale)] as f64;
            let units = (float * power + 0.5_f64.copysign(float)) as i64;
            let is_it = units.unsigned_abs() < 10_u64.pow(15) && units as f64 / power == float;
            is_it.then_some(Self { units: units.into(), scale })
        });
        short.or_else(|| format!("{float:e}").parse().ok())
    }

    #[inline]
    pub(crate) fn has_at_most(self, digits: u8) -> bool {
        POWERS_OF_TEN.get(usize::from(digits)).is_none_or(|it| self.units.unsigned_abs() < *it)
    }

    /// The number `mantissa` times 10 to the power of `exponent`.
    #[doc(hidden)]
    #[inline]
    pub fn scientific(mantissa: i128, exponent: i64) -> Result<Self, DecimalError> {
        let scale = exponent.checked_neg().and_then(|it| u8::try_from(it).ok());
        let as_it_is = scale.and_then(|it| Self::new(mantissa, it).ok());
        as_it_is.map_or_else(|| format!("{mantissa}e{exponent}").parse(), Ok)
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.with_scale(other.scale).map(Self::units) == Some(other.units)
    }
}

impl Eq for Decimal {}

/// Takes a sign, digits with or without a point, and an exponent. It never rounds.
impl FromStr for Decimal {
    type Err = DecimalError;

    fn from_str(text: &str) -> Result<Self, DecimalError> {
        let body = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = body.split_once(['e', 'E']).unwrap_or((body, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        let exponent = i64::from(exponent.parse::<i32>().map_err(|_| DecimalError)?);
        if digits().next().is_none() || !digits().all(|it| it.is_ascii_digit()) {
            return Err(DecimalError);
        }
        let length = (whole.len() + fraction.len()) as i64;
        let leading = digits().take_while(|it| *it == b'0').count() as i64;
        let (places, most) = (fraction.len() as i64 - exponent, i64::from(Self::MAX_DIGITS));
        if leading == length {
            return Self::new(0, places.clamp(0, most) as u8);
        }
        // Zeros at the end of the fraction are left out if they do not fit.
        let trailing = digits().rev().take_while(|it| *it == b'0').count() as i64;
        let excess = (length - leading).max(places) - most;
        let spare = excess.min(trailing).min(places).max(0);
        let zeros = std::iter::repeat_n(b'0', (-places).clamp(0, most) as usize);
        let push = |sum: i128, it: u8| sum.checked_mul(10)?.checked_add((it - b'0').into());
        let units = digits().take((length - spare) as usize).chain(zeros).try_fold(0, push);
        let (units, scale) =
            units.zip(u8::try_from((places - spare).max(0)).ok()).ok_or(DecimalError)?;
        Self::new(if text.starts_with('-') { -units } else { units }, scale)
    }
}

/// With as many decimal places as its scale.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, places) = (self.units.unsigned_abs(), usize::from(self.scale));
        let (sign, power) = (if self.units < 0 { "-" } else { "" }, POWERS_OF_TEN[places]);
        match places {
            0 => write!(f, "{sign}{size}"),
            _ => write!(f, "{sign}{}.{:0places$}", size / power, size % power),
        }
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_exactly_or_not_at_all() {
        let (nines, zeros) = ("9".repeat(38), "0".repeat(60));
        for (text, printed) in [
            ("231.4500", "231.4500"),
            ("-.5", "-0.5"),
            ("+7.", "7"),
            ("1.5E3", "1500"),
            ("15e-3", "0.015"),
            ("0e999", "0"),
            (&format!("-{nines}"), &format!("-{nines}")),
            (&format!("0.{nines}"), &format!("0.{nines}")),
            (&format!("{zeros}1.{zeros}"), &format!("1.{}", &zeros[..37])),
        ] {
            assert_eq!(text.parse::<Decimal>().map(|it| it.to_string()).as_deref(), Ok(printed));
        }
        let long = [format!("{nines}0"), format!("0.0{nines}")];
        let others = ["", "-", ".", "1e", "1e38", "1e999", "1e-39", "1e-999", "1,5", "NaN", "--1"];
        for text in long.iter().map(|it| &**it).chain(others) {
            assert_eq!(text.parse::<Decimal>(), Err(DecimalError), "{text}");
        }
    }

    #[test]
    fn a_float_becomes_the_number_that_it_prints_as() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let units = random.i64(..) >> random.u32(..64);
            let float = Decimal::new(units.into(), random.u8(..20)).unwrap().to_f64();
            let decimal = Decimal::from_f64(float).unwrap();
            assert_eq!((decimal.to_string(), decimal.to_f64()), (float.to_string(), float));
        }
        assert_eq!([f64::NAN, f64::INFINITY, 1e300].map(Decimal::from_f64), [None; 3]);
    }
}
