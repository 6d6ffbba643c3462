//! The GPUs that are built in.

/// The preset that has every key, and that is used when no other is named.
pub const DEFAULT_PRESET: &str = "h100";

const PRESETS: &[(&str, &str)] = &[
    ("v100", include_str!("../../presets/v100.toml")),
    ("rtx2060", include_str!("../../presets/rtx2060.toml")),
    ("rtx3070", include_str!("../../presets/rtx3070.toml")),
    ("a100", include_str!("../../presets/a100.toml")),
    (DEFAULT_PRESET, include_str!("../../presets/h100.toml")),
    ("rtx5090", include_str!("../../presets/rtx5090.toml")),
];

/// The names of the presets, oldest GPU first.
pub fn preset_names() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().map(|&(name, _)| name)
}

/// Whether a GPU with this name is a preset, and not a file.
pub fn is_preset(name: &str) -> bool {
    text(name).is_some()
}

pub(super) fn text(name: &str) -> Option<&'static str> {
    PRESETS
        .iter()
        .find(|preset| preset.0 == name)
        .map(|&(_, text)| text)
}

/// The preset that is most like a GPU of some capability.
pub fn nearest_preset(capability: u32) -> &'static str {
    match capability {
        ..75 => "v100",
        75..80 => "rtx2060",
        80..86 => "a100",
        86..90 => "rtx3070",
        90..120 => DEFAULT_PRESET,
        120.. => "rtx5090",
    }
}
