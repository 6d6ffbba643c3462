//! Names and units for readers: `l1.cache.bytes = 32768` is "L1 32 KiB". All follows from how a key is spelt.

/// Axes whose values are names that speak for themselves.
const NAMED_AXES: [&str; 2] = ["gpu", "file"];
/// Words that are written in capitals.
const ACRONYMS: [&str; 18] = [
    "l1", "l2", "dram", "sm", "gpu", "gpc", "tlb", "tma", "ipc", "mshr", "fp16", "fp32", "fp64",
    "fp8", "bf16", "tf32", "int8", "sfu",
];

/// The units of a kind of key, from the smallest, each with its size.
type Units = &'static [(&'static str, f64)];

const BYTES: Units = &[
    ("B", 1.0),
    ("KiB", 1024.0),
    ("MiB", 1_048_576.0),
    ("GiB", 1_073_741_824.0),
];
const CYCLES: Units = &[("cycles", 1.0)];
/// Last words of keys that are units, and so no part of their names.
const UNIT_ENDINGS: [(&str, Units); 6] = [
    ("bytes", BYTES),
    ("khz", &[("kHz", 1.0), ("MHz", 1e3), ("GHz", 1e6)]),
    ("ns", &[("ns", 1.0), ("µs", 1e3), ("ms", 1e6)]),
    ("mb_per_second", &[("MB/s", 1.0), ("GB/s", 1e3)]),
    ("percent", &[("%", 1.0)]),
    ("cycles", CYCLES),
];
/// Last words of keys that are counted in cycles.
const DURATIONS: [&str; 2] = ["latency", "interval"];

/// How an axis and its values are written.
pub(crate) struct AxisLabel {
    /// Empty if its values need no name.
    name: String,
    units: Units,
}

impl AxisLabel {
    /// That of values which are names, and are shown as they are.
    pub const NAMES: Self = Self {
        name: String::new(),
        units: &[],
    };

    pub fn of(key: &str) -> Self {
        if NAMED_AXES.contains(&key) {
            return Self::NAMES;
        }
        let key = key.replace("l1.cache.", "l1.").replace("l2.cache.", "l2.");
        let key = key.strip_prefix("core.").unwrap_or(&key);
        let key = without_ending(key, "enabled").unwrap_or(key);
        for (ending, units) in UNIT_ENDINGS {
            if let Some(stem) = without_ending(key, ending) {
                return Self {
                    name: words(stem),
                    units,
                };
            }
        }
        let is_duration = key
            .rsplit(['.', '_'])
            .next()
            .is_some_and(|last| DURATIONS.contains(&last));
        Self {
            name: words(key),
            units: if is_duration { CYCLES } else { &[] },
        }
    }

    /// As in "L1 32 KiB".
    pub fn setting(&self, value: &str) -> String {
        format!("{} {}", self.name, self.value(value))
            .trim_start()
            .into()
    }

    /// As in "32 KiB".
    pub fn value(&self, value: &str) -> String {
        match (value, self.number(value)) {
            _ if self.name.is_empty() => value.into(),
            ("true", _) => "on".into(),
            ("false", _) => "off".into(),
            (_, Some(number)) => self.with_unit(number).unwrap_or_else(|| value.into()),
            _ => value.into(),
        }
    }

    /// A value on a chart's axis. The word "cycles" is too long for that, and is in the title.
    pub fn tick(&self, value: &str) -> String {
        if self.units == CYCLES {
            value.into()
        } else {
            self.value(value)
        }
    }

    /// What stands under the ticks, as in "L1 size".
    pub fn title(&self) -> String {
        match self.units {
            units if units == BYTES => format!("{} size", self.name),
            units if units == CYCLES => format!("{} (cycles)", self.name),
            _ => self.name.clone(),
        }
    }

    /// A value as a quantity, if it is one.
    pub fn number(&self, value: &str) -> Option<f64> {
        let number: f64 = value.parse().ok()?;
        (number.is_finite() && !self.name.is_empty()).then_some(number)
    }

    /// The largest unit in which three decimals are exact, so that different values never look the same.
    fn with_unit(&self, number: f64) -> Option<String> {
        let suits = |&&(_, size): &&(&str, f64)| {
            size == 1.0 || number >= size && number * 1000.0 % size == 0.0
        };
        let (unit, size) = self.units.iter().rfind(suits)?;
        Some(match *unit {
            "%" => format!("{number}%"),
            "cycles" if number == 1.0 => "1 cycle".into(),
            _ => format!("{} {unit}", number / size),
        })
    }
}

/// A key without its last words, if those are `ending`.
fn without_ending<'a>(key: &'a str, ending: &str) -> Option<&'a str> {
    key.strip_suffix(ending)?.strip_suffix(['.', '_'])
}

/// A key, a column or a path as words: `l1_hit_rate` is "L1 hit rate".
pub(crate) fn words(key: &str) -> String {
    let word = |word: &str| match word.strip_suffix('s') {
        Some(one) if ACRONYMS.contains(&one) => one.to_uppercase() + "s",
        _ if ACRONYMS.contains(&word) => word.to_uppercase(),
        _ => word.into(),
    };
    key.split(['.', '_'])
        .map(word)
        .collect::<Vec<_>>()
        .join(" ")
}

/// A counter's path as words. That of a plug-in's counter ends in its unit.
pub(crate) fn counter_title(path: &str) -> String {
    let observed = path.strip_prefix("timing.observed.");
    match observed.and_then(|rest| rest.rsplit_once('.')) {
        Some((name, unit)) => format!("{} ({})", words(name), words(unit)),
        None => words(path.strip_prefix("timing.").unwrap_or(path)),
    }
}

/// A number over the size of its SI prefix, and that prefix. Thousandths stay decimals.
fn split_prefix(value: f64) -> (f64, &'static str) {
    let prefixes = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let small = [(1e-6, "µ"), (1e-9, "n"), (1e-12, "p")];
    let reaches = |size: f64| value.abs() * (1.0 + 1e-9) >= size;
    let choices = if reaches(1e-3) {
        &prefixes[..]
    } else {
        &small[..]
    };
    let (size, prefix) = choices
        .iter()
        .find(|(size, _)| reaches(*size))
        .unwrap_or(&(1.0, ""));
    (value / size, prefix)
}

/// A tick's text, as in "250" or "1.5 M".
pub(crate) fn with_prefix(value: f64) -> String {
    let (number, prefix) = split_prefix(value);
    format!("{} {prefix}", significant(number, 9))
        .trim_end()
        .into()
}

/// A quantity with its unit, as in "66.9 TFLOP/s".
pub(crate) fn rate(value: f64, unit: &str) -> String {
    let (number, prefix) = split_prefix(value);
    format!("{} {prefix}{unit}", significant(number, 3))
}

/// A value to six digits.
pub(crate) fn rounded(value: f64) -> String {
    significant(value, 6).to_string()
}

fn significant(value: f64, digits: usize) -> f64 {
    let text = format!("{value:.*e}", digits - 1);
    // Adding 0 turns -0 into 0.
    text.parse().unwrap_or(value) + 0.0
}
