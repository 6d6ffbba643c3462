//! What a mechanism is made from: its parameters, the GPU's configuration, counters and the contents of memory.

use std::collections::BTreeSet;
use std::error::Error;
use std::ffi::c_void;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::{LINE_BYTES, MOST_LAUNCHES, Mechanism, Origin};

/// A value, or why a mechanism cannot be made. `Err("...".into())` gives a reason of your own.
pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The parameter with which the simulator switches any mechanism off.
pub const SWITCH: &str = "enabled";

/// The value that a list has under its own key.
pub const LIST: &str = "[..]";

/// The unit of the counters that are charged to a launch.
pub const ENERGY_UNIT: &str = "femtojoules";

/// What [`Mechanism::new`] is given.
pub struct Setup<'a> {
    name: &'static str,
    /// The whole configuration, by dotted key. A list is [`LIST`], and its items are `KEY.0`, `KEY.1` and so on.
    values: &'a [(&'a str, &'a str)],
    /// The parameters that have been asked for, with the mechanism's name in front.
    known: BTreeSet<String>,
    memory: Memory,
    pub(crate) counters: Vec<(&'static str, &'static str, Counter)>,
}

impl<'a> Setup<'a> {
    /// Makes a mechanism for a test, from values such as `("throttle.warps", "2")`. It sees no memory.
    pub fn make<M: Mechanism>(values: &'a [(&'a str, &'a str)]) -> Result<M> {
        Self::new::<M>(values, Memory::EMPTY).finish()
    }

    pub(crate) fn new<M: Mechanism>(values: &'a [(&'a str, &'a str)], memory: Memory) -> Self {
        Self {
            name: M::NAME,
            values,
            known: BTreeSet::from([format!("{}.{SWITCH}", M::NAME)]),
            memory,
            counters: Vec::new(),
        }
    }

    /// Makes the mechanism, and refuses a parameter that it has not asked for.
    pub(crate) fn finish<M: Mechanism>(&mut self) -> Result<M> {
        let mechanism = M::new(self)?;
        let is_own = |key: &&str| key.split('.').next() == Some(self.name);
        let mut given = self.values.iter().map(|&(key, _)| key).filter(is_own);
        let is_item = |key: &str| {
            key.rsplit_once('.').is_some_and(|(list, position)| {
                self.known.contains(list) && position.parse::<usize>().is_ok()
            })
        };
        if let Some(unknown) = given.find(|&key| !self.known.contains(key) && !is_item(key)) {
            let known = Vec::from_iter(self.known.iter().map(String::as_str)).join(", ");
            return Err(format!("there is no key `{unknown}`; it has {known}").into());
        }
        self.check_counters()?;
        Ok(mechanism)
    }

    /// Each counter needs a path of its own in the statistics, whose parts a formula can name.
    fn check_counters(&self) -> Result<()> {
        let is_word = |text: &str| !text.is_empty() && !text.contains(['.', '{', '}']);
        let mut names = BTreeSet::new();
        for &(name, unit, _) in &self.counters {
            if !is_word(name) || !is_word(unit) {
                return Err(format!(
                    "the counter `{name}` in `{unit}` needs a name and a unit with no dot or brace"
                )
                .into());
            }
            if !names.insert(name) {
                return Err(format!("it has two counters called `{name}`").into());
            }
        }
        Ok(())
    }

    /// One of the mechanism's own parameters, such as `depth` or `table.ways`, or else its default.
    pub fn parameter<T: FromStr<Err: Display>>(&mut self, key: &str, default: T) -> Result<T> {
        let key = format!("{}.{key}", self.name);
        let value = self.find(&key)?;
        self.known.insert(key);
        Ok(value.unwrap_or(default))
    }

    /// One that is a list, which is empty by default.
    pub fn list<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Vec<T>> {
        let key = format!("{}.{key}", self.name);
        if let Some(text) = self.text(&key).filter(|&text| text != LIST) {
            return Err(format!("`{key}` must be a list, as in [{text}]").into());
        }
        let mut items = Vec::new();
        while let Some(item) = self.find(&format!("{key}.{}", items.len()))? {
            items.push(item);
        }
        self.known.insert(key);
        Ok(items)
    }

    /// A value of the GPU's configuration, such as `sms` or `l1.cache.bytes`.
    pub fn gpu<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T> {
        let value = self.find(key)?;
        value.ok_or_else(|| format!("the configuration has no key `{key}`").into())
    }

