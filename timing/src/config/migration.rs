//! Keys that files of format 1 lack. Each gets the value that the file's other keys implied.

use toml::Value;

use super::{ConfigError, Description, nearest_preset, preset_names};
use crate::SECTOR_BYTES;

const HALVES: &str = "l2.halves";
const BURST_CYCLES: &str = "dram.burst_cycles";
const COPY_SETUPS: [&str; 3] = [
    "stream.copy_in_latency",
    "stream.copy_out_latency",
    "stream.copy_within_latency",
];
const TENSOR_SUBCLASSES: [&str; 4] = [
    "subclasses.tensor_half.latency",
    "subclasses.tensor_half.interval",
    "subclasses.tensor_fp64.latency",
    "subclasses.tensor_fp64.interval",
];

/// Sets the keys that a file lacks and implies. `place_of` gives the line of each key that the file has.
pub(super) fn add_later_keys(
    description: &mut Description,
    place_of: impl Fn(&str) -> Option<String>,
) -> Result<(), ConfigError> {
    // A latency of 0 between the halves meant that there were none.
    if let Some(place) = place_of("l2.far_latency")
        && place_of(HALVES).is_none()
    {
        let has_halves = number(description, "l2.far_latency") > 0;
        description.set(HALVES, has_halves.into(), &place)?;
    }
    if let Some(place) = place_of("dram.timing.ccd")
        && place_of(BURST_CYCLES).is_none()
    {
        let cycles = burst_cycles(description)?;
        description.set(BURST_CYCLES, cycles.into(), &place)?;
    }
    // Every step of a matrix product took the same time.
    if let Some(place) = place_of("operations.tensor.interval") {
        for key in TENSOR_SUBCLASSES
            .into_iter()
            .filter(|key| place_of(key).is_none())
        {
            description.set(key, 0.into(), &place)?;
        }
    }
    // A refresh stopped a whole channel, and nothing else kept its bus from carrying data.
    if let Some(place) = place_of("dram.timing.rfc") {
        for (key, value) in [
            ("dram.refreshes_by_bank", false.into()),
            ("dram.bus_percent", 100.into()),
        ] {
            if place_of(key).is_none() {
                description.set(key, value, &place)?;
            }
        }
    }
    // The SM clock never changed, for tensor cores or for a power limit.
    if let Some(place) = place_of("sm_clock_khz") {
        for (key, value) in [("core.tensor_clock_percent", 100), ("power.limit_watts", 0)] {
            if place_of(key).is_none() {
                description.set(key, value.into(), &place)?;
            }
        }
    }
    // A file that describes a whole GPU had no energies, and the default preset's are not those of another kind of GPU.
    if let Some(place) = place_of("capability")
        && place_of("extends").is_none()
    {
        description.borrow_energies(&place, |key| place_of(key).is_none())?;
    }
    // Every kind of copy took the same latency.
    if let Some(place) = place_of("copy.latency") {
        for key in COPY_SETUPS
            .into_iter()
            .filter(|key| place_of(key).is_none())
        {
            description.set(key, 0.into(), &place)?;
        }
    }
    Ok(())
}

/// A file that was saved from a preset has that one's bursts, however wide its channels have been made since. In any
/// other, a column command moves one sector.
fn burst_cycles(description: &Description) -> Result<i64, ConfigError> {
    for name in preset_names() {
        let preset = Description::read(name)?;
        if preset.get("name") == description.get("name") {
            return Ok(number(&preset, BURST_CYCLES));
        }
    }
    let bits_per_cycle =
        number(description, "dram.channel_bits") * number(description, "dram.transfers_per_cycle");
    Ok((8 * SECTOR_BYTES as i64 / bits_per_cycle).max(1))
}

impl Description {
    /// Takes the wanted keys of power and energy from the preset that is most like it, but for the power limit.
    pub fn borrow_energies(
        &mut self,
        place: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(), ConfigError> {
        let preset = Self::read(nearest_preset(number(self, "capability") as u32))?;
        for (key, value) in ["power", "energy"]
            .into_iter()
            .flat_map(|table| preset.keys_under(table))
        {
            if key != "power.limit_watts" && is_wanted(&key) {
                self.set(&key, value, place)?;
            }
        }
        Ok(())
    }
}

fn number(description: &Description, key: &str) -> i64 {
    description
        .get(key)
        .and_then(Value::as_integer)
        .expect("the default preset has this number")
}
