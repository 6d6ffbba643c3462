// Transcendental functions and double precision.
#pragma once

#include "kernels.h"

namespace kernels {

__global__ void price_options(const float *prices, const float *years, float *calls) {
    int i = thread_number();
    float price = prices[i], time = years[i], spread = 0.3f * sqrtf(time);
    float d = (logf(price / 1.1f) + 0.065f * time) / spread;
    auto normal = [](float x) { return 0.5f + 0.5f * erff(x * 0.70710678f); };
    calls[i] = price * normal(d) - 1.1f * expf(-0.02f * time) * normal(d - spread);
}

__global__ void attract(const float4 *bodies, float4 *forces, int n) {
    __shared__ float4 tile[128];
    float4 own = bodies[thread_number()], force = {};
    for (int base = 0; base < n; base += 128) {
        tile[threadIdx.x] = bodies[base + threadIdx.x];
        __syncthreads();
#pragma unroll 8
        for (int i = 0; i < 128; i++) {
            float x = tile[i].x - own.x, y = tile[i].y - own.y, z = tile[i].z - own.z;
            float inverse = rsqrtf(x * x + y * y + z * z + 0.01f),
                  pull = tile[i].w * inverse * inverse * inverse;
            force.x += pull * x, force.y += pull * y, force.z += pull * z;
        }
        __syncthreads();
    }
    forces[thread_number()] = force;
}

template <bool FAST> __global__ void fourier(float *values, int terms) {
    float x = values[thread_number()], sum = 0;
    for (int k = 1; k <= terms; k++) sum += FAST ? __sinf(k * x) * __expf(-k * 0.1f) : sinf(k * x) / k;
    values[thread_number()] = sum;
}

__global__ void sample_normal(double *sums, int samples) {
    unsigned state = thread_number();
    auto uniform = [&] { return ((state = mix(state + 1)) + 1.0) * 0x1p-32; };
    double sum = 0;
    for (int i = 0; i < samples; i++) sum += sqrt(-2 * log(uniform())) * cospi(2 * uniform());
    sums[thread_number()] = sum;
}

// Newton's method for cube roots.
__global__ void cube_roots(double *values, int steps) {
    double target = values[thread_number()], x = 1;
    for (int step = 0; step < steps; step++) x -= (x * x * x - target) / (3 * x * x);
    values[thread_number()] = x;
}

inline void add_arithmetic() {
    programs["options"] = [] {
        constexpr int N = 1 << 20;
        price_options<<<N / BLOCK, BLOCK>>>(Device<float>(floats(N)), Device<float>(floats(N)),
                                            Device<float>(N));
    };
    programs["nbody"] = [] {
        constexpr int N = 3072;
        Device<float> bodies(floats(4 * N)), forces(4 * N);
        attract<<<N / 128, 128>>>((float4 *)(float *)bodies, (float4 *)(float *)forces, N);
    };
    programs["fourier"] = [] { fourier<false><<<512, BLOCK>>>(Device<float>(floats(512 * BLOCK)), 24); };
    programs["fourier_fast"] = [] { fourier<true><<<512, BLOCK>>>(Device<float>(floats(512 * BLOCK)), 100); };
    programs["normal_f64"] = [] { sample_normal<<<256, BLOCK>>>(Device<double>(256 * BLOCK), 16); };
    programs["newton_f64"] = [] {
        cube_roots<<<512, BLOCK>>>(Device<double>(Host<double>(512 * BLOCK, 7.0)), 40);
    };
}

}  // namespace kernels
