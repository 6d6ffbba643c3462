//! Finds the bodies of a text's kernels without parsing them, so that only those that are used need be.
//!
//! A library's source file can have thousands of kernels and a hundred megabytes of PTX, of which a program launches one.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr2, memchr3, memmem};

/// A kernel's body, which a text can do without.
struct Body {
    kernel: Range<usize>,
    /// What is between its braces.
    statements: Range<usize>,
    newlines: usize,
}

/// Where a text has such bodies.
pub struct Outline {
    bodies: Vec<Body>,
}

impl Outline {
    /// Reads only braces, comments and strings. Whatever it cannot make sense of is left to the parser.
    pub fn of(text: &str) -> Self {
        let mut bodies = Vec::new();
        let mut previous_end = 0;
        for block in outermost_blocks(text.as_bytes()) {
            let statements = block.start + 1..block.end - 1;
            let inside = &text.as_bytes()[statements.clone()];
            if let Some(kernel) = kernel_name(text, previous_end..block.start)
                && !declares_storage(inside)
            {
                bodies.push(Body {
                    kernel,
                    statements,
                    newlines: memchr_iter(b'\n', inside).count(),
                });
            }
            previous_end = block.end;
        }
        Self { bodies }
    }

    /// How many bytes of the text those bodies take.
    pub fn body_bytes(&self) -> usize {
        self.bodies.iter().map(|body| body.statements.len()).sum()
    }

    /// The text with blank lines in place of those bodies, apart from one kernel's.
    ///
    /// It has the same functions in the same order, the same global and constant variables, and the same line numbers.
    pub fn keep_only(&self, text: &str, kernel: Option<&str>) -> String {
        let mut kept = String::new();
        let mut position = 0;
        for body in &self.bodies {
            if kernel != Some(&text[body.kernel.clone()]) {
                kept.push_str(&text[position..body.statements.start]);
                kept.push_str(&"\n".repeat(body.newlines));
                position = body.statements.end;
            }
        }
        kept + &text[position..]
    }
}

/// Each pair of braces that is in no other, from the first to just after the second.
fn outermost_blocks(text: &[u8]) -> Vec<Range<usize>> {
    let mut blocks = Vec::new();
    let mut depth = 0_usize;
    let mut start = 0;
    for (position, brace) in braces(text) {
        match (brace, depth) {
            (b'{', 0) => start = position,
            (b'}', 0) => break,
            (b'}', 1) => blocks.push(start..position + 1),
            _ => {}
        }
        depth = if brace == b'{' { depth + 1 } else { depth - 1 };
    }
    blocks
}

/// The braces that are in no comment or string, with their positions.
fn braces(text: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let mut position = 0;
    let mut next_quote = memchr(b'"', text);
    std::iter::from_fn(move || {
        loop {
            if next_quote.is_some_and(|quote| quote < position) {
                next_quote = memchr(b'"', &text[position..]).map(|distance| position + distance);
            }
            let before_quote = &text[position..next_quote.unwrap_or(text.len())];
            let found = match memchr3(b'{', b'}', b'/', before_quote) {
                Some(distance) => position + distance,
                None => next_quote?,
            };
            let rest = &text[found..];
            let length = match rest {
                [b'"', string @ ..] => memchr(b'"', string)? + 2,
                [b'/', b'/', ..] => memchr2(b'\n', b'\r', rest)?,
                [b'/', b'*', comment @ ..] => memmem::find(comment, b"*/")? + 4,
                _ => 1,
            };
            position = found + length;
            if matches!(rest[0], b'{' | b'}') {
                return Some((found, rest[0]));
            }
        }
    })
}

/// Where the kernel's name is, if what precedes a block is sure to end with a kernel's header.
fn kernel_name(text: &str, before: Range<usize>) -> Option<Range<usize>> {
    const ENTRY: &str = ".entry";
    let start = before.start + text[before.clone()].rfind(ENTRY)? + ENTRY.len();
    let header = &text[start..before.end];
    // Any of these may belong to a later item, or hide the name.
    let strangers = [";", "=", "/", "\"", ".func", ".section"];
    if strangers.iter().any(|word| header.contains(word)) {
        return None;
    }
    let name = header.trim_start();
    let length = name.find(|next: char| next == '(' || next.is_whitespace())?;
    let start = before.end - name.len();
    Some(start..start + length)
}

/// Whether some statements may declare a variable that is given memory when its module is loaded.
fn declares_storage(statements: &[u8]) -> bool {
    [".global", ".const"].iter().any(|space| {
        // In `ld.global`, the same letters follow a word.
        let follows_word = |position: usize| {
            let before = statements[..position].last();
            before.is_some_and(u8::is_ascii_alphanumeric)
        };
        !memmem::find_iter(statements, space).all(follows_word)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Module, parse};

    const TEXT: &str = r#".version 8.4 .target sm_90 .address_size 64
        .file 1 "a/*b//{c.cu"
        .global .b32 table[2] = {1, 2};
        .entry declared();
        .func helper() { trap; }
        // .entry in a comment {
        .func other() { trap; }
        .visible .entry first(.param .u64 p) .maxntid 32, 1, 1
        {
            .reg .b32 %r; .shared .b32 cell; /* } */ // }
            { ld.global.b32 %r, [table];
}
            .pragma "}";
        }
        .entry keeps_a_count() { .reg .b32 %r; .global .b32 count; ld.global.b32 %r, [count]; }
        .entry last
        { call helper; }"#;

    /// For each function that has instructions, its name and the line of its first.
    fn bodies(module: &Module) -> Vec<(&str, u32)> {
        let functions = module.functions.iter();
        functions
            .filter_map(|function| Some((&*function.name, function.body.as_ref()?.first()?.line)))
            .collect()
    }

    #[test]
    fn only_the_wanted_kernel_and_what_a_module_needs_are_kept() {
        let outline = Outline::of(TEXT);
        let whole = parse("a.ptx", TEXT).unwrap();
        for kernel in [None, Some("first"), Some("last")] {
            let part = parse("a.ptx", &outline.keep_only(TEXT, kernel)).unwrap();
            let mut expected = bodies(&whole);
            expected
                .retain(|&(name, _)| !["first", "last"].contains(&name) || Some(name) == kernel);
            assert_eq!(bodies(&part), expected);
            assert_eq!(part.functions.len(), whole.functions.len());
        }
    }

    #[test]
    fn a_text_that_is_cut_off_anywhere_keeps_its_lines() {
        for end in 0..TEXT.len() {
            let text = &TEXT[..end];
            let kept = Outline::of(text).keep_only(text, None);
            assert_eq!(kept.lines().count(), text.lines().count());
        }
    }
}
