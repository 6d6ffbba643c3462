// Two histograms of a stream of colour frames: brightness, counted per block with atomics on shared
// memory, and 15-bit colour, which has too many bins for that and uses atomics on global memory.
#include "harness.h"
using namespace bench;

constexpr int BLOCK = 256, BLOCKS = 64, LEVELS = 256, COLOURS = 1 << 15, FRAME_STEP = 4096;

struct Size {
    int pixels, frames;
};
constexpr Size SIZES[] = {{200000, 2}, {1920 * 1080, 4}, {3840 * 2160, 20}};

struct Input : Size {
    // Each frame starts further into one long strip: slow gradients with noise on top.
    Host<uchar4> strip = generate<uchar4>(pixels + frames * FRAME_STEP, [](uint32_t i) {
        uint32_t noise = random_bits(1, i);
        return make_uchar4((i >> 4) + (noise & 63), (i >> 9) + (noise >> 8 & 63),
                           (i >> 14) + (noise >> 16 & 63), 255);
    });
};

__host__ __device__ inline int level_of(uchar4 p) { return (77 * p.x + 150 * p.y + 29 * p.z) >> 8; }
__host__ __device__ inline int colour_of(uchar4 p) { return p.x >> 3 << 10 | p.y >> 3 << 5 | p.z >> 3; }

__global__ void count_levels(const uchar4 *frame, unsigned *bins, int pixels) {
    __shared__ unsigned block_bins[LEVELS];
    for (int bin = threadIdx.x; bin < LEVELS; bin += blockDim.x) block_bins[bin] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < pixels; i += gridDim.x * blockDim.x)
        atomic_add(&block_bins[level_of(frame[i])], 1);
    __syncthreads();
    for (int bin = threadIdx.x; bin < LEVELS; bin += blockDim.x) atomic_add(&bins[bin], block_bins[bin]);
}

__global__ void count_colours(const uchar4 *frame, unsigned *bins, int pixels) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < pixels) atomic_add(&bins[colour_of(frame[i])], 1);
}

static Host<unsigned> on_gpu(const Input &in) {
    Device<uchar4> strip(in.strip);
    Device<unsigned> bins(LEVELS + COLOURS);
    bins.fill_bytes(0);
    for (int frame = 0; frame < in.frames; frame++) {
        const uchar4 *pixels = strip + frame * FRAME_STEP;
        count_levels<<<BLOCKS, BLOCK>>>(pixels, bins, in.pixels);
        count_colours<<<blocks_for(in.pixels, BLOCK), BLOCK>>>(pixels, bins + LEVELS, in.pixels);
    }
    return bins.download();
}

static Host<unsigned> on_cpu(const Input &in) {
    Host<unsigned> result(LEVELS + COLOURS);
    unsigned *bins = result.data();
    for (int frame = 0; frame < in.frames; frame++) {
        const uchar4 *pixels = &in.strip[frame * FRAME_STEP];
#pragma omp parallel for reduction(+ : bins[ : LEVELS + COLOURS])
        for (int i = 0; i < in.pixels; i++) {
            bins[level_of(pixels[i])]++;
            bins[LEVELS + colour_of(pixels[i])]++;
        }
    }
    return result;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu); }
