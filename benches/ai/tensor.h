// Matrices of the number formats that AI kernels use, on the GPU and mirrored on the host.
#pragma once

#include <cstring>
#include <string>

#include "../programs/harness.h"

namespace ai {
using namespace bench;

[[noreturn]] inline void fail(const std::string &message) {
    fprintf(stderr, "%s\n", message.c_str());
    exit(1);
}

inline float float_from(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// A binary floating-point format with a sign bit.
struct Format {
    std::string_view name;
    int exponent_bits, mantissa_bits;

    constexpr int bytes() const { return (1 + exponent_bits + mantissa_bits) / 8; }
    constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }

    // The value of a bit pattern. The largest exponent gives large numbers, which no check accepts.
    float decode(uint32_t bits) const {
        uint32_t sign = bits >> (exponent_bits + mantissa_bits);
        uint32_t size = bits ^ sign << (exponent_bits + mantissa_bits);
        // The fields move to their places in a float, and a power of two makes up for its other bias.
        float moved = float_from(sign << 31 | size << (23 - mantissa_bits));
        return moved * float_from((2 * 127 - bias()) << 23);
    }

    // Turns random bits into a number of either sign, with a size from 1/8 to 2.
    uint32_t random_number(uint32_t bits) const {
        uint32_t sign = bits >> 31;
        uint32_t exponent = bias() - (bits >> 29 & 3);
        uint32_t mantissa = bits & ((1 << mantissa_bits) - 1);
        return (sign << exponent_bits | exponent) << mantissa_bits | mantissa;
    }
};

constexpr Format FP8{"fp8", 4, 3}, FP16{"fp16", 5, 10}, BF16{"bf16", 8, 7}, FP32{"fp32", 8, 23};

inline Format format_named(const std::string &name) {
    for (Format format : {FP8, FP16, BF16, FP32})
        if (format.name == name) return format;
    fail("there is no format " + name);
}

// A row-major matrix.
class Tensor {
  public:
    const Format format;
    const size_t rows, columns;

    Tensor(Format format, size_t rows, size_t columns)
        : format(format), rows(rows), columns(columns), device_(rows * columns * format.bytes()) {}

    template <class T = void> T *data() const { return reinterpret_cast<T *>(static_cast<uint8_t *>(device_)); }

    // Sets each element to the bytes of `element(index)`.
    template <class T, class Element> void fill(Element element) {
        host_.resize(rows * columns * sizeof(T));
        T *elements = reinterpret_cast<T *>(host_.data());
        const size_t count = rows * columns;
        for (size_t i = 0; i < count; i++) elements[i] = element(uint32_t(i));
        device_.upload(host_);
    }

    void randomise(uint32_t stream) {
        auto number = [stream, format = format](uint32_t i) { return format.random_number(random_bits(stream, i)); };
        if (format.bytes() == 1) fill<uint8_t>(number);
        if (format.bytes() == 2) fill<uint16_t>(number);
        if (format.bytes() == 4) fill<uint32_t>(number);
    }

    void clear() {
        host_.assign(rows * columns * format.bytes(), 0);
        device_.upload(host_);
    }

    void download() { host_ = device_.download(); }

    // An element of the host's copy.
    double operator()(size_t row, size_t column) const {
        size_t index = row * columns + column;
        if (format.bytes() == 1) return format.decode(host_[index]);
        if (format.bytes() == 2) return format.decode(reinterpret_cast<const uint16_t *>(host_.data())[index]);
        return reinterpret_cast<const float *>(host_.data())[index];
    }

  private:
    Device<uint8_t> device_;
    Host<uint8_t> host_;
};

}  // namespace ai
