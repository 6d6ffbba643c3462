// Speckle-reducing anisotropic diffusion: smooths an image less where it has edges.
// Each iteration estimates the noise on the host, then makes two passes over the image.
#include "harness.h"
using namespace bench;

constexpr int TILE = 16, SAMPLE_ROWS = 16;
constexpr float STEP = 0.125f;

struct Size {
    int side, iterations;
};
constexpr Size SIZES[] = {{208, 3}, {512, 10}, {1024, 56}};

struct Input : Size {
    // A chequerboard with multiplicative noise.
    Host<float> image = generate<float>(side * side, [this](uint32_t i) {
        return (1 + (i / side / 32 + i % side / 32) % 2) * random_between(1, i, 0.7f, 1.3f);
    });
};

// The differences from a pixel to its four neighbours; zero across the border.
struct Slopes {
    float north, south, west, east;
};

__host__ __device__ inline Slopes slopes_at(const float *image, int x, int y, int side) {
    float here = image[y * side + x];
    return {image[max(y - 1, 0) * side + x] - here, image[min(y + 1, side - 1) * side + x] - here,
            image[y * side + max(x - 1, 0)] - here, image[y * side + min(x + 1, side - 1)] - here};
}

__host__ __device__ inline float conductance_at(float here, Slopes s, float noise) {
    float gradient =
        (s.north * s.north + s.south * s.south + s.west * s.west + s.east * s.east) / (here * here);
    float laplacian = (s.north + s.south + s.west + s.east) / here;
    float scale = 1 + 0.25f * laplacian;
    float variation = (0.5f * gradient - laplacian * laplacian / 16) / (scale * scale);
    float conductance = 1 / (1 + (variation - noise) / (noise * (1 + noise)));
    return conductance < 0 ? 0 : conductance > 1 ? 1 : conductance;
}

__host__ __device__ inline float inflow_at(const float *conductance, Slopes s, int x, int y, int side) {
    float below = conductance[min(y + 1, side - 1) * side + x],
          beside = conductance[y * side + min(x + 1, side - 1)];
    return conductance[y * side + x] * (s.north + s.west) + below * s.south + beside * s.east;
}

__global__ void find_conductance(const float *image, Slopes *slopes, float *conductance, int side,
                                 float noise) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    int i = y * side + x;
    Slopes s = slopes_at(image, x, y, side);
    conductance[i] = conductance_at(image[i], s, noise);
    slopes[i] = s;
}

__global__ void diffuse(float *image, const Slopes *slopes, const float *conductance, int side, float step) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    image[y * side + x] += step * inflow_at(conductance, slopes[y * side + x], x, y, side);
}

// Variance over squared mean, in the first rows of the image.
static float estimate_noise(const float *image, int side) {
    double sum = 0, squares = 0;
    int count = SAMPLE_ROWS * side;
    for (int i = 0; i < count; i++) {
        sum += image[i];
        squares += image[i] * image[i];
    }
    return squares * count / (sum * sum) - 1;
}

static Host<float> on_gpu(const Input &in) {
    Device<float> image(in.image), conductance(in.image.size());
    Device<Slopes> slopes(in.image.size());
    Host<float> sample(SAMPLE_ROWS * in.side);
    dim3 grid(blocks_for(in.side, TILE), blocks_for(in.side, TILE)), block(TILE, TILE);
    for (int iteration = 0; iteration < in.iterations; iteration++) {
        image.read(sample.data(), sample.size());
        find_conductance<<<grid, block>>>(image, slopes, conductance, in.side,
                                          estimate_noise(sample.data(), in.side));
        diffuse<<<grid, block>>>(image, slopes, conductance, in.side, STEP);
    }
    return image.download();
}

static Host<float> on_cpu(const Input &in) {
    Host<float> image = in.image, conductance(image.size());
    Host<Slopes> slopes(image.size());
    const int side = in.side;
    for (int iteration = 0; iteration < in.iterations; iteration++) {
        float noise = estimate_noise(image.data(), side);
#pragma omp parallel for
        for (int y = 0; y < side; y++)
            for (int x = 0, i = y * side; x < side; x++, i++) {
                slopes[i] = slopes_at(image.data(), x, y, side);
                conductance[i] = conductance_at(image[i], slopes[i], noise);
            }
#pragma omp parallel for
        for (int y = 0; y < side; y++)
            for (int x = 0, i = y * side; x < side; x++, i++)
                image[i] += STEP * inflow_at(conductance.data(), slopes[i], x, y, side);
    }
    return image;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu, {1e-4}); }
