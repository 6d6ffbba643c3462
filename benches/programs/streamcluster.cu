// Facility location by local search. For each candidate centre the GPU prices moving every point
// there; the host opens it if that, with the centres it makes redundant, lowers the total cost.
// The result is each point's centre.
#include "harness.h"
using namespace bench;

constexpr int BLOCK = 512, DIMENSIONS = 64;

struct Size {
    int count, candidates;
};
constexpr Size SIZES[] = {{2048, 20}, {16384, 50}, {65536, 280}};

struct Input : Size {
    // Dimension-major. With small whole numbers every cost is exact, so both versions decide alike.
    Host<float> coordinates = random_integers<float>(1, DIMENSIONS *count, 32);
    Host<float> weights = generate<float>(count, [](int i) { return 1 + random_below(2, i, 4); });
    double opening_cost = 150.0 * count;
};

__global__ void price(const float *coordinates, const float *weights, float *offers, int count,
                      int dimensions, int candidate) {
    int point = blockIdx.x * blockDim.x + threadIdx.x;
    if (point >= count) return;
    float distance = 0;
    for (int d = 0; d < dimensions; d++) {
        float difference = coordinates[d * count + point] - coordinates[d * count + candidate];
        distance += difference * difference;
    }
    offers[point] = distance * weights[point];
}

// `find_offers(candidate, offers)` gives each point's cost with that candidate as its centre.
template <class FindOffers> static Host<int> search(const Input &in, FindOffers find_offers) {
    Host<int> centre(in.count, 0);
    Host<float> costs(in.count), offers(in.count);
    find_offers(0, costs.data());
    Host<double> closing_gain = {0};
    std::vector<bool> open = {true};
    for (int candidate = 1; candidate < in.candidates; candidate++) {
        find_offers(candidate, offers.data());
        for (int c = 0; c < candidate; c++) closing_gain[c] = open[c] ? in.opening_cost : 0;
        double gain = -in.opening_cost;
        for (int point = 0; point < in.count; point++) {
            float saving = costs[point] - offers[point];
            gain += std::max(saving, 0.0f);
            closing_gain[centre[point]] += std::min(saving, 0.0f);
        }
        for (double closing : closing_gain) gain += std::max(closing, 0.0);

        if (gain > 0) {
            for (int point = 0; point < in.count; point++) {
                if (offers[point] >= costs[point] && closing_gain[centre[point]] <= 0) continue;
                centre[point] = candidate;
                costs[point] = offers[point];
            }
            for (int c = 0; c < candidate; c++) open[c] = open[c] && closing_gain[c] <= 0;
        }
        open.push_back(gain > 0);
        closing_gain.push_back(0);
    }
    return centre;
}

static Host<int> on_gpu(const Input &in) {
    Device<float> coordinates(in.coordinates), weights(in.weights), prices(in.count);
    return search(in, [&](int candidate, float *offers) {
        price<<<blocks_for(in.count, BLOCK), BLOCK>>>(coordinates, weights, prices, in.count, DIMENSIONS,
                                                      candidate);
        prices.read(offers, in.count);
    });
}

static Host<int> on_cpu(const Input &in) {
    return search(in, [&](int candidate, float *offers) {
#pragma omp parallel for
        for (int first = 0; first < in.count; first += BLOCK) {
            float distances[BLOCK] = {};
            for (int d = 0; d < DIMENSIONS; d++) {
                const float *axis = &in.coordinates[d * in.count];
                for (int i = 0; i < BLOCK; i++) {
                    float difference = axis[first + i] - axis[candidate];
                    distances[i] += difference * difference;
                }
            }
            for (int i = 0; i < BLOCK; i++) offers[first + i] = distances[i] * in.weights[first + i];
        }
    });
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu); }
