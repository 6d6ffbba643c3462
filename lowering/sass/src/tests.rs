//! Small listings that are written here, and what a warp issues of them.

use warpstep_estimate::Listing;
use warpstep_frontend::FunctionId;
use warpstep_machine_code::Control;
use warpstep_translate::KernelLayout;

use crate::{Cursor, Follower, Guide, Sink, Spread, Stop, Visit, is_whole, map};

/// A stall count of 1, no yield, and no barrier.
const PLAIN_CONTROL: u32 = 0x7f1;

/// A loop that sums words, whose lines are numbered from 1 on.
const LOOP: &str = ".version 8.0 .target sm_90 .address_size 64 .entry k(.param .u64 p) {
    .reg .b32 %r; .reg .b64 %d; .reg .f32 %f, %sum; .reg .pred %p;
    ld.param.u64 %d, [p];
    mov.u32 %r, %tid.x;
 L: ld.global.f32 %f, [%d];
    add.f32 %sum, %sum, %f;
    sub.u32 %r, %r, 1;
    setp.ne.u32 %p, %r, 0;
    @%p bra L;
    st.global.f32 [%d], %sum;
    ret; }";

/// The same with two turns at a time, and then the odd one. Each instruction follows its PTX line.
const UNROLLED: &str = "3 LDC.64 R2, c[0x0][0x210]
    4 S2R R0, SR_TID.X
    8 ISETP.GE.U32.AND P0, PT, R0, 0x2, PT
    9 @!P0 BRA `(.L_odd)
    :.L_pair
    5 LDG.E R4, desc[UR4][R2.64]
    5 LDG.E R5, desc[UR4][R2.64]
    7 IADD3 R0, R0, -0x2, RZ
    8 ISETP.GE.U32.AND P0, PT, R0, 0x2, PT
    6 FADD R6, R6, R4
    6 FADD R6, R6, R5
    9 @P0 BRA `(.L_pair)
    :.L_odd
    8 ISETP.NE.AND P0, PT, R0, RZ, PT
    9 @!P0 BRA `(.L_end)
    5 LDG.E R4, desc[UR4][R2.64]
    6 FADD R6, R6, R4
    :.L_end
    10 STG.E desc[UR4][R2.64], R6
    11 EXIT";

fn mapped(ptx: &str, instructions: &str) -> Result<(Listing, Guide), String> {
    let module = warpstep_frontend::parse("k.ptx", ptx).unwrap();
    let layout = KernelLayout::of(&module, FunctionId(0));
    let outline = Listing::outline(&module, FunctionId(0), &layout, 90);
    let short_line = |line: &str| match line.trim().split_once(' ') {
        Some((number, text)) => format!("{number} 0 {PLAIN_CONTROL} {text}\n"),
        None => format!("{}\n", line.trim()),
    };
    let short: String = instructions.lines().map(short_line).collect();
    map(
        &module,
        FunctionId(0),
        outline,
        &format!("@k\n{short}end\n"),
    )
}

struct Issues<'a> {
    listing: &'a Listing,
    guide: &'a Guide,
    /// Each opcode, and its lanes.
    issued: Vec<(&'a str, u32)>,
    /// The visit that each access is from.
    accesses: Vec<usize>,
}

impl Sink for Issues<'_> {
    fn enter(&mut self, block: u32, lanes: u32) {
        for op in self.listing.code.blocks[block as usize].clone() {
            let mut words = self.guide.text(op as usize).split([' ', '.']);
            let opcode = words.find(|word| !word.starts_with('@')).unwrap();
            self.issued.push((opcode, lanes));
        }
    }

    fn access(&mut self, _: u32, visit: usize, _: u32) {
        self.accesses.push(visit);
    }

    fn reload(&mut self, _: u32, _: u32, _: u32) {
        unreachable!("all visits are at hand");
    }

    fn slow_lanes(&self, _: usize, _: u32) -> u32 {
        0
    }

    fn retries(&self, _: usize, _: u32) -> u32 {
        0
    }
}

/// Takes a warp through [`LOOP`], with these lanes in each turn.
fn follow<'a>((listing, guide): &'a (Listing, Guide), turns: &[u32]) -> Issues<'a> {
    let visit = |piece, lanes| Visit { piece, lanes };
    let mut visits = vec![visit(0, u32::MAX)];
    visits.extend(turns.iter().map(|&lanes| visit(1, lanes)));
    visits.push(visit(2, u32::MAX));
    let mut issues = Issues {
        listing,
        guide,
        issued: Vec::new(),
        accesses: Vec::new(),
    };
    let cursor = &mut Cursor::default();
    Follower::default().follow(guide, cursor, &mut visits, Stop::Exit, &mut issues);
    issues
}

#[test]
fn a_loop_takes_its_unrolled_version_as_often_as_it_can_and_then_the_rest() {
    let code = mapped(LOOP, UNROLLED).unwrap();
    let (start, pair) = ("LDC S2R ISETP BRA", "LDG LDG IADD3 ISETP FADD FADD BRA");
    for (turns, expected) in [
        (1, format!("{start} ISETP BRA LDG FADD STG EXIT")),
        (2, format!("{start} {pair} ISETP BRA STG EXIT")),
        (
            5,
            format!("{start} {pair} {pair} ISETP BRA LDG FADD STG EXIT"),
        ),
    ] {
        let issues = follow(&code, &vec![u32::MAX; turns]);
        let opcodes = Vec::from_iter(issues.issued.iter().map(|&(opcode, _)| opcode));
        assert_eq!(opcodes.join(" "), expected);
        assert_eq!(issues.accesses, Vec::from_iter(1..=turns + 1));
    }
}

#[test]
fn lanes_that_have_left_a_loop_issue_no_more_of_it() {
    let code = mapped(LOOP, UNROLLED).unwrap();
    let issues = follow(&code, &[u32::MAX, u32::MAX, 0xff, 0xff]);
    let lanes_of = |wanted| {
        let found = issues.issued.iter().filter(|(opcode, _)| *opcode == wanted);
        Vec::from_iter(found.map(|&(_, lanes)| lanes))
    };
    assert_eq!(lanes_of("LDG"), [u32::MAX, u32::MAX, 0xff, 0xff]);
    assert_eq!(lanes_of("STG"), [u32::MAX]);
}

#[test]
fn a_loop_that_is_unrolled_whole_issues_once_however_few_turns_its_code_shows() {
    let ptx = LOOP
        .replace("ld.global.f32 %f, [%d]", "cvt.rn.f32.u32 %f, %r")
        .replace("add.f32", "max.f32");
    let straight = "3 LDC.64 R2, c[0x0][0x210]
        5 I2FP.F32.U32 R4, R0
        6 FMNMX R6, R6, R4, !PT
        6 FMNMX R6, R6, R4, !PT
        10 STG.E desc[UR4][R2.64], R6
        11 EXIT";
    let code = mapped(&ptx, straight).unwrap();
    let issues = follow(&code, &[u32::MAX; 9]);
    assert_eq!(issues.issued.len(), 6);
}

#[test]
fn a_load_that_ptxas_has_moved_into_a_loop_is_made_in_each_turn() {
    let ptx = LOOP
        .replace("mov.u32 %r, %tid.x", "ld.global.nc.f32 %f, [%d]")
        .replace("L: ld.global.f32 %f, [%d]", "L: mul.f32 %sum, %sum, %f");
    let reloading = "3 LDC.64 R2, c[0x0][0x210]
        :.L_turn
        4 LDG.E.CONSTANT R4, desc[UR4][R2.64]
        5 FMUL R6, R6, R4
        6 FADD R6, R6, R4
        9 @P0 BRA `(.L_turn)
        10 STG.E desc[UR4][R2.64], R6
        11 EXIT";
    let code = mapped(&ptx, reloading).unwrap();
    assert_eq!(follow(&code, &[u32::MAX; 3]).accesses, [0, 0, 0, 4]);
}

