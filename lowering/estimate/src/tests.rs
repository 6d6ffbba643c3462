//! The machine code of small kernels, as the classes of each block.

use warpstep_frontend::FunctionId;
use warpstep_machine_code::{Class, Priority, Product, Queue, Register, Subclass};
use warpstep_translate::KernelLayout;

use crate::{Listing, Target};

/// The body has the parameter `p`, and registers `%r`, `%d`, `%f` and `%p`.
fn listing(body: &str) -> Listing {
    listing_for(75, body)
}

fn listing_for(capability: u32, body: &str) -> Listing {
    let text = format!(
        ".version 8.0 .target sm_90a .address_size 64 .entry k(.param .u64 p) {{
         .reg .b32 %r<9>; .reg .b64 %d<9>; .reg .f32 %f<9>; .reg .pred %p<9>; .shared .align 4 .f32 s[64];
         ld.param.u64 %d0, [p]; {body} ret; }}"
    );
    let module = warpstep_frontend::parse("k.ptx", &text).unwrap();
    Listing::of(
        &module,
        FunctionId(0),
        &KernelLayout::of(&module, FunctionId(0)),
        Target {
            spilled_registers: 0,
            capability,
            registers: 32,
        },
    )
}

/// Leaves out the setting up of the stack.
fn classes(body: &str) -> String {
    let all = all_classes(listing(body));
    all.replacen("Uniform ", "", 1)
}

fn all_classes(Listing { code, .. }: Listing) -> String {
    let blocks = code.blocks.iter().map(|block| {
        let ops = &code.ops[block.start as usize..block.end as usize];
        ops.iter()
            .map(|op| format!("{:?}", op.class))
            .collect::<Vec<_>>()
            .join(" ")
    });
    blocks.collect::<Vec<_>>().join(" | ")
}

#[test]
fn moves_parameters_addresses_and_products_fold() {
    let body =
        "cvta.to.global.u64 %d1, %d0; mov.u32 %r0, %tid.x; mul.wide.u32 %d2, %r0, 4; add.s64 %d3, %d1, %d2;
                add.s64 %d4, %d3, 64; ld.global.f32 %f0, [%d4]; neg.f32 %f1, %f0; mul.f32 %f2, %f1, %f0;
                add.f32 %f3, %f2, %f0; st.global.f32 [%d3], %f3;";
    assert_eq!(classes(body), "Special WideMultiply Load Fp32 Store Branch");
    let mut ops = listing(body).code.ops;
    ops.retain(|op| op.class != Class::Uniform);
    assert!(
        ops[..5]
            .windows(2)
            .all(|pair| pair[1].sources.contains(&pair[0].target))
    );
}

#[test]
fn work_on_block_indices_is_uniform_and_division_expands() {
    let body =
        "mov.u32 %r0, %ctaid.x; xor.b32 %r1, %r0, 5; cvt.rn.f32.u32 %f0, %r1; div.approx.ftz.f32 %f1, %f0, %f0;
                st.global.f32 [%d0], %f1;";
    assert_eq!(classes(body), "Special Uniform Sfu Sfu Fp32 Store Branch");
}

#[test]
fn loads_rise_above_arithmetic_but_not_above_a_store_that_may_alias() {
    let body = |space: &str, address: &str| {
        format!(
            "ld.global.f32 %f0, [%d0]; ex2.approx.ftz.f32 %f1, %f0; st.{space}.f32 [{address}], %f1;
             ld.global.f32 %f2, [%d0+4]; st.global.f32 [%d0], %f2;"
        )
    };
    assert!(classes(&body("shared", "s")).starts_with("Load Load "));
    assert_eq!(
        classes(&body("global", "%d0+8")),
        "Load Sfu Store Load Store Branch"
    );
}

#[test]
fn a_short_branch_becomes_a_predicate_and_a_long_one_stays() {
    let body = |stores: usize| {
        let stores = "st.global.u32 [%d0], %r0;".repeat(stores);
        format!("mov.u32 %r0, %tid.x; setp.eq.u32 %p0, %r0, 0; @%p0 bra L; {stores} L:")
    };
    assert_eq!(classes(&body(2)), "Special Int Store Store Branch");
    assert_eq!(
        classes(&body(8)),
        format!("Special Int Branch | {} | Branch", ["Store"; 8].join(" "))
    );
}

