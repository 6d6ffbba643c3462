// Each thread finds the nearest of some centres to its own point, which it reads again for each. A warp's points take
// 8 KiB, so a few warps fit in the L1 cache and all do not.

constexpr int POINTS = 4096, FEATURES = 64, CENTRES = 12;

__global__ void nearest(const float *points, int *chosen) {
    int point = blockIdx.x * blockDim.x + threadIdx.x;
    float least = 1e30f;
#pragma unroll 1
    for (int centre = 0; centre < CENTRES; centre++) {
        float distance = 0;
#pragma unroll 1
        for (int feature = 0; feature < FEATURES; feature += 8) {
            float apart = points[point * FEATURES + feature] - centre;
            distance += apart * apart;
        }
        if (distance < least) chosen[point] = centre;
        least = fminf(least, distance);
    }
}

int main() {
    float *points;
    int *chosen;
    cudaMalloc(&points, POINTS * FEATURES * sizeof(float));
    cudaMalloc(&chosen, POINTS * sizeof(int));
    cudaMemset(points, 0, POINTS * FEATURES * sizeof(float));
    nearest<<<POINTS / 256, 256>>>(points, chosen);
    return cudaDeviceSynchronize();
}
