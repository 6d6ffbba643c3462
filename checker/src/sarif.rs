//! Findings in SARIF 2.1.0, which code review tools read.

use serde_json::{Value, json};

use crate::Finding;

/// The text of a log before and after its results.
pub const SARIF_FRAME: [&str; 2] = [
    concat!(
        r#"{"version":"2.1.0","runs":[{"tool":{"driver":{"name":"warpstep","version":""#,
        env!("CARGO_PKG_VERSION"),
        r#""}},"results":["#
    ),
    "\n]}]}\n",
];

fn location((file, line): &(String, u32)) -> Value {
    let escape = |byte: u8| match byte {
        b'/' | b'.' | b'-' | b'_' => char::from(byte).into(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    let uri = if file.starts_with('/') { "file://" } else { "" }.to_owned()
        + &file.bytes().map(escape).collect::<String>();
    json!({ "physicalLocation": { "artifactLocation": { "uri": uri }, "region": { "startLine": line.max(&1) } } })
}

impl Finding {
    /// One of a log's results.
    pub fn to_sarif(&self) -> Value {
        // The outermost place is in the user's kernel, and the others may be in CUDA's headers.
        let mut places = self.sides.iter().flat_map(|side| side.places.iter().rev()).map(location);
        json!({
            "ruleId": self.check,
            "level": "error",
            "message": { "text": self.to_string().replace('[', "\\[").replace(']', "\\]") },
            "occurrenceCount": self.count,
            "locations": places.by_ref().take(1).collect::<Vec<_>>(),
            "relatedLocations": (0..).zip(places).map(|(id, mut place)| {
                place["id"] = id.into();
                place
            }).collect::<Vec<_>>(),
        })
    }
}
