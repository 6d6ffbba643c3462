//! Sets of launch numbers.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// Numbers as in `3,10-20,90-`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ranges(Vec<RangeInclusive<u64>>);

impl Ranges {
    pub(crate) fn contains(&self, number: u64) -> bool {
        self.0.iter().any(|range| range.contains(&number))
    }

    pub(super) fn has_any_after(&self, number: u64) -> bool {
        self.0.iter().any(|range| *range.end() > number)
    }
}

impl FromStr for Ranges {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut ranges = Vec::new();
        for part in text.split(',') {
            let Some(range) = parse_range(part) else {
                return Err(format!(
                    "`{part}` is no number or range; write them as in 3,10-20,90-"
                ));
            };
            ranges.push(range);
        }
        Ok(Self(ranges))
    }
}

/// One of `3`, `10-20` and `90-`.
fn parse_range(text: &str) -> Option<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let first = first.trim().parse().ok()?;
    let last = match last.trim() {
        "" => u64::MAX,
        number => number.parse().ok()?,
    };
    (first <= last).then_some(first..=last)
}

impl fmt::Display for Ranges {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self
            .0
            .iter()
            .map(|range| format!("{}-{}", range.start(), range.end()))
            .collect();
        out.write_str(&parts.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_include_their_ends_and_can_be_open() {
        let ranges: Ranges = "3, 5 - 6,9-".parse().unwrap();
        assert_eq!(
            (0..11)
                .filter(|&number| ranges.contains(number))
                .collect::<Vec<_>>(),
            [3, 5, 6, 9, 10]
        );
        assert_eq!(ranges.to_string().parse(), Ok(ranges));
        for wrong in ["", "-3", "6-5", "a", "1,,2"] {
            assert!(wrong.parse::<Ranges>().is_err(), "{wrong}");
        }
    }
}
