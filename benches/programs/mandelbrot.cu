// Escape times along the edge of the Mandelbrot set, where neighbouring threads loop for very
// different lengths of time.
#include "harness.h"
using namespace bench;

constexpr int TILE = 16;
constexpr float LEFT = -0.9f, TOP = 0.05f, EXTENT = 0.35f;

struct Input {
    int side, limit;
};
constexpr Input SIZES[] = {{130, 200}, {400, 400}, {1300, 800}};

__host__ __device__ inline int escape_time(float real, float imaginary, int limit) {
    float x = 0, y = 0;
    int steps = 0;
    while (steps < limit && x * x + y * y <= 4) {
        float next_x = x * x - y * y + real;
        y = 2 * x * y + imaginary;
        x = next_x;
        steps++;
    }
    return steps;
}

__global__ void render(int *image, int side, float pixel, int limit) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < side && y < side) image[y * side + x] = escape_time(LEFT + x * pixel, TOP + y * pixel, limit);
}

static Host<int> on_gpu(const Input &in) {
    Device<int> image(in.side * in.side);
    int tiles = blocks_for(in.side, TILE);
    render<<<dim3(tiles, tiles), dim3(TILE, TILE)>>>(image, in.side, EXTENT / in.side, in.limit);
    return image.download();
}

static Host<int> on_cpu(const Input &in) {
    Host<int> image(in.side * in.side);
    float pixel = EXTENT / in.side;
#pragma omp parallel for schedule(dynamic)
    for (int y = 0; y < in.side; y++)
        for (int x = 0; x < in.side; x++)
            image[y * in.side + x] = escape_time(LEFT + x * pixel, TOP + y * pixel, in.limit);
    return image;
}

// On the edge itself the orbit is chaotic, so which multiplications a compiler fuses decides the count.
int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu, {0, 0.03}); }
