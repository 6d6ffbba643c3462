// The instructions that capability 12.0 adds. Conversions are compared with the toolkit's own code for the host, and the
// rest with the layouts in the PTX manual.
#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>

#include <cmath>
#include <cstring>
#include <vector>

#include "expect.h"

template <class T> static T *managed(size_t count) {
  T *memory;
  OK(cudaMallocManaged(&memory, count * sizeof(T)));
  return memory;
}

constexpr int RESULTS = 17;

// The toolkit's functions are `cvt` on the device, and plain C++ on the host.
__host__ __device__ void convert(float2 pair, unsigned bits, unsigned *out) {
  auto word = [](auto raw) { return raw.x | unsigned(raw.y) << 16; };
  *out++ = __nv_cvt_float2_to_fp4x2(pair, __NV_E2M1, cudaRoundNearest);
  *out++ = word(__nv_cvt_fp4x2_to_halfraw2(bits, __NV_E2M1));
  for (int format = __NV_E2M3; format <= __NV_E3M2; format++) {
    *out++ = __nv_cvt_float2_to_fp6x2(pair, __nv_fp6_interpretation_t(format), cudaRoundNearest);
    *out++ = word(__nv_cvt_fp6x2_to_halfraw2(bits & 0x3f3f, __nv_fp6_interpretation_t(format)));
  }
  __nv_bfloat162_raw brains;
  brains.x = bits;
  brains.y = bits >> 16;
  for (int saturation = __NV_NOSAT; saturation <= __NV_SATFINITE; saturation++) {
    for (int up = 0; up < 2; up++) {
      cudaRoundMode rounding = up ? cudaRoundPosInf : cudaRoundZero;
      *out++ = __nv_cvt_float2_to_e8m0x2(pair, __nv_saturation_t(saturation), rounding);
      *out++ = __nv_cvt_bfloat162raw_to_e8m0x2(brains, __nv_saturation_t(saturation), rounding);
    }
  }
  *out++ = word(__nv_cvt_e8m0x2_to_bf162raw(bits));
}

__global__ void convert_all(const float2 *pairs, const unsigned *bits, unsigned *out) {
  int own = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned *results = out + RESULTS * own;
  convert(pairs[own], bits[own], results);
  asm("{ .reg .b8 pair; cvt.rn.satfinite.relu.e2m1x2.f32 pair, %1, %2; cvt.u32.u8 %0, pair; }"
      : "=r"(results[15])
      : "f"(-fabsf(pairs[own].x) - 1), "f"(3.0f));
  asm("cvt.rn.relu.f16x2.e3m2x2 %0, %1;" : "=r"(results[16]) : "h"((unsigned short)0x2c0c));
}

static void conversions() {
  std::vector<float> values = {0, INFINITY, NAN, 1e-45f, 3.4e38f, ldexpf(1, -127), ldexpf(1.5f, -127), ldexpf(1, -126), ldexpf(1, 127)};
  // These have every element of each format, every tie, and the neighbours of both.
  for (float value = 1.0f / 32; value < 33; value += 1.0f / 32) values.insert(values.end(), {nextafterf(value, 0), value, nextafterf(value, 99)});
  int count = (values.size() + 31) / 32 * 32;
  auto pairs = managed<float2>(count);
  auto bits = managed<unsigned>(count), out = managed<unsigned>(RESULTS * count);
  for (int at = 0; at < count; at++) {
    pairs[at] = {values[at % values.size()], -values[(at + 7) % values.size()]};
    bits[at] = at * 0x9e3779b1;
  }
  convert_all<<<count / 32, 32>>>(pairs, bits, out);
  OK(cudaDeviceSynchronize());
  for (int at = 0; at < count; at++) {
    unsigned wanted[RESULTS];
    convert(pairs[at], bits[at], wanted);
    wanted[15] = std::isnan(pairs[at].x) ? 0x75 : 0x05;
    wanted[16] = 0x3c00;
    for (int result = 0; result < RESULTS; result++) {
      if (out[RESULTS * at + result] != wanted[result]) fprintf(stderr, "result %d of %a, %a, %x\n", result, pairs[at].x, pairs[at].y, bits[at]);
      IS(out[RESULTS * at + result], wanted[result]);
    }
  }
}

