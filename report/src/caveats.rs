//! What a reader must know before trusting the page's figures.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use warpstep_common::demangle;

use crate::table::{MARKS, list, name, table};
use crate::{Row, Run, Study};

pub(crate) fn caveats(study: &Study) -> Markup {
    let count = |status: &str| {
        study
            .rows
            .iter()
            .filter(|row| row.status_name() == status)
            .count()
    };
    let runs = || study.rows.iter().filter_map(Row::run);
    let is_marked = runs()
        .map(Run::total)
        .any(|sums| (1..sums.launches).contains(&sums.timed.launches));
    html! {
        @for status in ["partial", "failed", "missing"] {
            @if count(status) > 0 { p.warning { "Runs that are " (status) ": " (count(status)) " of " (study.rows.len()) "." } }
        }
        (failures(study))
        @if is_marked { p.warning { (MARKS) } }
        (unmodelled(study))
        (machine_code(study))
        @if runs().any(|run| run.total().own_library_launches > 0) {
            p.note { "Some kernels are warpstep's own. They stand in for those of NVIDIA's libraries, whose code and cycles differ." }
        }
        @if runs().any(|run| !run.has_caveats) {
            p.warning { "Some runs were made by warpstep 0.1.0, which recorded neither failed launches nor what is unmodelled. Make them again to be sure of their figures." }
        }
        @if runs().any(|run| !run.has_data_caches) {
            p.warning { "Some runs' " code { "stats.json" } " is gone, and their stored cache figures count code and constants as data." }
        }
    }
}

fn failures(study: &Study) -> Markup {
    let axes = Vec::from_iter(0..study.axes.len());
    let row = |row: &Row| {
        let reason = row.failure()?;
        Some(
            html! { (name(&row.program)) (name(&study.label(&row.values, &axes))) td.text { (reason) } },
        )
    };
    let rows: Vec<Markup> = study.rows.iter().filter_map(row).collect();
    html! {
        @if !rows.is_empty() {
            p.note { "A run that has failed is in no figure." }
            (table(["Program", "Configuration", "Failure"], rows.into_iter()))
        }
    }
}

fn machine_code(study: &Study) -> Markup {
    let axes = Vec::from_iter(0..study.axes.len());
    let row = |row: &Row| {
        let kind = row.run()?.total().machine_code()?;
        Some(
            html! { (name(&row.program)) (name(&study.label(&row.values, &axes))) td.text { (kind) } },
        )
    };
    let rows: Vec<Markup> = study.rows.iter().filter_map(row).collect();
    html! {
        @match study.machine_code() {
            Some("mixed") => {
                p.warning { "Some launches were timed by real machine code (sass), and some by the estimate of it. Their cycles differ for that reason too." }
                (table(["Program", "Configuration", "Machine code"], rows.into_iter()))
            }
            Some(kind) => p.note { "Machine code: " (kind) "." },
            None => {}
        }
    }
}

fn unmodelled(study: &Study) -> Markup {
    // By program and kernel, over all configurations.
    let mut used = BTreeMap::<(&str, &str), BTreeSet<String>>::new();
    for row in &study.rows {
        let kernels = row.run().into_iter().flat_map(|run| &run.kernels);
        for kernel in kernels.filter(|kernel| !kernel.unmodelled.is_empty()) {
            used.entry((&row.program, &kernel.name))
                .or_default()
                .extend(kernel.unmodelled.clone());
        }
    }
    let rows = used.iter().map(|((program, kernel), features)| {
        html! { (name(program)) (name(&demangle(kernel))) td.text { (list(features)) } }
    });
    html! {
        @if !used.is_empty() {
            p.warning { "† marks the figures of launches that used something unmodelled. The model does not time it, so they can be far from hardware's." }
            (table(["Program", "Kernel", "Not modelled"], rows))
        }
    }
}
