// Times fetches from a two-dimensional texture, with and without filtering, and checks their sums.
#include <chrono>
#include <cstdio>
#include <vector>

constexpr int SIDE = 1024, FETCHES = 16;

__global__ void blur(cudaTextureObject_t image, float *out) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    float sum = 0;
    for (int i = 0; i < FETCHES; i++) sum += tex2D<float>(image, x + i + 0.75f, y + 0.75f);
    out[y * SIDE + x] = sum;
}

int main() {
    std::vector<float> host(SIDE * SIDE);
    for (int i = 0; i < SIDE * SIDE; i++) host[i] = i % SIDE;
    cudaResourceDesc resource = {};
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    float *out;
    cudaMalloc(&out, 4 * SIDE * SIDE);
    cudaMallocArray(&resource.res.array.array, &format, SIDE, SIDE);
    cudaMemcpy2DToArray(resource.res.array.array, 0, 0, host.data(), 4 * SIDE, 4 * SIDE, SIDE, cudaMemcpyHostToDevice);
    for (bool filters : {false, true}) {
        cudaTextureDesc sampler = {};
        sampler.filterMode = filters ? cudaFilterModeLinear : cudaFilterModePoint;
        cudaTextureObject_t image;
        cudaCreateTextureObject(&image, &resource, &sampler, nullptr);
        auto start = std::chrono::steady_clock::now();
        blur<<<dim3(SIDE / 32, SIDE / 8), dim3(32, 8)>>>(image, out);
        float first = 0;
        cudaMemcpy(&first, out, 4, cudaMemcpyDeviceToHost);
        std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
        if (first != FETCHES * ((FETCHES - 1) / 2.0f + 0.25f * filters)) return 1;
        printf("%s fetch, ns = %f\n", filters ? "filtered" : "nearest", time.count() / (FETCHES * SIDE * SIDE));
    }
}
