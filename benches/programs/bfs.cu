// Breadth-first search of a random graph, one level per pair of launches, from several sources.
// The result is each node's summed distance from them.
#include "harness.h"
using namespace bench;

constexpr int BLOCK = 512, UNREACHED = -1;

struct Size {
    int nodes, sources;
};
constexpr Size SIZES[] = {{16384, 2}, {262144, 3}, {1000000, 12}};

struct Input : Size {
    Host<int> first_edge = random_row_starts(1, nodes, 2, 10);
    Host<int> targets = random_integers<int>(2, first_edge.back(), nodes);
    int source(int i) const { return random_below(3, i, nodes); }
};

__global__ void start(int source, int *distance, bool *frontier, bool *discovered, int nodes) {
    int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= nodes) return;
    distance[node] = node == source ? 0 : UNREACHED;
    frontier[node] = node == source;
    discovered[node] = false;
}

__global__ void expand(const int *first_edge, const int *targets, const int *distance, bool *frontier,
                       bool *discovered, int nodes) {
    int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= nodes || !frontier[node]) return;
    frontier[node] = false;
    for (int edge = first_edge[node]; edge < first_edge[node + 1]; edge++) {
        int neighbour = targets[edge];
        if (distance[neighbour] == UNREACHED) discovered[neighbour] = true;
    }
}

__global__ void advance(int level, int *distance, bool *frontier, bool *discovered, bool *grew, int nodes) {
    int node = blockIdx.x * blockDim.x + threadIdx.x;
    if (node >= nodes || !discovered[node]) return;
    discovered[node] = false;
    frontier[node] = true;
    distance[node] = level;
    *grew = true;
}

static Host<int> on_gpu(const Input &in) {
    Device<int> first_edge(in.first_edge), targets(in.targets), distance(in.nodes);
    Device<bool> frontier(in.nodes), discovered(in.nodes), grew(1);
    Host<int> total(in.nodes), found(in.nodes);
    int blocks = blocks_for(in.nodes, BLOCK);
    for (int i = 0; i < in.sources; i++) {
        start<<<blocks, BLOCK>>>(in.source(i), distance, frontier, discovered, in.nodes);
        bool more = true;
        for (int level = 1; more; level++) {
            grew.fill_bytes(0);
            expand<<<blocks, BLOCK>>>(first_edge, targets, distance, frontier, discovered, in.nodes);
            advance<<<blocks, BLOCK>>>(level, distance, frontier, discovered, grew, in.nodes);
            grew.read(&more, 1);
        }
        distance.read(found.data(), in.nodes);
        for (int node = 0; node < in.nodes; node++) total[node] += found[node];
    }
    return total;
}

static Host<int> on_cpu(const Input &in) {
    Host<int> total(in.nodes);
    for (int i = 0; i < in.sources; i++) {
        Host<int> distance(in.nodes, UNREACHED);
        distance[in.source(i)] = 0;
        bool more = true;
        for (int level = 0; more; level++) {
            more = false;
            // Threads that race for a node all write the same distance.
#pragma omp parallel for reduction(|| : more)
            for (int node = 0; node < in.nodes; node++) {
                if (distance[node] != level) continue;
                for (int edge = in.first_edge[node]; edge < in.first_edge[node + 1]; edge++) {
                    if (distance[in.targets[edge]] != UNREACHED) continue;
                    distance[in.targets[edge]] = level + 1;
                    more = true;
                }
            }
        }
        for (int node = 0; node < in.nodes; node++) total[node] += distance[node];
    }
    return total;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu); }