#[test]
fn a_loop_carries_its_values_without_moves_and_an_atomic_starts_a_block() {
    let body =
        "mov.u32 %r0, %tid.x; L: add.u32 %r1, %r0, 1; mov.u32 %r0, %r1; atom.global.inc.u32 %r2, [%d0], 1;
                setp.lt.u32 %p0, %r0, 9; @%p0 bra L;";
    assert_eq!(classes(body), "Special | Int | Atomic Int Branch | Branch");
    let listing = listing(body);
    assert_eq!(
        (listing.blocks_in(2..7), listing.blocks_in(3..4)),
        (1..3, 2..2)
    );
    assert_eq!(
        listing.code.ops[3].target,
        Register::NONE,
        "nothing reads the old value"
    );
}

#[test]
fn a_matrix_product_takes_a_step_for_each_part_of_its_shape() {
    let four = "{%f0,%f1,%f2,%f3}";
    let eight = "{%f0,%f1,%f2,%f3,%f4,%f5,%f6,%f7}";
    let halves = "{%r0,%r1,%r2,%r3,%r4,%r5,%r6,%r7}";
    let small = format!(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {four}, {{%r0,%r1,%r2,%r3}}, {{%r4,%r5}}, {four};"
    );
    let large = format!(
        "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {eight}, {halves}, {halves}, {eight};"
    );
    assert_eq!(
        [classes(&small), classes(&large)],
        ["Tensor Branch", "Tensor Tensor Branch"]
    );
}

#[test]
fn a_wgmma_is_one_micro_operation_with_its_size_and_its_own_groups() {
    let code = |a: &str, flags: &str| {
        let body = format!(
            "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {{%f0,%f1,%f2,%f3,%f4,%f5,%f6,%f7}}, {a}, %d0, 1, 1, 1, {flags};
             wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;"
        );
        listing_for(90, &body).code.ops
    };
    let cases = [
        (code("%d0", "0, 0"), 20, 0),
        (code("{%r0,%r1,%r2,%r3}", "0"), 4, 4),
    ];
    for (ops, operand_lines, a_registers) in cases {
        let only = |class| {
            let found: Vec<_> = ops.iter().filter(|op| op.class == class).collect();
            assert_eq!(found.len(), 1, "{class:?}");
            found[0]
        };
        let size = Product {
            steps: 2,
            operand_lines,
            sum_registers: 8,
            a_registers,
        };
        assert_eq!(only(Class::Wgmma).product, size);
        assert_eq!(only(Class::CommitCopies).queue, Queue::Products);
        let wait = only(Class::AwaitCopies);
        assert_eq!((wait.queue, wait.groups), (Queue::Products, 1));
    }
}

#[test]
fn only_what_orders_accesses_beyond_the_sm_is_a_whole_fence() {
    for (body, is_whole) in [
        ("barrier.cluster.arrive;", true),
        ("barrier.cluster.arrive.relaxed;", false),
        ("fence.proxy.async;", true),
        ("fence.proxy.async.shared::cta;", false),
    ] {
        let ops = listing_for(90, body).code.ops;
        let has_fence = ops.iter().any(|op| op.class == Class::Fence);
        assert_eq!(has_fence, is_whole, "{body}");
    }
}

#[test]
fn only_what_acquires_beyond_the_block_empties_the_l1_cache() {
    for (body, empties) in [
        ("membar.gl;", true),
        ("fence.acq_rel.gpu;", true),
        ("membar.cta;", false),
        ("fence.proxy.async;", false),
        ("barrier.cluster.arrive;", false),
    ] {
        let ops = listing_for(90, body).code.ops;
        assert_eq!(ops.iter().any(|op| op.invalidates_l1), empties, "{body}");
    }
}

#[test]
fn both_sides_of_a_short_choice_are_predicated() {
    let body =
        "mov.u32 %r0, %tid.x; setp.eq.u32 %p0, %r0, 0; @%p0 bra A; st.global.u32 [%d0], %r0; bra B;
                A: st.global.u32 [%d0+4], %r0; B:";
    assert_eq!(classes(body), "Special Int Store Store Branch");
    assert!(
        listing(body)
            .code
            .ops
            .iter()
            .all(|op| (op.class == Class::Store) == (op.guard != Register::NONE))
    );
}