struct alignas(32) Eight {
  float values[8];
};

__global__ void on_pairs(const Eight *in, Eight *out) {
  float2 a, b, c, d;
  asm("ld.global.v8.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8];"
      : "=f"(a.x), "=f"(a.y), "=f"(b.x), "=f"(b.y), "=f"(c.x), "=f"(c.y), "=f"(d.x), "=f"(d.y)
      : "l"(in + threadIdx.x));
  float2 results[4] = {__fadd2_rn(a, b), __fmul2_rn(b, c), __ffma2_rn(a, c, d), __fadd2_ru(a, make_float2(1e-30f, -1e-30f))};
  unsigned long long wide[4];
  memcpy(wide, results, sizeof wide);
  asm volatile("st.global.v4.b64 [%0], {%1, %2, %3, %4};" ::"l"(out + threadIdx.x), "l"(wide[0]), "l"(wide[1]), "l"(wide[2]), "l"(wide[3]));
}

static void pairs() {
  auto in = managed<Eight>(32), out = managed<Eight>(32);
  for (int at = 0; at < 256; at++) in[at / 8].values[at % 8] = (at + 1) / 7.0f;
  on_pairs<<<1, 32>>>(in, out);
  OK(cudaDeviceSynchronize());
  for (int at = 0; at < 64; at++) {
    const float *x = in[at / 2].values + at % 2, *y = out[at / 2].values + at % 2;
    EXPECT(y[0] == x[0] + x[2]);
    EXPECT(y[2] == x[2] * x[4]);
    EXPECT(y[4] == fmaf(x[0], x[4], x[6]));
    EXPECT(y[6] == (at % 2 ? x[0] : nextafterf(x[0], INFINITY)));
  }
}

struct Moved {
  unsigned transposed[32][4], nibbles[32][2], sixes[32][2];
  unsigned char stored[16][16];
};

