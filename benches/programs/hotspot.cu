// A chip's temperature under a power map: a five-point stencil. Each launch takes several time
// steps in shared memory, on tiles that overlap by one cell per step.
#include "harness.h"
using namespace bench;

constexpr int TILE = 16, STEPS_PER_LAUNCH = 2;

struct Size {
    int side, launches;
};
constexpr Size SIZES[] = {{144, 3}, {512, 5}, {1024, 30}};

// Conductances and the inverse heat capacity, all scaled by the time step.
struct Material {
    float across, along, to_air, heating, ambient;
};
constexpr Material SILICON = {0.11f, 0.09f, 0.004f, 0.3f, 20};

struct Input : Size {
    Host<float> temperature = random_floats(1, side *side, 30, 70);
    Host<float> power = random_floats(2, side *side, 0, 1);
};

__host__ __device__ inline float warm(Material m, float here, float north, float south, float west,
                                      float east, float power) {
    return here + m.heating * power + m.along * (north + south - 2 * here) +
           m.across * (west + east - 2 * here) + m.to_air * (m.ambient - here);
}

__global__ void diffuse(const float *before, float *after, const float *power, Material material, int side,
                        int steps) {
    __shared__ float tile[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int x = blockIdx.x * (TILE - 2 * steps) - steps + tx;
    int y = blockIdx.y * (TILE - 2 * steps) - steps + ty;
    bool valid = x >= 0 && x < side && y >= 0 && y < side;

    float heat = 0, value = 0;
    if (valid) {
        tile[ty][tx] = before[y * side + x];
        heat = power[y * side + x];
    }
    int north = y > 0 ? ty - 1 : ty, south = y < side - 1 ? ty + 1 : ty;
    int west = x > 0 ? tx - 1 : tx, east = x < side - 1 ? tx + 1 : tx;

    for (int step = 1; step <= steps; step++) {
        __syncthreads();
        valid = valid && tx >= step && tx < TILE - step && ty >= step && ty < TILE - step;
        if (valid)
            value = warm(material, tile[ty][tx], tile[north][tx], tile[south][tx], tile[ty][west],
                         tile[ty][east], heat);
        __syncthreads();
        if (valid) tile[ty][tx] = value;
    }
    if (valid) after[y * side + x] = value;
}

static Host<float> on_gpu(const Input &in) {
    Device<float> before(in.temperature), after(in.temperature.size()), power(in.power);
    int tiles = blocks_for(in.side, TILE - 2 * STEPS_PER_LAUNCH);
    for (int launch = 0; launch < in.launches; launch++) {
        diffuse<<<dim3(tiles, tiles), dim3(TILE, TILE)>>>(before, after, power, SILICON, in.side,
                                                          STEPS_PER_LAUNCH);
        before.swap(after);
    }
    return before.download();
}

static Host<float> on_cpu(const Input &in) {
    Host<float> before = in.temperature, after(before.size());
    const int side = in.side;
    for (int step = 0; step < in.launches * STEPS_PER_LAUNCH; step++) {
#pragma omp parallel for
        for (int y = 0; y < side; y++) {
            const float *row = &before[y * side], *power = &in.power[y * side];
            const float *north = y > 0 ? row - side : row, *south = y < side - 1 ? row + side : row;
            auto update = [&](int x, int west, int east) {
                after[y * side + x] =
                    warm(SILICON, row[x], north[x], south[x], row[west], row[east], power[x]);
            };
            update(0, 0, 1);
            for (int x = 1; x < side - 1; x++) update(x, x - 1, x + 1);
            update(side - 1, side - 2, side - 1);
        }
        before.swap(after);
    }
    return before;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu, {1e-5}); }