#[test]
fn lanes_meet_again_only_after_a_branch_that_can_part_them() {
    let body = |index: &str| {
        let stores = "st.global.u32 [%d0], %r0;".repeat(8);
        classes(&format!(
            "mov.u32 %r0, %{index}.x; setp.eq.u32 %p0, %r0, 0; @%p0 bra L; {stores} L: bar.sync 0;"
        ))
    };
    assert!(
        body("tid").contains("Converge") && body("tid").ends_with("| Reconverge Barrier | Branch")
    );
    assert!(body("ctaid").ends_with("Store | Barrier | Branch"));
}

#[test]
fn neighbouring_words_of_shared_memory_are_one_load_if_they_are_aligned() {
    let loads = |shift: u32| {
        let loads: String = (0..4)
            .map(|word| format!("ld.shared.f32 %f{word}, [%r3+{}];", 4 * word))
            .collect();
        let body = format!(
            "mov.u32 %r0, %tid.x; shl.b32 %r1, %r0, {shift}; mov.u32 %r2, s; add.s32 %r3, %r2, %r1; {loads}
             st.global.v4.f32 [%d0], {{%f0, %f1, %f2, %f3}};"
        );
        classes(&body).matches("Shared").count()
    };
    assert_eq!([loads(2), loads(3), loads(4)], [4, 2, 1]);
}

#[test]
fn a_counted_loop_is_unrolled_with_its_loads_first_unless_a_pragma_forbids_it() {
    let body = |pragma: &str| {
        format!(
            "mov.u32 %r0, %tid.x; mov.u64 %d1, %d0;\n L: {pragma}\n ld.global.f32 %f1, [%d1]; add.f32 %f0, %f0, %f1;
             add.s64 %d1, %d1, 4; add.s32 %r0, %r0, 1; setp.lt.s32 %p0, %r0, 99; @%p0 bra L; st.global.f32 [%d0], %f0;"
        )
    };
    let all = classes(&body(""));
    let unrolled = all.rsplit("| ").next().unwrap();
    assert_eq!(
        ["Load", "Fp32", "Branch"].map(|class| unrolled.matches(class).count()),
        [4, 4, 1]
    );
    assert!(unrolled.rfind("Load") < unrolled.find("Fp32"), "{unrolled}");
    assert!(listing(&body("")).unrolled(1).is_some());
    assert!(
        listing(&body(".pragma \"nounroll\";"))
            .unrolled(1)
            .is_none()
    );
}

#[test]
fn hopper_loads_its_parameters_and_constants_are_worked_out() {
    let body = "mov.f32 %f0, 0f40000000; sqrt.rn.f32 %f1, %f0; st.global.f32 [%d0], %f1;";
    assert_eq!(classes(body), "Store Branch");
    assert_eq!(
        all_classes(listing_for(90, body)),
        "Parameter Uniform Uniform Store Branch"
    );
}

#[test]
fn what_only_the_way_out_of_a_loop_needs_is_not_in_the_loop() {
    let body = "mov.u32 %r0, %tid.x; L: setp.eq.u32 %p0, %r0, 77; mov.u32 %r1, %r0; @%p0 bra OUT; add.u32 %r0, %r1, 1;
                setp.lt.u32 %p1, %r0, 99; mov.u32 %r1, -1; @%p1 bra L; OUT: st.global.u32 [%d0], %r1;";
    assert_eq!(
        classes(body),
        "Special Converge | Int Branch | IntMultiply Int Branch | Reconverge Store Branch"
    );
}