__global__ void move_tiles(const uint4 *rows, Moved *out) {
  __shared__ uint4 from[32], to[16];
  int lane = threadIdx.x;
  from[lane] = rows[lane];
  __syncwarp();
  unsigned source = __cvta_generic_to_shared(from + lane), target = __cvta_generic_to_shared(to + lane % 16);
  unsigned *t = out->transposed[lane], *n = out->nibbles[lane], *s = out->sixes[lane];
  asm volatile("ldmatrix.sync.aligned.m16n16.x2.trans.shared.b8 {%0, %1, %2, %3}, [%4];" : "=r"(t[0]), "=r"(t[1]), "=r"(t[2]), "=r"(t[3]) : "r"(source) : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n16.x2.shared.b8x16.b4x16_p64 {%0, %1}, [%2];" : "=r"(n[0]), "=r"(n[1]) : "r"(source) : "memory");
  asm volatile("ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8x16.b6x16_p32 {%0, %1}, [%2];" : "=r"(s[0]), "=r"(s[1]) : "r"(source) : "memory");
  unsigned numbered = 0x03020100 + 0x04040404 * lane;
  asm volatile("stmatrix.sync.aligned.m16n8.x2.trans.shared.b8 [%0], {%1, %2};" ::"r"(target), "r"(numbered), "r"(numbered + 0x80808080) : "memory");
  __syncwarp();
  if (lane < 16) memcpy(out->stored[lane], to + lane, 16);
}

static void tiles() {
  auto rows = managed<unsigned __int128>(32);
  auto out = managed<Moved>(1);
  for (int at = 0; at < 512; at++) ((unsigned char *)rows)[at] = at * 0x9e3779b1 >> 24;
  move_tiles<<<1, 32>>>((uint4 *)rows, out);
  OK(cudaDeviceSynchronize());
  auto element = [&](int row, int column, int bits) { return int(rows[row] >> column * bits) & ((1 << bits) - 1); };
  for (int lane = 0; lane < 32; lane++) {
    int group = lane / 4, quarter = lane % 4;
    for (int at = 0; at < 4; at++) {
      auto byte = [&](unsigned word) { return word >> 8 * at & 0xff; };
      for (int half = 0; half < 2; half++) {
        IS(byte(out->transposed[lane][half]), element(4 * quarter + at, group + 8 * half, 8));
        IS(byte(out->transposed[lane][2 + half]), element(16 + 4 * quarter + at, group + 8 * half, 8));
        IS(byte(out->nibbles[lane][half]), element(8 * half + group, 4 * quarter + at, 4));
        IS(byte(out->sixes[lane][half]), element(4 * quarter + at, group + 8 * half, 6));
        IS(out->stored[8 * half + 2 * quarter + at % 2][group + 8 * (at / 2)], 128 * half + 4 * lane + at);
      }
    }
  }
}

#define MULTIPLY(types, d)                                                                                                      \
  asm("mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32." types ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};" \
      : "=f"((d)[8 * g + 2 * t]), "=f"((d)[8 * g + 2 * t + 1]), "=f"((d)[8 * g + 64 + 2 * t]), "=f"((d)[8 * g + 65 + 2 * t])    \
      : "r"(a[8 * g + t]), "r"(a[8 * g + 64 + t]), "r"(a[8 * g + 4 + t]), "r"(a[8 * g + 68 + t]), "r"(b[8 * g + t]), "r"(b[8 * g + 4 + t]), "f"(1.0f))

// A has 16 rows and B has 8 columns, each of 32 bytes.
__global__ void multiply(const unsigned *a, const unsigned *b, float *d) {
  int g = threadIdx.x / 4, t = threadIdx.x % 4;
  MULTIPLY("e2m1.e3m2", d);
  MULTIPLY("e2m3.e2m1", d + 128);
  MULTIPLY("e2m1.e5m2", d + 256);
}

static void products() {
  auto a = managed<unsigned char>(512), b = managed<unsigned char>(256);
  auto d = managed<float>(3 * 128);
  for (int at = 0; at < 512; at++) a[at] = at * 0x9e3779b1 >> 26;
  for (int at = 0; at < 256; at++) b[at] = 0x28 + (at * 0x85ebca6b >> 24) % 24;
  multiply<<<1, 32>>>((unsigned *)a, (unsigned *)b, d);
  OK(cudaDeviceSynchronize());
  auto e2m1 = [](int byte) { return float(__half(__nv_cvt_fp4_to_halfraw(byte >> 2, __NV_E2M1))); };
  auto fp6 = [](int byte, auto format) { return float(__half(__nv_cvt_fp6_to_halfraw(byte, format))); };
  auto e5m2 = [](int byte) { return float(__half(__nv_cvt_fp8_to_halfraw(byte, __NV_E5M2))); };
  for (int at = 0; at < 128; at++) {
    float sums[3] = {1, 1, 1};
    for (int k = 0; k < 32; k++) {
      int x = a[at / 8 * 32 + k], y = b[at % 8 * 32 + k];
      sums[0] += e2m1(x) * fp6(y, __NV_E3M2);
      sums[1] += fp6(x, __NV_E2M3) * e2m1(y);
      sums[2] += e2m1(x) * e5m2(y);
    }
    for (int product = 0; product < 3; product++) EXPECT(d[128 * product + at] == sums[product]);
  }
}

__global__ void multiply_scaled(float *d) {
  asm("mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0 "
      "{%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3}, %4, {0, 0}, %4, {0, 0};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(threadIdx.x));
}

static void block_scaled() {
  multiply_scaled<<<1, 32>>>(managed<float>(4));
  cudaDeviceSynchronize();
}

static void properties() {
  cudaDeviceProp gpu;
  OK(cudaGetDeviceProperties(&gpu, 0));
  printf("%s %d.%d %d %zu\n", gpu.name, gpu.major, gpu.minor, gpu.multiProcessorCount, gpu.sharedMemPerBlockOptin);
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv,
                      {{"conversions", conversions}, {"pairs", pairs}, {"tiles", tiles}, {"products", products}, {"block_scaled", block_scaled}, {"properties", properties}});
}
