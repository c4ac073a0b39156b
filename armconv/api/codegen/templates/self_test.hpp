// Runs the stored sample, and compares with the stored outputs. Written by `armconv starter`, which overwrites it.
#pragma once

#include "model.hpp"

#include <cstring>
#include <iostream>
#include <set>

// The limit for the elements of an output that have this number in parts_N.bin. Those with 0 are open, and not compared.
struct Part {
    size_t output;
    uint8_t number;
    // Their sum is allowed. With `ofRms` it bounds the root mean square of the errors, and otherwise each error.
    double absolute, ofPeak, ofRms;
    // Errors whose root mean square is at most this share of the values' pass in any case.
    double orOfRms;
    // How many elements may be far off.
    size_t spare;
};

// Outputs that share their rows, as detections do. rows_N.bin has the bounds of each row that must be there.
struct RowList {
    std::vector<size_t> outputs;
    size_t rows;
    // How many of them may be missing.
    size_t spare;
};

struct Checks {
    std::string folder;
    std::vector<Part> parts;
    std::vector<RowList> lists;
};

// The real values of each output.
using Results = std::vector<std::vector<double>>;

inline Checks ChecksFor(bool fp16Turbo) {
    if (fp16Turbo) return $fp16_turbo_checks;
    return $checks;
}

inline std::vector<uint8_t> ReadFile(const std::string& path) {
    std::ifstream file(path, std::ios::binary | std::ios::ate);
    if (!file) throw std::runtime_error("cannot open " + path);
    std::vector<uint8_t> bytes(size_t(file.tellg()));
    file.seekg(0).read(reinterpret_cast<char*>(bytes.data()), bytes.size());
    return bytes;
}

inline void ReadTensor(const std::string& path, AnyTensor& tensor) {
    const std::vector<uint8_t> bytes = ReadFile(path);
    if (bytes.size() != tensor.Bytes()) throw std::runtime_error(path + " has the wrong size");
    std::memcpy(tensor.Data(), bytes.data(), bytes.size());
}

inline Results RealValues(const std::vector<AnyTensor*>& tensors) {
    Results results;
    for (const AnyTensor* tensor : tensors) {
        std::vector<double>& values = results.emplace_back(tensor->Size());
        for (size_t index = 0; index < values.size(); ++index) values[index] = tensor->Get(index);
    }
    return results;
}

inline bool IsClose(const Results& actual, const Results& expected, const Part& part, const std::string& folder) {
    const std::vector<uint8_t> numbers = ReadFile(folder + "/parts_" + std::to_string(part.output) + ".bin");
    std::vector<double> errors;
    double peak = 0, signal = 0, noise = 0;
    for (size_t index = 0; index < numbers.size(); ++index) {
        if (numbers[index] != part.number) continue;
        const double found = actual[part.output].at(index), wanted = expected[part.output].at(index);
        const bool isSame = found == wanted || (std::isnan(found) && std::isnan(wanted));
        errors.push_back(isSame ? 0 : std::fabs(found - wanted));
        // A larger value stands in for infinity, and says nothing of the tensor's scale.
        const double size = std::fabs(wanted) < 1e30 ? std::fabs(wanted) : 0;
        peak = std::max(peak, size);
        signal += size * size;
        noise += errors.back() * errors.back();
    }
    if (errors.empty()) return true;
    signal = std::sqrt(signal / errors.size());
    noise = std::sqrt(noise / errors.size());
    const auto areFewAbove = [&](double limit) {
        const auto isAbove = [&](double error) { return !(error <= limit); };
        return size_t(std::count_if(errors.begin(), errors.end(), isAbove)) <= part.spare;
    };
    const double allowed = part.absolute + part.ofPeak * peak + part.ofRms * signal;
    if (!part.ofRms) return areFewAbove(allowed) || noise <= part.orOfRms * signal;
    // Among many zeros, a mean would pass a result that has lost its few large values.
    return noise <= allowed && areFewAbove(2 * part.absolute + peak / 2);
}

inline bool HasRows(const Results& actual, const RowList& list, const std::string& path) {
    std::vector<std::vector<double>> table(list.rows);
    for (size_t output : list.outputs)
        for (size_t index = 0; index < actual[output].size(); ++index)
            table[index / (actual[output].size() / list.rows)].push_back(actual[output][index]);
    const std::vector<uint8_t> bytes = ReadFile(path);
    // A row's lowest values, and then its highest.
    const size_t width = table[0].size();
    std::vector<double> bounds(2 * width);
    const size_t rowBytes = bounds.size() * sizeof(double);
    const auto isWithinBounds = [&](const std::vector<double>& row) {
        for (size_t column = 0; column < width; ++column)
            if (!(bounds[column] <= row[column] && row[column] <= bounds[width + column])) return false;
        return true;
    };
    size_t missing = 0;
    for (size_t start = 0; start + rowBytes <= bytes.size(); start += rowBytes) {
        std::memcpy(bounds.data(), &bytes[start], rowBytes);
        missing += std::none_of(table.begin(), table.end(), isWithinBounds);
    }
    return missing <= list.spare;
}

// It runs twice, since some bugs show only in the second inference. It leaves the state at its first values.
inline bool SelfTest(Model& model, const std::string& sampleFolder) {
    State state;
    const std::vector<AnyTensor*> inputs = model.Inputs(&state);
    const std::vector<AnyTensor*> outputs = model.Outputs(&state);
    const Checks checks = ChecksFor(model.Describe().find("\"fp16_turbo\":true") != std::string::npos);
    const std::string folder = sampleFolder + "/" + checks.folder;
    for (size_t index = 0; index < inputs.size(); ++index)
        ReadTensor(sampleFolder + "/input_" + std::to_string(index) + ".bin", *inputs[index]);
    for (size_t index = 0; index < outputs.size(); ++index)
        ReadTensor(sampleFolder + "/expected_" + std::to_string(index) + ".bin", *outputs[index]);
    const Results expected = RealValues(outputs);
    bool passed = true;
    for (int inference = 1; inference <= 2; ++inference) {
        for (AnyTensor* output : outputs) std::memset(output->Data(), 0, output->Bytes());
        model.Run(state);
        const Results actual = RealValues(outputs);
        std::set<size_t> wrong;
        for (const Part& part : checks.parts)
            if (!IsClose(actual, expected, part, folder)) wrong.insert(part.output);
        for (size_t index = 0; index < checks.lists.size(); ++index)
            if (!HasRows(actual, checks.lists[index], folder + "/rows_" + std::to_string(index) + ".bin"))
                wrong.insert(checks.lists[index].outputs[0]);
        for (size_t output : wrong) std::cout << "Output " << output << " is wrong in inference " << inference << ".\n";
        passed = passed && wrong.empty();
    }
    model.Reset();
    std::cout << (passed ? "Self-test passed.\n" : "Self-test FAILED.\n");
    return passed;
}
