//! GPGPU-Sim's options for power. AccelWattch's own files are not read.

use super::{Mapped, Mapper};

pub(super) fn map(mapper: &mut Mapper) -> Mapped {
    let writes_report = mapper.flag("-power_simulation_enabled")? == Some(true);
    mapper.set("statistics.accelwattch", writes_report)?;
    let place = mapper.file.quote(mapper.current);
    mapper.description.borrow_energies(&place, |_| true)?;
    mapper.set("energy.is_estimate", true)?;
    // GPGPU-Sim's clocks never change.
    mapper.set("power.limit_watts", 0)?;
    if writes_report {
        for option in ["-accelwattch_xml_file", "-gpuwattch_xml_file"] {
            if mapper.text(option).is_some() {
                mapper.note("the energies of the file");
            }
        }
        for option in [
            "-power_simulation_mode",
            "-power_trace_enabled",
            "-steady_power_levels_enabled",
            "-dvfs_enabled",
        ] {
            if let Some(value @ 1..) = mapper.number(option)? {
                mapper
                    .description
                    .unmodelled
                    .push(format!("{option} {value}"));
            }
        }
    }
    Ok(())
}
