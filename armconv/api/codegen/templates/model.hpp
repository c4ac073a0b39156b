// The inputs and outputs of model.armnn. Written by `armconv starter`, which overwrites it.
#pragma once

#include "network.hpp"

inline LoadOptions DefaultLoadOptions() {
    LoadOptions options;
    options.backends = {$backends};
    options.fastMath = $fast_math;
    options.fp16Turbo = $fp16_turbo;
    options.threads = $threads;
    return options;
}

class Model {
public:
    // Each has its name, its binding id, its shape and, if it is quantized, its scale and offset.
$input_members

$output_members

    explicit Model(const std::string& path, const LoadOptions& options = DefaultLoadOptions()) : m_Network(path, options) {}

    std::vector<AnyTensor*> Inputs() { return {$input_pointers}; }
    std::vector<AnyTensor*> Outputs() { return {$output_pointers}; }

    // Computes the outputs from the inputs.
    void Run() { m_Network.Run(Inputs(), Outputs()); }

private:
    Network m_Network;
};
