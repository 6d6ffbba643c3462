//! Findings in SARIF 2.1.0, which code review tools read.

use serde_json::{Value, json};

use crate::Finding;

/// A whole log.
pub fn sarif(findings: &[Finding]) -> Value {
    let location = |(file, line): &(String, u32)| {
        let escape = |byte: u8| match byte {
            b'/' | b'.' | b'-' | b'_' => char::from(byte).into(),
            _ if byte.is_ascii_alphanumeric() => char::from(byte).into(),
            _ => format!("%{byte:02X}"),
        };
        let uri = if file.starts_with('/') { "file://" } else { "" }.to_owned()
            + &file.bytes().map(escape).collect::<String>();
        json!({ "physicalLocation": { "artifactLocation": { "uri": uri }, "region": { "startLine": line.max(&1) } } })
    };
    let result = |finding: &Finding| {
        // The outermost place is in the user's kernel, and the others may be in CUDA's headers.
        let mut places = finding.sides.iter().flat_map(|side| side.places.iter().rev()).map(location);
        json!({
            "ruleId": finding.check,
            "level": "error",
            "message": { "text": finding.to_string().replace('[', "\\[").replace(']', "\\]") },
            "occurrenceCount": finding.count,
            "locations": places.by_ref().take(1).collect::<Vec<_>>(),
            "relatedLocations": (0..).zip(places).map(|(id, mut place)| {
                place["id"] = id.into();
                place
            }).collect::<Vec<_>>(),
        })
    };
    let driver = json!({ "name": "warpstep", "version": env!("CARGO_PKG_VERSION") });
    let results: Vec<_> = findings.iter().map(result).collect();
    json!({ "version": "2.1.0", "runs": [{ "tool": { "driver": driver }, "results": results }] })
}
