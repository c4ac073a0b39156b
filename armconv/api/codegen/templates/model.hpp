// The inputs and outputs of model.armnn. Written by `armconv starter`, which overwrites it.
#pragma once

#include "network.hpp"

// Those that were given to `armconv starter`. The others are as `armconv tune` left them, or as the file records them.
constexpr char kLoadOptions[] = $load_options;

// Both ends of the state. The loader keeps it between calls, so only the self-test needs these.
struct State {
$state_members
};

class Model : public Network {
public:
    // Each has its name, its binding id, its shape and, if it is quantized, its scale and offset.
$input_members

$output_members

    explicit Model(const std::string& path, const std::string& options = kLoadOptions) : Network(path, options) {}

    // Computes the outputs from the inputs, and feeds any state back. `Reset` puts that back to its first values.
    void Run() { Network::Run(Inputs(), Outputs()); }
    // The same, from the state's inputs here and into its outputs.
    void Run(State& state) { Network::Run(Inputs(&state), Outputs(&state)); }

    std::vector<AnyTensor*> Inputs([[maybe_unused]] State* state = nullptr) { return {$input_pointers}; }
    std::vector<AnyTensor*> Outputs([[maybe_unused]] State* state = nullptr) { return {$output_pointers}; }
};
