// The kernels of today's AI, which `cargo xtask correlate --plan ai` times.
//
//     ai [--zeros] CASE...
//
// A case is one of those below, or the path of a description of Triton's kernels. Each runs twice, and then a sample
// of its result is checked. Inputs are random, unless they are to be zeros.
//
// nvcc: -gencode=arch=compute_90a,code=[sm_90a,compute_90a]
#include "cluster_norm.h"
#include "described.h"
#include "multistage_gemm.h"
#include "specialised_attention.h"
#include "specialised_gemm.h"
using namespace ai;

static const std::map<std::string, Case> CASES = {
    // <type, the tile's rows and columns, stages, the cluster's rows and columns>(m, n, k)
    {"wgmma_64x64", specialised_gemm_case<Fp16, 64, 64, 4>(2048, 2048, 1024)},
    {"wgmma_64x256", specialised_gemm_case<Bf16, 64, 256, 5>(2048, 2048, 1536)},
    {"wgmma_128x128", specialised_gemm_case<Fp16, 128, 128, 5>(2048, 2048, 2048)},
    {"wgmma_128x256", specialised_gemm_case<Bf16, 128, 256, 4>(2048, 2048, 2048)},
    {"wgmma_2_stages", specialised_gemm_case<Bf16, 128, 128, 2>(2048, 2048, 1024)},
    {"wgmma_256x128_2x1", specialised_gemm_case<Fp16, 256, 128, 4, 2, 1>(2048, 2048, 2048)},
    {"wgmma_128x128_2x1", specialised_gemm_case<Bf16, 128, 128, 6, 2, 1>(2048, 2048, 2048)},
    {"wgmma_128x128_2x2", specialised_gemm_case<Bf16, 128, 128, 4, 2, 2>(2048, 2048, 1536)},
    {"wgmma_128x64_2x2", specialised_gemm_case<Fp16, 128, 64, 6, 2, 2>(2048, 1536, 2048)},
    {"wgmma_persistent", specialised_gemm_case<Fp16, 128, 128, 4>(4096, 4096, 512, Schedule::Persistent)},
    {"wgmma_persistent_2x1", specialised_gemm_case<Bf16, 128, 256, 3, 2, 1>(4096, 2048, 1024, Schedule::Persistent)},
    {"wgmma_fp8_persistent", specialised_gemm_case<Fp8, 128, 128, 5, 2, 1>(3072, 2048, 1536, Schedule::Persistent)},
    {"wgmma_fp8", specialised_gemm_case<Fp8, 128, 256, 4>(2048, 2048, 2560)},
    {"wgmma_tf32", specialised_gemm_case<Tf32, 128, 128, 4>(2048, 2048, 1024)},
    {"wgmma_skinny_fp8", specialised_gemm_case<Fp8, 64, 64, 6>(32, 8192, 8192)},
    {"wgmma_skinny", specialised_gemm_case<Bf16, 64, 64, 6>(16, 8192, 4096)},
    {"wgmma_long_fp16", specialised_gemm_case<Fp16, 256, 128, 4, 2, 1>(4096, 2048, 4096)},
    {"wgmma_long_bf16", specialised_gemm_case<Bf16, 128, 256, 4>(4096, 2048, 4096)},
    {"wgmma_long_128x128", specialised_gemm_case<Fp16, 128, 128, 5>(4096, 2048, 3072)},
    {"wgmma_long_fp8", specialised_gemm_case<Fp8, 128, 256, 4>(4096, 2048, 6144)},
    {"wgmma_long_tf32", specialised_gemm_case<Tf32, 128, 128, 4>(4096, 2048, 1536)},
    // <the tile's rows and columns, a warp's rows and columns, stages, splits>(m, n, k)
    {"mma_128x128", multistage_gemm_case<128, 128, 64, 64, 3>(2048, 2048, 1024)},
    {"mma_128x256", multistage_gemm_case<128, 256, 64, 64, 3>(2048, 2048, 1024)},
    {"mma_long", multistage_gemm_case<128, 256, 64, 64, 3>(4096, 2048, 2048)},
    {"mma_64x64", multistage_gemm_case<64, 64, 32, 32, 4>(1536, 1536, 1024)},
    {"mma_split_4", multistage_gemm_case<128, 128, 64, 32, 3, 4>(512, 1024, 4096)},
    // <type, a head's dimension, causal>(heads, length)
    {"pingpong_128", specialised_attention_case<Bf16, 128, false>(16, 1024)},
    {"pingpong_64", specialised_attention_case<Fp16, 64, false>(32, 1024)},
    {"pingpong_128_causal", specialised_attention_case<Fp16, 128, true>(12, 2048)},
    {"pingpong_long", specialised_attention_case<Bf16, 128, false>(16, 2048)},
    // <blocks in a cluster>(rows)
    {"cluster_norm_2", cluster_norm_case<2>(1024)},
    {"cluster_norm_8", cluster_norm_case<8>(256)},
};

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: %s CASE..., each the path of a description or one of:\n", argv[0]);
        for (auto &[name, _] : CASES) fprintf(stderr, "%s\n", name.c_str());
        return 2;
    }
    bool all_passed = true;
    for (int i = 1; i < argc; i++) {
        if (argv[i] == std::string("--zeros")) {
            inputs_are_zero = true;
            continue;
        }
        auto found = CASES.find(argv[i]);
        bool passed = run_case(found == CASES.end() ? described_case(argv[i]) : found->second);
        printf("%s %s\n", argv[i], passed ? "passed" : "failed");
        all_passed &= passed;
    }
    return all_passed ? 0 : 1;
}