#[test]
fn a_local_access_that_the_ptx_lacks_is_a_spill() {
    let spilling = UNROLLED.replace("11 EXIT", "10 STL.64 [R1+0x10], R6\n11 EXIT");
    let (listing, _) = mapped(LOOP, &spilling).unwrap();
    let spills = listing.code.ops.iter().filter_map(|op| op.spill);
    let places = Vec::from_iter(spills.map(|spill| (spill.first_word, spill.words)));
    assert_eq!(places, [(4, 2)]);
}

#[test]
fn a_listing_that_cannot_be_used_says_why() {
    let reason = |ptx: &str, instructions: &str| mapped(ptx, instructions).err().unwrap();
    assert_eq!(
        reason(LOOP, &UNROLLED.replace("FADD", "NOVELTY")),
        "the opcode NOVELTY is not known"
    );
    assert_eq!(
        reason(&LOOP.replace(" k(", " other("), UNROLLED),
        "nvdisasm lists no code for it"
    );
}

#[test]
fn statements_that_share_a_line_are_told_apart_and_the_control_bits_are_read() {
    let ptx = LOOP
        .replace(";\n    add.f32", "; add.f32")
        .replace('\n', "\r\n");
    let spread = Spread::new(&ptx);
    let line = 1 + spread
        .text
        .lines()
        .position(|line| line.contains("add.f32"))
        .unwrap();
    // The stall count is 5, it yields, it holds barrier 2 for its result, and it waits for barriers 0 and 3.
    let control: u64 = 5 | 2 << 5 | 7 << 8 | 0b1001 << 11;
    let printed = format!(
        ".text.k:\n //## File \".nv_debug_ptx_txt\", line {line}\n\
         /*0000*/ FADD  R6, R6, R4 ; /* 0x0000000406067221 */\n /* {:#018x} */\n",
        control << 41
    );
    let short = spread.condense(&printed);
    assert_eq!(short, format!("@k\n5 1 {control} FADD R6, R6, R4\nend\n"));
    assert!(is_whole(&short) && !is_whole(&short[..short.len() - 2]));

    let disassembly = crate::Disassembly::read(&short, &["k"]).unwrap();
    let expected = Control {
        stall: 5,
        yields: true,
        write_barrier: Some(2),
        read_barrier: None,
        wait_mask: 0b1001,
    };
    assert_eq!(disassembly.at(0).control, expected);
}
