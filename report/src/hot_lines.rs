//! The lines of source and of PTX on which warps spent the most cycles, with their machine instructions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use indicatif::HumanCount;
use maud::{Markup, html};
use warpstep_common::demangle;
use warpstep_statistics::{Line, LineAccesses};

use crate::run::{Kernel, share};
use crate::table::{count, name, number, percentage, table};

const MOST_LINES: usize = 30;
/// The most machine instructions that are shown for one line of PTX.
const MOST_INSTRUCTIONS: usize = 6;
/// The most reasons for stalls that are shown for one line.
const MOST_REASONS: usize = 3;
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
    let has_stalls = lines.iter().any(|(_, line)| !line.stalls.is_empty());
    let has_misses = lines.iter().any(|(_, line)| line.misses.is_some());
    let ptx_rows = shown_lines(&lines).into_iter().map(|(kernel, line)| {
        html! {
            (name(&line.function.as_deref().map_or_else(|| kernel.to_string(), |function| format!("{kernel}: {}", demangle(function)))))
            (number(Some(line.line.into()), |line| line.to_string()))
            td.name { code { (line.instruction) } }
            (costs(line.issued, line.stalled))
            @if has_stalls { (main_stalls(line)) }
            @if has_misses {
                @let caches = line.misses.unwrap_or_default();
                (misses(caches.l1))
                (misses(caches.l2))
            }
            @if has_machine_code { (machine_instructions(line)) }
            td.name {
                @if let Some(source) = &line.source { (place(source)) br; code { (quote(source).unwrap_or_default()) } }
            }
        }
    });
    let mut headings = vec![
        "Kernel",
        "PTX line",
        "Instruction",
        "Share",
        "Issued",
        "Stalled",
    ];
    headings.extend(has_stalls.then_some("Main stalls"));
    if has_misses {
        headings.extend(["L1 misses", "L2 misses"]);
    }
    headings.extend(has_machine_code.then_some("Machine instructions"));
    headings.push("Source line");
    html! {
        h2 { "Hot lines" }
        p.note {
            "Warps' cycles on each launch's hottest lines, as many as " code { "statistics.lines" } " keeps. "
            "A stall counts for the instruction that waits."
            @if has_stalls && !has_misses { " Set " code { "statistics.misses=true" } " to see each line's misses by reason." }
        }
        @if sources.is_empty() {
            p.note { "Build with " code { "nvcc -lineinfo" } " to see lines of source." }
        } @else {
            (table(["Source line", "Text", "Share", "Issued", "Stalled"], source_rows))
        }
        (table(headings, ptx_rows))
    }
}

/// The hottest of some sorted lines, and then those that missed most. A load that misses is seldom hot: its users wait.
fn shown_lines<'a>(lines: &[(&'a str, &'a Line)]) -> Vec<(&'a str, &'a Line)> {
    let missed = |line: &Line| {
        line.misses
            .map_or(0, |caches| caches.l1.missed() + caches.l2.missed())
    };
    let (hottest, others) = lines.split_at(lines.len().min(MOST_LINES));
    let mut missing = others.to_vec();
    missing.retain(|(_, line)| missed(line) > 0);
    missing.sort_by_key(|(_, line)| Reverse(missed(line)));
    missing.truncate(MOST_LINES);
    [hottest, &missing].concat()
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

/// A cell with a line's commonest reasons for stalls, and their shares of its stalled cycles.
fn main_stalls(line: &Line) -> Markup {
    let mut reasons = Vec::from_iter(&line.stalls);
    reasons.sort_by_key(|&(_, cycles)| Reverse(cycles));
    html! {
        td.name {
            @for (reason, &cycles) in reasons.into_iter().take(MOST_REASONS) {
                @let percent = share(100.0 * cycles as f64, line.stalled).unwrap_or(0.0);
                (format!("{} {percent:.0}%", reason.replace('_', " "))) br;
            }
        }
    }
}

/// A cell with how many of a line's accesses to one cache missed, and why. It sorts by the misses.
fn misses(accesses: LineAccesses) -> Markup {
    let mut reasons = accesses.misses_by_reason();
    reasons.sort_by_key(|&(_, count)| Reverse(count));
    let missed = accesses.missed();
    let all = accesses.hits + accesses.pending + missed;
    html! {
        td data-value=(missed) {
            @if all > 0 { (HumanCount(missed)) " of " (HumanCount(all)) }
            @for (reason, count) in reasons {
                @if count > 0 { br; (reason) " " (HumanCount(count)) }
            }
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
