// The inputs and outputs of a network, and the conversion between real values and those that Arm NN stores.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <type_traits>
#include <vector>

// real = scale * (stored - offset). Quantizing rounds to the nearest step, and saturates.
template <class T> T Quantize(double real, float scale, int offset) {
    const double steps = std::isnan(real) ? offset : std::round(real / scale) + offset;
    if (steps >= double(std::numeric_limits<T>::max())) return std::numeric_limits<T>::max();
    return T(std::max(steps, double(std::numeric_limits<T>::lowest())));
}

template <class T> double Dequantize(T stored, float scale, int offset) { return scale * (double(stored) - offset); }

// CpuRef stores true as 1, and the other backends as 255.
struct Boolean {
    uint8_t byte = 0;

    Boolean() = default;
    explicit Boolean(double real) : byte(real != 0) {}
    explicit operator double() const { return byte != 0; }
};

// An IEEE 754 number of 16 bits.
struct Half {
    uint16_t bits = 0;

    Half() = default;

    explicit Half(double real) {
        const double size = std::fabs(real);
        if (std::isnan(real)) {
            bits = 0x7E00;
        } else if (size >= 65520) {
            bits = 0x7C00;
        } else {
            const int exponent = std::max(std::ilogb(size), -14);
            // The leading 1 of the fraction carries into the exponent's field.
            bits = uint16_t(((exponent + 14) << 10) + int(std::nearbyint(std::ldexp(size, 10 - exponent))));
        }
        if (std::signbit(real)) bits |= 0x8000;
    }

    explicit operator double() const {
        const int exponent = bits >> 10 & 0x1F;
        const int fraction = bits & 0x3FF;
        double size = exponent ? std::ldexp(fraction + 0x400, exponent - 25) : std::ldexp(fraction, -24);
        if (exponent == 0x1F) size = fraction ? NAN : INFINITY;
        return bits & 0x8000 ? -size : size;
    }
};

// What all tensors have, whatever they store.
struct AnyTensor {
    std::string name;
    int bindingId;
    std::vector<unsigned> shape;
    float scale;
    int offset;

    AnyTensor(std::string name, int bindingId, std::vector<unsigned> shape, float scale = 1, int offset = 0)
        : name(name), bindingId(bindingId), shape(shape), scale(scale), offset(offset) {}
    virtual ~AnyTensor() = default;

    size_t Size() const {
        size_t size = 1;
        for (unsigned length : shape) size *= length;
        return size;
    }

    virtual void* Data() = 0;
    virtual size_t Bytes() const = 0;
    // The real value of an element. Elements count with the last axis fastest.
    virtual double Get(size_t index) const = 0;
    virtual void Set(size_t index, double real) = 0;
};

template <class T> struct Tensor final : AnyTensor {
    using AnyTensor::AnyTensor;

    // As Arm NN reads or writes them. Do not resize it.
    std::vector<T> values = std::vector<T>(Size());

    void* Data() override { return values.data(); }
    size_t Bytes() const override { return values.size() * sizeof(T); }

    double Get(size_t index) const override {
        if constexpr (std::is_integral_v<T>) return Dequantize(values.at(index), scale, offset);
        else return double(values.at(index));
    }

    void Set(size_t index, double real) override {
        if constexpr (std::is_integral_v<T>) values.at(index) = Quantize<T>(real, scale, offset);
        else values.at(index) = T(real);
    }
};