#[test]
fn atomics_are_aggregated_where_ptxas_does_so() {
    use super::Aggregation::*;
    let own = "mul.wide.u32 %d2, %r0, 4; add.s64 %d1, %d0, %d2;";
    let first = "setp.ne.u32 %p0, %r0, 0; @%p0 bra L;";
    let keep = "st.global.u32 [%d0+8], %r1;";
    for (capability, before, atomic, after, expected) in [
        (
            90,
            "",
            "atom.global.add.u32 %r1, [%d0], 1;",
            "",
            Some(Always),
        ),
        (
            90,
            "",
            "atom.global.add.u32 %r1, [%d0], 1;",
            keep,
            Some(Always),
        ),
        (90, "", "red.global.add.u64 [%d0], 5;", "", Some(Always)),
        (90, "", "atom.max.s32 %r1, [%d0], %r0;", "", Some(Always)),
        (
            75,
            "",
            "atom.max.s32 %r1, [%d0], %r0;",
            "",
            Some(IfWarpIsWhole),
        ),
        (
            90,
            "",
            "atom.global.add.u32 %r1, [%d0], %r0;",
            keep,
            Some(IfWarpIsWhole),
        ),
        (
            90,
            "ld.global.u64 %d1, [%d0];",
            "red.global.or.b32 [%d1], %r0;",
            "",
            Some(Always),
        ),
        (
            90,
            "",
            "atom.shared.add.u32 %r1, [s], 2;",
            keep,
            Some(Always),
        ),
        (90, "", "red.shared.add.u32 [%r0], 1;", "", Some(ByAddress)),
        (75, "", "red.shared.add.u32 [%r0], 1;", "", None),
        (90, "", "atom.global.max.s32 %r1, [%d0], %r0;", keep, None),
        (90, "", "red.global.add.f32 [%d0], 0f3f800000;", "", None),
        (90, "", "red.global.inc.u32 [%d0], 99;", "", None),
        (90, "", "red.global.inc.u32 [%d0], -1;", "", Some(Always)),
        (90, own, "red.global.add.u32 [%d1], 1;", "", None),
        (90, first, "red.global.add.u32 [%d0], 1;", "", None),
    ] {
        let listing = listing_for(
            capability,
            &format!("mov.u32 %r0, %tid.x; {before} {atomic} {after} L:"),
        );
        let found = listing
            .instructions
            .iter()
            .find_map(|instruction| instruction.aggregation);
        assert_eq!(
            found, expected,
            "sm_{capability}: {before} {atomic} {after}"
        );
        let is_atomic = |class: &Class| matches!(class, Class::Atomic | Class::SharedAtomic);
        let accesses: Vec<_> = listing
            .code
            .ops
            .iter()
            .map(|op| op.class)
            .filter(is_atomic)
            .collect();
        assert_eq!(
            accesses,
            [if atomic.contains("shared") {
                Class::SharedAtomic
            } else {
                Class::Atomic
            }]
        );
    }
}

#[test]
fn a_sum_is_a_subclass_of_its_own_unless_it_has_taken_in_a_product() {
    let body =
        "ld.global.f32 %f0, [%d0]; mul.f32 %f1, %f0, %f0; add.f32 %f2, %f1, %f0; add.f32 %f3, %f2, %f0;
                max.f32 %f4, %f3, %f0; mul.f32 %f5, %f4, %f0; st.global.f32 [%d0], %f5;";
    let subclasses: Vec<_> = listing(body)
        .code
        .ops
        .iter()
        .filter_map(|op| op.subclass)
        .collect();
    assert_eq!(
        subclasses,
        [
            Subclass::Fp32Sum,
            Subclass::Fp32MinMax,
            Subclass::Fp32Product
        ]
    );
}

#[test]
fn modifiers_and_constant_policies_become_hints_and_other_policies_are_named() {
    let load = |before: &str, modifiers: &str, policy: &str| {
        let listing = listing_for(
            90,
            &format!(
                "{before} ld.global{modifiers}.f32 %f0, [%d0]{policy}; st.shared.f32 [s], %f0;"
            ),
        );
        let load = listing.code.ops.iter().find(|op| op.class == Class::Load);
        let hints = load.unwrap().hints;
        let is_known = listing.unmodelled.is_empty();
        is_known.then_some((hints.l2, hints.exempt_sixteenths, hints.l2_fetch_lines))
    };
    assert_eq!(load("", "", ""), Some((Priority::Normal, 0, 0)));
    assert_eq!(load("", ".cs", ""), Some((Priority::EvictFirst, 0, 0)));
    assert_eq!(load("", ".L2::256B", ""), Some((Priority::Normal, 0, 2)));
    let with_policy = |before| load(before, ".L2::cache_hint", ", %d1");
    assert_eq!(
        with_policy("createpolicy.fractional.L2::evict_last.b64 %d1, 0.25;"),
        Some((Priority::EvictLast, 12, 0))
    );
    assert_eq!(
        with_policy("mov.b64 %d1, 0x12F0000000000000;"),
        Some((Priority::EvictFirst, 0, 0))
    );
    assert_eq!(with_policy("ld.shared.b64 %d1, [s];"), None);
}
