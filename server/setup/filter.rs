//! A route's filter: conditions on an event's body, headers and query, such as `data.object.amount >= 1000`.
//! There are no patterns or nesting, so each takes time in proportion to the value that it reads.

use std::{cmp::Ordering, str::FromStr};

use crate::providers::{Reading, Template};

const LONGEST_CONDITION: usize = 1000;
const MOST_CHOICES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
enum Test {
    #[strum(serialize = "=", serialize = "==")]
    Equals,
    #[strum(serialize = "!=")]
    Differs,
    #[strum(serialize = "<")]
    Below,
    #[strum(serialize = "<=")]
    AtMost,
    #[strum(serialize = ">")]
    Above,
    #[strum(serialize = ">=")]
    AtLeast,
    In,
    Contains,
    StartsWith,
    Exists,
    Missing,
}

#[derive(Clone, Debug)]
pub struct Condition {
    pub text: String,
    pub place: Template,
    test: Test,
    operands: Vec<String>,
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, is_sign) = (text.trim(), |c: char| "=!<>".contains(c));
        if text.len() > LONGEST_CONDITION || text.contains(char::is_control) {
            return Err(format!("a condition must be one line of at most {LONGEST_CONDITION} characters"));
        }
        let (path, rest) = text.split_at(text.find(|c: char| c.is_whitespace() || is_sign(c)).unwrap_or(text.len()));
        let rest = rest.trim_start();
        let end = if rest.starts_with(is_sign) { rest.find(|c| !is_sign(c)) } else { rest.find(' ') };
        let (test, operand) = rest.split_at(end.unwrap_or(rest.len()));
        let advice =
            "write it like `data.currency = eur`, with = != < <= > >= in contains starts_with exists or missing";
        let test: Test = test.parse().map_err(|_| format!("cannot read “{text}”; {advice}"))?;
        let operands: Vec<_> = operand
            .split(|c| c == ',' && test == Test::In)
            .map(str::trim)
            .filter(|operand| !operand.is_empty())
            .collect();
        let operands: Vec<String> =
            operands.into_iter().map(|operand| operand.trim_matches(['"', '\'', '“', '”']).into()).collect();
        let is_sound = match test {
            Test::Exists | Test::Missing => operands.is_empty(),
            Test::Below | Test::AtMost | Test::Above | Test::AtLeast => {
                operands.iter().any(|operand| Number::read(operand.as_bytes()).is_some())
            }
            _ => (1..=MOST_CHOICES).contains(&operands.len()),
        };
        if !is_sound {
            return Err(format!("“{text}” has the wrong kind or number of values; {advice}"));
        }
        Ok(Self { text: text.into(), place: Template::of_place(path)?, test, operands })
    }
}

impl Condition {
    /// Where a path has `*`, one element that passes is enough; for `!=`, none may be equal.
    pub fn holds(&self, reading: &Reading) -> bool {
        let passes = |value: &[u8], operand: &String| {
            let order = || Some(Number::read(value)?.compare(&Number::read(operand.as_bytes())?));
            match self.test {
                Test::Below => order().is_some_and(Ordering::is_lt),
                Test::AtMost => order().is_some_and(Ordering::is_le),
                Test::Above => order().is_some_and(Ordering::is_gt),
                Test::AtLeast => order().is_some_and(Ordering::is_ge),
                Test::Contains => memchr::memmem::find(value, operand.as_bytes()).is_some(),
                Test::StartsWith => value.starts_with(operand.as_bytes()),
                // 42.10 is 42.1, but an id of 007 is not 7.
                _ => {
                    value == operand.as_bytes()
                        || ((value.contains(&b'.') || operand.contains('.')) && order().is_some_and(Ordering::is_eq))
                }
            }
        };
        match self.test {
            Test::Exists | Test::Missing => reading.has(&self.place) == (self.test == Test::Exists),
            test => {
                reading
                    .values(&self.place)
                    .iter()
                    .any(|value| self.operands.iter().any(|operand| passes(value, operand)))
                    != (test == Test::Differs)
            }
        }
    }
}

/// A decimal as its digits, so that ids and amounts of any size compare exactly.
struct Number<'a> {
    is_negative: bool,
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Number<'a> {
    fn read(text: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(text.get(..100).map_or(text, |_| b"")).ok()?;
        let digits = text.trim_prefix('-');
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let is_decimal = !whole.is_empty() && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        is_decimal.then(|| Self {
            is_negative: digits != text && !(whole.is_empty() && fraction.is_empty()),
            whole,
            fraction,
        })
    }

    fn compare(&self, other: &Self) -> Ordering {
        let by_size =
            (self.whole.len(), self.whole, self.fraction).cmp(&(other.whole.len(), other.whole, other.fraction));
        other.is_negative.cmp(&self.is_negative).then(if self.is_negative { by_size.reverse() } else { by_size })
    }
}
