// Finds the record nearest to each of many places: one launch for all the distances, one to
// narrow them to a short list that the host finishes.
#include <cfloat>

#include "harness.h"
using namespace bench;

constexpr int BLOCK = 256, SHORT_LIST = 2048;

struct Size {
    int count, queries;
};
constexpr Size SIZES[] = {{65536, 8}, {262144, 40}, {1000000, 220}};

struct Place {
    float latitude, longitude;
};
struct Match {
    float distance;
    int record;
};

static Place random_place(int stream, int i) {
    return {random_between(stream, i, -90, 90), random_between(stream + 1, i, -180, 180)};
}

struct Input : Size {
    Host<Place> records = generate<Place>(count, [](int i) { return random_place(1, i); });
    Host<Place> places = generate<Place>(queries, [](int i) { return random_place(3, i); });
};

__host__ __device__ inline float separation(Place a, Place b) {
    float north = a.latitude - b.latitude, east = a.longitude - b.longitude;
    return sqrtf(north * north + east * east);
}

__global__ void measure(const Place *records, float *distances, int count, Place query) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) distances[i] = separation(records[i], query);
}

__global__ void narrow(const float *distances, Match *short_list, int count) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x;
    Match best = {FLT_MAX, 0};
    for (int i = thread; i < count; i += gridDim.x * blockDim.x)
        if (distances[i] < best.distance) best = {distances[i], i};
    short_list[thread] = best;
}

static Host<int> on_gpu(const Input &in) {
    Device<Place> records(in.records);
    Device<float> distances(in.count);
    Device<Match> short_list(SHORT_LIST);
    return generate<int>(in.queries, [&](int query) {
        measure<<<blocks_for(in.count, BLOCK), BLOCK>>>(records, distances, in.count, in.places[query]);
        narrow<<<SHORT_LIST / BLOCK, BLOCK>>>(distances, short_list, in.count);
        Match best = {FLT_MAX, 0};
        for (Match match : short_list.download())
            if (match.distance < best.distance) best = match;
        return best.record;
    });
}

static Host<int> on_cpu(const Input &in) {
    Host<int> nearest(in.queries);
#pragma omp parallel for
    for (int query = 0; query < in.queries; query++) {
        Match best = {FLT_MAX, 0};
        for (int i = 0; i < in.count; i++) {
            float distance = separation(in.records[i], in.places[query]);
            if (distance < best.distance) best = {distance, i};
        }
        nearest[query] = best.record;
    }
    return nearest;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu); }
