// Lloyd's k-means: assign each point to its nearest centre, then move each centre to its points' mean.
#include <cfloat>

#include "harness.h"
using namespace bench;

constexpr int BLOCK = 256, FEATURES = 34, CLUSTERS = 12;

struct Size {
    int count, iterations;
};
constexpr Size SIZES[] = {{2500, 3}, {30000, 5}, {200000, 16}};

struct Input : Size {
    // Feature-major. Small whole numbers sum exactly in any order, so both versions get the same centres.
    Host<float> points = random_integers<float>(1, FEATURES *count, 64);
    Host<float> centres = random_integers<float>(2, CLUSTERS *FEATURES, 64);
};

__global__ void assign(const float *points, const float *centres, int *membership, int count, int features,
                       int clusters) {
    int point = blockIdx.x * blockDim.x + threadIdx.x;
    if (point >= count) return;
    int nearest = 0;
    float least = FLT_MAX;
    for (int cluster = 0; cluster < clusters; cluster++) {
        float distance = 0;
        for (int f = 0; f < features; f++) {
            float difference = points[f * count + point] - centres[cluster * features + f];
            distance += difference * difference;
        }
        if (distance < least) {
            least = distance;
            nearest = cluster;
        }
    }
    membership[point] = nearest;
}

__global__ void accumulate(const float *points, const int *membership, float *sums, int *members, int count,
                           int features) {
    int point = blockIdx.x * blockDim.x + threadIdx.x;
    if (point >= count) return;
    int cluster = membership[point];
    atomic_add(&members[cluster], 1);
    for (int f = 0; f < features; f++) atomic_add(&sums[cluster * features + f], points[f * count + point]);
}

static Host<float> means(const float *sums, const int *members) {
    return generate<float>(CLUSTERS * FEATURES,
                           [&](int i) { return sums[i] / std::max(members[i / FEATURES], 1); });
}

static Host<float> on_gpu(const Input &in) {
    Device<float> points(in.points), centres(in.centres), sums(CLUSTERS * FEATURES);
    Device<int> membership(in.count), members(CLUSTERS);
    int blocks = blocks_for(in.count, BLOCK);
    for (int iteration = 0; iteration < in.iterations; iteration++) {
        sums.fill_bytes(0);
        members.fill_bytes(0);
        assign<<<blocks, BLOCK>>>(points, centres, membership, in.count, FEATURES, CLUSTERS);
        accumulate<<<blocks, BLOCK>>>(points, membership, sums, members, in.count, FEATURES);
        centres.upload(means(sums.download().data(), members.download().data()));
    }
    return centres.download();
}

static Host<float> on_cpu(const Input &in) {
    Host<float> centres = in.centres;
    for (int iteration = 0; iteration < in.iterations; iteration++) {
        float sums[CLUSTERS * FEATURES] = {};
        int members[CLUSTERS] = {};
#pragma omp parallel for reduction(+ : sums, members)
        for (int point = 0; point < in.count; point++) {
            float distances[CLUSTERS] = {};
            for (int f = 0; f < FEATURES; f++)
                for (int cluster = 0; cluster < CLUSTERS; cluster++) {
                    float difference = in.points[f * in.count + point] - centres[cluster * FEATURES + f];
                    // Rounded as on the GPU, so that near ties fall the same way.
                    distances[cluster] = fmaf(difference, difference, distances[cluster]);
                }
            int nearest = std::min_element(distances, distances + CLUSTERS) - distances;
            members[nearest]++;
            for (int f = 0; f < FEATURES; f++)
                sums[nearest * FEATURES + f] += in.points[f * in.count + point];
        }
        centres = means(sums, members);
    }
    return centres;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu, {1e-5}); }
