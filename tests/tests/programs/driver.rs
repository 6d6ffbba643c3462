//! The driver API. The scenarios in `driver.cpp` check each call's results themselves.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{MODES, build, cuda13, finish, libraries, run, warpstep};

pub static DRIVER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = format!("-L{}", libraries().display());
    build(&cuda13(), "driver.cpp", "driver", &["-cudart=none", &folder, "-lcuda", "-ldl"])
});

#[test]
fn a_context_takes_its_memory_with_it() {
    run(&DRIVER, "contexts", &[]).is_clean();
}

#[test]
fn kernels_take_parameters_both_ways() {
    run(&DRIVER, "kernels", &[]).exits(0).says("scale takes 24 bytes of parameters, not 4");
}

#[test]
fn descriptions_of_boxes_are_read_right() {
    run(&DRIVER, "boxes", &[]).is_clean();
}

#[test]
fn bad_images_are_refused_with_a_reason() {
    run(&DRIVER, "bad_images", &[])
        .exits(0)
        .says(":4:22: ")
        .says("mov.u32 nowhere, 1;")
        .says("above the limit")
        .says("claims to have 6016 bytes");
}

#[test]
fn every_library_name_gives_the_same_device_with_no_wrapper() {
    finish(Command::new(&*DRIVER).arg("one_instance").env("LD_LIBRARY_PATH", libraries())).is_clean();
}

#[test]
fn a_library_needs_no_context_and_serves_each() {
    run(&DRIVER, "libraries", &[]).is_clean();
}

#[test]
fn a_link_needs_each_name_defined_once() {
    run(&DRIVER, "links", &[]).exits(0).says("no input defines `offset`").says("more than one module");
}

#[test]
fn a_function_is_found_in_the_revision_that_its_caller_knows() {
    run(&DRIVER, "lookups", &[]).is_clean();
}

#[test]
fn memory_is_shown_where_it_is_mapped_and_only_there() {
    MODES.iter().for_each(|mode| _ = run(&DRIVER, "mappings", mode).exits(0).says("illegal address"));
}

#[test]
fn streams_wait_for_words_that_the_host_and_later_work_write() {
    run(&DRIVER, "words", &[]).is_clean();
}

#[test]
fn a_static_library_can_be_linked() {
    let archive = build(&cuda13(), "callee.cu", "callee.a", &["-lib", "-rdc=true"]);
    finish(warpstep(&["run"]).arg(&*DRIVER).arg("archives").env("ARCHIVE", archive))
        .is_clean()
        .prints("offset 7\n");
}
