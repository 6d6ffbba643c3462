//! The text that ptxas is given, and the short form in which nvdisasm's answer is kept.
//!
//! The short form has a line `@NAME` for each section, `:NAME` for each label, and `LINE ORDINAL CONTROL TEXT` for each
//! instruction. Its last line is [`END`].

use std::fmt::Write;

const END: &str = "end\n";
/// Where the fields that schedule an instruction start, in the upper half of its 128 bits, and their width.
const CONTROL_SHIFT: u32 = 41;
const CONTROL_BITS: u32 = 17;

/// Where a PTX instruction is in its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    /// From 1; 0 for none.
    pub line: u32,
    /// How many instructions come before it on that line.
    pub ordinal: u32,
}

/// PTX with each statement on a line of its own, so that a line names one instruction.
pub struct Spread {
    /// The text.
    pub text: String,
    /// By line of that: where it was.
    places: Vec<Place>,
}

impl Spread {
    /// Spreads a module's text.
    pub fn new(ptx: &str) -> Self {
        let mut spread = Self {
            text: String::with_capacity(ptx.len()),
            places: vec![Place::default()],
        };
        let ptx = ptx.trim_start_matches('\u{feff}');
        for (line, whole) in (1..).zip(ptx.lines()) {
            let code = whole.split_once("//").map_or(whole, |(code, _)| code);
            if code.matches(';').count() < 2 || whole.contains("/*") {
                spread.add(whole, Place { line, ordinal: 0 });
                continue;
            }
            let mut ordinal = 0;
            for statement in statements(code) {
                spread.add(statement, Place { line, ordinal });
                ordinal += u32::from(is_instruction(statement));
            }
        }
        spread
    }

    fn add(&mut self, line: &str, place: Place) {
        self.text += line;
        self.text.push('\n');
        self.places.push(place);
    }

    /// The short form of what `nvdisasm -c -gp -hex` prints for the machine code of this text.
    pub fn condense(&self, printed: &str) -> String {
        let mut short = String::new();
        let mut place = Place::default();
        // An instruction's line has the lower half of its bits, and the next one the upper.
        let mut instruction = None;
        for line in printed.lines().map(str::trim) {
            if let Some(position) = line.strip_prefix("//## File ") {
                place = self.place_at(position);
            } else if let Some(bits) = line.strip_prefix("/* 0x") {
                let bits = u64::from_str_radix(bits.trim_end_matches([' ', '*', '/']), 16);
                let control = bits.unwrap_or(0) >> CONTROL_SHIFT & ((1 << CONTROL_BITS) - 1);
                if let Some(text) = instruction.take() {
                    let Place { line, ordinal } = place;
                    _ = writeln!(short, "{line} {ordinal} {control} {text}");
                }
            } else if line.starts_with("/*") {
                instruction = instruction_text(line);
            } else if let Some(section) = line.strip_prefix(".text.") {
                _ = writeln!(short, "@{}", section.trim_end_matches(':'));
            } else if let Some(label) = line.strip_suffix(':') {
                _ = writeln!(short, ":{label}");
                // A routine of ptxas's own has no lines, and must not take that of the function before it.
                if !label.starts_with(".L") {
                    place = Place::default();
                }
            }
        }
        short + END
    }

    /// The place that a text such as `"NAME", line 81` stands for.
    fn place_at(&self, position: &str) -> Place {
        let number = position.rsplit_once("line ").map(|(_, number)| number);
        let line = number.and_then(|number| number.parse::<usize>().ok());
        let place = line.and_then(|line| self.places.get(line));
        place.copied().unwrap_or_default()
    }
}

/// Whether a text is all of what [`Spread::condense`] gave.
pub fn is_whole(short: &str) -> bool {
    short.ends_with(END)
}

/// Cuts a line after each `;` that is not in a string.
fn statements(code: &str) -> impl Iterator<Item = &str> {
    let mut is_in_string = false;
    code.split_inclusive(move |character| {
        is_in_string ^= character == '"';
        character == ';' && !is_in_string
    })
}

/// Whether a statement is an instruction, and not a directive. Either can follow braces and labels.
fn is_instruction(statement: &str) -> bool {
    // What comes before the brace that opens a function's body is a directive.
    let mut rest = match statement.split_once('{') {
        Some((header, body)) if header.trim_start().starts_with(['.', ')']) => body,
        _ => statement,
    };
    loop {
        rest = rest.trim_start_matches(['{', '}', ' ', '\t']);
        match rest.split_once(':') {
            Some((label, after)) if !label.trim_end().contains(['.', ' ', '\t']) => rest = after,
            _ => return !rest.is_empty() && !rest.starts_with('.'),
        }
    }
}

/// What lies between an instruction's address and its `;`, with single spaces.
fn instruction_text(line: &str) -> Option<String> {
    let (_, rest) = line.split_once("*/")?;
    let (text, _) = rest.split_once(';')?;
    Some(Vec::from_iter(text.split_whitespace()).join(" "))
}
