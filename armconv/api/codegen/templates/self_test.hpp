// Runs the stored sample, and compares with the stored outputs. Written by `armconv starter`, which overwrites it.
#pragma once

#include "model.hpp"

#include <cstring>
#include <iostream>

// Their sum is allowed. With `ofRms` it bounds the root mean square of the errors, and otherwise each error.
struct Tolerance {
    double absolute, ofPeak, ofRms;
    // The output holds indices or detections that come from fewer than 32 bits, so rounding can change it by any amount.
    bool canJump;
};

inline std::vector<Tolerance> Tolerances(bool fp16Turbo) {
    if (fp16Turbo) return {$fp16_turbo_tolerances};
    return {$tolerances};
}

inline void ReadTensor(const std::string& path, AnyTensor& tensor) {
    const std::vector<uint8_t> bytes = ReadFile(path);
    if (bytes.size() != tensor.Bytes()) throw std::runtime_error(path + " has the wrong size");
    std::memcpy(tensor.Data(), bytes.data(), bytes.size());
}

inline std::vector<double> RealValues(const AnyTensor& tensor) {
    std::vector<double> values(tensor.Size());
    for (size_t index = 0; index < values.size(); ++index) values[index] = tensor.Get(index);
    return values;
}

inline bool IsClose(const std::vector<double>& actual, const std::vector<double>& expected, Tolerance tolerance) {
    double peak = 0, signal = 0, largestError = 0, noise = 0;
    for (size_t index = 0; index < expected.size(); ++index) {
        const bool isSame = actual[index] == expected[index] || (std::isnan(actual[index]) && std::isnan(expected[index]));
        const double error = isSame ? 0 : std::fabs(actual[index] - expected[index]);
        if (!std::isfinite(error)) return false;
        // A larger value stands in for infinity, and says nothing of the tensor's scale.
        const double size = std::fabs(expected[index]) < 1e30 ? std::fabs(expected[index]) : 0;
        peak = std::max(peak, size);
        largestError = std::max(largestError, error);
        signal += size * size / expected.size();
        noise += error * error / expected.size();
    }
    const double allowed = tolerance.absolute + tolerance.ofPeak * peak + tolerance.ofRms * std::sqrt(signal);
    if (!tolerance.ofRms) return largestError <= allowed;
    // Among many zeros, a mean would pass a result that has lost its few large values.
    return std::sqrt(noise) <= allowed && largestError <= 2 * tolerance.absolute + peak / 2;
}

// All that can be asked of an output that can jump.
inline bool IsFiniteAndNotBlank(const std::vector<double>& values) {
    const auto isFinite = [](double value) { return std::isfinite(value); };
    const auto isZero = [](double value) { return value == 0; };
    return std::all_of(values.begin(), values.end(), isFinite) && !std::all_of(values.begin(), values.end(), isZero);
}

// It runs twice, since some bugs show only in the second inference.
inline bool SelfTest(Model& model, const std::string& sampleFolder, const LoadOptions& options) {
    const std::vector<AnyTensor*> inputs = model.Inputs();
    const std::vector<AnyTensor*> outputs = model.Outputs();
    const std::vector<Tolerance> tolerances = Tolerances(options.fp16Turbo);
    std::vector<std::vector<double>> expected;
    for (size_t index = 0; index < inputs.size(); ++index)
        ReadTensor(sampleFolder + "/input_" + std::to_string(index) + ".bin", *inputs[index]);
    for (size_t index = 0; index < outputs.size(); ++index) {
        ReadTensor(sampleFolder + "/expected_" + std::to_string(index) + ".bin", *outputs[index]);
        expected.push_back(RealValues(*outputs[index]));
    }
    bool passed = true;
    for (int inference = 1; inference <= 2; ++inference) {
        for (AnyTensor* output : outputs) std::memset(output->Data(), 0, output->Bytes());
        model.Run();
        for (size_t index = 0; index < outputs.size(); ++index) {
            const std::vector<double> actual = RealValues(*outputs[index]);
            if (IsClose(actual, expected[index], tolerances[index])) continue;
            if (tolerances[index].canJump && IsFiniteAndNotBlank(actual)) {
                if (inference == 1) std::cout << "Output " << index << " differs, as rounded indices and detections can.\n";
                continue;
            }
            std::cout << "Output " << index << " is wrong in inference " << inference << ".\n";
            passed = false;
        }
    }
    std::cout << (passed ? "Self-test passed.\n" : "Self-test FAILED.\n");
    return passed;
}
