//! The lines of source and of PTX on which warps spent the most cycles, with their machine instructions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use maud::{Markup, html};
use warpstep_common::demangle;
use warpstep_statistics::Line;

use crate::run::{Kernel, share};
use crate::table::{count, name, number, percentage, table};

const MOST_LINES: usize = 30;
/// The most machine instructions that are shown for one line of PTX.
const MOST_INSTRUCTIONS: usize = 6;
/// Statistics can come from anywhere, so only files that look like source code are quoted.
const SOURCE_ENDINGS: [&str; 9] = ["cu", "cuh", "h", "hpp", "inl", "c", "cc", "cpp", "py"];
const LARGEST_SOURCE: u64 = 64 << 20;

/// The tables for some kernels, each with its label.
pub(crate) fn hot_lines(kernels: &[(String, &Kernel)]) -> Markup {
    let mut lines: Vec<(&str, &Line)> = kernels
        .iter()
        .flat_map(|(label, kernel)| kernel.lines.iter().map(move |line| (label.as_str(), line)))
        .collect();
    lines.sort_by_key(|(_, line)| Reverse(line.issued + line.stalled));
    let all: u64 = lines
        .iter()
        .map(|(_, line)| line.issued + line.stalled)
        .sum();
    let costs = |issued: u64, stalled: u64| html! { (percentage(share((issued + stalled) as f64, all))) (count(issued)) (count(stalled)) };

    let mut sources = BTreeMap::<_, [u64; 2]>::new();
    for (source, line) in lines
        .iter()
        .filter_map(|(_, line)| Some((line.source.as_ref()?, line)))
    {
        let [issued, stalled] = sources.entry(source).or_default();
        (*issued, *stalled) = (*issued + line.issued, *stalled + line.stalled);
    }
    let mut sources = Vec::from_iter(sources);
    sources.sort_by_key(|(_, [issued, stalled])| Reverse(issued + stalled));
    let source_rows = sources.iter().take(MOST_LINES).map(|&(source, [issued, stalled])| {
        html! { (name(&place(source))) td.name { code { (quote(source).unwrap_or_default()) } } (costs(issued, stalled)) }
    });
    let has_machine_code = lines.iter().any(|(_, line)| !line.machine.is_empty());
    let ptx_rows = lines.iter().take(MOST_LINES).map(|(kernel, line)| {
        html! {
            (name(&line.function.as_deref().map_or_else(|| kernel.to_string(), |function| format!("{kernel}: {}", demangle(function)))))
            (number(Some(line.line.into()), |line| line.to_string()))
            td.name { code { (line.instruction) } }
            @if has_machine_code { (machine_instructions(line)) }
            td.name {
                @if let Some(source) = &line.source { (place(source)) br; code { (quote(source).unwrap_or_default()) } }
            }
            (costs(line.issued, line.stalled))
        }
    });
    let mut headings = vec!["Kernel", "PTX line", "Instruction"];
    headings.extend(has_machine_code.then_some("Machine instructions"));
    headings.extend(["Source line", "Share", "Issued", "Stalled"]);
    html! {
        h2 { "Hot lines" }
        p.note {
            "Warps' cycles on each launch's hottest lines, as many as " code { "statistics.lines" } " keeps. "
            "A stall counts for the instruction that waits."
        }
        @if sources.is_empty() {
            p.note { "Build with " code { "nvcc -lineinfo" } " to see lines of source." }
        } @else {
            (table(["Source line", "Text", "Share", "Issued", "Stalled"], source_rows))
        }
        (table(headings, ptx_rows))
    }
}

/// A cell with a line's costliest machine instructions, by address.
fn machine_instructions(line: &Line) -> Markup {
    let mut shown: Vec<_> = line.machine.iter().collect();
    shown.sort_by_key(|instruction| Reverse(instruction.issued + instruction.stalled));
    shown.truncate(MOST_INSTRUCTIONS);
    shown.sort_by_key(|instruction| instruction.address);
    let hidden = line.machine.len() - shown.len();
    html! {
        td.name {
            @for instruction in shown { code { (format!("{:04x} {}", instruction.address, instruction.text)) } br; }
            @if hidden > 0 { "and " (hidden) " more" }
        }
    }
}

fn place((file, line): &(String, u32)) -> String {
    format!(
        "{}:{line}",
        Path::new(file).file_name().unwrap_or_default().display()
    )
}

/// The line as its file has it now, if that is here.
fn quote((file, line): &(String, u32)) -> Option<String> {
    let is_source = SOURCE_ENDINGS.contains(&Path::new(file).extension()?.to_str()?);
    fs::metadata(file)
        .ok()
        .filter(|about| is_source && about.is_file() && about.len() <= LARGEST_SOURCE)?;
    let bytes = BufReader::new(File::open(file).ok()?)
        .split(b'\n')
        .nth(line.checked_sub(1)? as usize)?
        .ok()?;
    Some(
        String::from_utf8_lossy(&bytes)
            .trim()
            .chars()
            .take(200)
            .collect(),
    )
}