    fn text(&self, key: &str) -> Option<&'a str> {
        let found = self.values.iter().find(|&&(other, _)| other == key);
        found.map(|&(_, text)| text)
    }

    fn find<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        let text = match self.text(key) {
            None => return Ok(None),
            Some(LIST) => {
                return Err(format!("`{key}` is a list, where one value is wanted").into());
            }
            Some(text) => text,
        };
        match text.parse() {
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(format!("`{key}` cannot be {text}: {error}").into()),
        }
    }

    /// A new counter, such as `("useful", "lines")`. The statistics have it as `timing.observed.MECHANISM.NAME.UNIT`.
    pub fn counter(&mut self, name: &'static str, unit: &'static str) -> Counter {
        let counter = Counter(Arc::new([const { AtomicU64::new(0) }; MOST_LAUNCHES]));
        self.counters.push((name, unit, counter.clone()));
        counter
    }

    /// A new counter of femtojoules at `energy.millivolts`, which are added to its launch's energy when that ends.
    pub fn energy(&mut self, name: &'static str) -> Counter {
        self.counter(name, ENERGY_UNIT)
    }

    /// A way to read the data of lines.
    pub fn memory(&self) -> Memory {
        self.memory
    }
}

/// A count for each launch.
#[derive(Clone)]
pub struct Counter(Arc<[AtomicU64; MOST_LAUNCHES]>);

impl Counter {
    /// Adds to the count of a call's launch.
    pub fn add(&self, at: &Origin, amount: u64) {
        // One thread at a time calls a mechanism.
        self.0[at.launch].store(self.get(at).wrapping_add(amount), Relaxed);
    }

    /// The count of a call's launch so far.
    pub fn get(&self, at: &Origin) -> u64 {
        self.0[at.launch].load(Relaxed)
    }

    pub(crate) fn take(&self, launch: usize) -> u64 {
        self.0[launch].swap(0, Relaxed)
    }
}

type LineData = [u8; LINE_BYTES];

/// The contents of the GPU's memory.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Memory {
    reader: *const c_void,
    read: unsafe extern "C" fn(*const c_void, usize, u64, &mut LineData) -> bool,
}

// SAFETY: its reader is `Sync`, and is never dropped.
unsafe impl Send for Memory {}

impl Memory {
    /// One that has no lines.
    pub const EMPTY: Self = Self::new(&|_, _, _: &mut LineData| false);

    /// One whose reader is given a launch and an address, fills in the line, and tells whether it could.
    pub const fn new<Reader>(reader: &'static Reader) -> Self
    where
        Reader: Fn(usize, u64, &mut LineData) -> bool + Sync,
    {
        unsafe extern "C" fn read<Reader: Fn(usize, u64, &mut LineData) -> bool>(
            reader: *const c_void,
            launch: usize,
            address: u64,
            data: &mut LineData,
        ) -> bool {
            // SAFETY: this is the reader that the function was paired with.
            let reader = unsafe { &*reader.cast::<Reader>() };
            reader(launch, address, data)
        }
        Self {
            reader: std::ptr::from_ref(reader).cast(),
            read: read::<Reader>,
        }
    }

    /// The line that has an address, if that is in memory which CUDA has allocated and the call's launch is under way.
    ///
    /// A warp's code runs ahead of simulated time, and its stores reach memory at the end of an epoch of some 200 cycles.
    /// So the data can be that much older than the call, or thousands of cycles newer.
    pub fn line(&self, at: &Origin, address: u64) -> Option<LineData> {
        let mut data = [0; LINE_BYTES];
        // SAFETY: `new` has paired the two.
        let exists = unsafe { (self.read)(self.reader, at.launch, address, &mut data) };
        exists.then_some(data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Sizes(Vec<u32>);

    impl Mechanism for Sizes {
        const NAME: &str = "m";

        fn new(setup: &mut Setup) -> Result<Self> {
            setup.counter("seen", "lines");
            if setup.parameter("twice", false)? {
                setup.counter("seen", "bytes");
            }
            setup.list("sizes").map(Self)
        }
    }

    #[test]
    fn lists_and_counters_are_checked() {
        let given = [("m.sizes", LIST), ("m.sizes.0", "4"), ("m.sizes.1", "8")];
        assert_eq!(Setup::make::<Sizes>(&given).unwrap().0, [4, 8]);
        for (value, words) in [
            (("m.sizes", "4"), "must be a list, as in [4]"),
            (("m.twice", LIST), "one value is wanted"),
            (("m.siezs", LIST), "there is no key `m.siezs`"),
            (("m.twice", "true"), "two counters called `seen`"),
        ] {
            let problem = Setup::make::<Sizes>(&[value]).err().unwrap().to_string();
            assert!(problem.contains(words), "{problem}");
        }
    }
}
