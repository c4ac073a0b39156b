// Loads a file as it is, and runs it. This is the one place that gives a file to Arm NN.
#pragma once

#include "kernel_cache.hpp"
#include "model_file.hpp"
#include "runtime.hpp"

#include <armnnDeserializer/IDeserializer.hpp>

#include <chrono>

namespace armconv {

using Clock = std::chrono::steady_clock;

struct Interval {
    Clock::time_point start, end;
};

struct LoadOptions {
    std::vector<std::string> backends;
    // From Arm NN 20.11 on.
    bool fastMath = false;
    bool fp16Turbo = false;
    // From 21.02 on. 0 leaves the number as it is.
    unsigned threads = 0;
    fs::path kernelCache;
    // Whether to keep the optimized network as DOT.
    bool describe = false;

    bool Uses(const std::string& backend) const { return std::count(backends.begin(), backends.end(), backend); }
};

struct Binding : BindingName {
    armnn::TensorInfo info;
};

class Network {
public:
    std::vector<Binding> inputs, outputs;
    Interval optimizing, loading;
    std::string dot;

    // It frees the file's bytes. The caller holds `Runtime::exclusive`, here and for the destructor.
    Network(armnn::IRuntime& runtime, ModelFile& file, const LoadOptions& options) : m_Runtime(runtime) {
        const KernelCache cache(options.kernelCache);
        optimizing.start = Clock::now();
        const auto deserializer = armnnDeserializer::IDeserializer::Create();
        auto network = deserializer->CreateNetworkFromBinary(file.bytes);
        // Each step's result has its own hold on the weights.
        file.bytes = Bytes();
        auto optimized = Optimize(*network, options, cache);
        optimizing.end = Clock::now();
        network.reset();

        // Loading frees weights that older releases need to describe a layer, and later ones reorder the layers in it.
        const bool describeFirst = ARMNN_MAJOR_VERSION < 29;
        armnn::IOptimizedNetwork& kept = *optimized;
        if (options.describe && describeFirst) dot = Describe(kept);
        std::string error;
        loading.start = Clock::now();
        if (runtime.LoadNetwork(m_Id, std::move(optimized), error) != armnn::Status::Success)
            throw Error(ARMCONV_REFUSED, "LoadNetwork failed: " + error);
        loading.end = Clock::now();
        m_Unloader.reset(this);
        if (options.describe && !describeFirst) dot = Describe(kept);
        cache.Keep();

        for (const BindingName& input : file.inputs) inputs.push_back(Bind(*deserializer, input, true));
        for (const BindingName& output : file.outputs) outputs.push_back(Bind(*deserializer, output, false));
    }

    Network(Network&&) = delete;

    armnn::NetworkId Id() const { return m_Id; }

    // There is a pointer for each input and for each output. Returns when EnqueueWorkload ran.
    Interval Run(const void* const* inputValues, void* const* outputValues) {
        armnn::InputTensors fed;
        for (const Binding& input : inputs) fed.emplace_back(input.id, armnn::ConstTensor(input.info, *inputValues++));
        armnn::OutputTensors fetched;
        for (const Binding& output : outputs) fetched.emplace_back(output.id, armnn::Tensor(output.info, *outputValues++));
        const Clock::time_point start = Clock::now();
        const armnn::Status status = m_Runtime.EnqueueWorkload(m_Id, fed, fetched);
        const Clock::time_point end = Clock::now();
        if (status != armnn::Status::Success) throw Error(ARMCONV_REFUSED, "EnqueueWorkload failed");
        return {start, end};
    }

private:
#if ARMNN_MAJOR_VERSION >= 23
    static armnn::ModelOptions ModelOptions(const LoadOptions& load, [[maybe_unused]] const KernelCache& cache) {
        armnn::ModelOptions options;
        if (load.fastMath) {
            for (const char* backend : {"CpuAcc", "GpuAcc"}) options.push_back({backend, {{"FastMathEnabled", true}}});
#if ARMNN_MAJOR_VERSION >= 33 && ARMNN_MAJOR_VERSION <= 36
            // From 24.11, Optimize turns the network into float16 if the last such option is true. A backend takes any that is.
            for (const char* backend : {"CpuAcc", "GpuAcc"}) options.push_back({backend, {{"FastMathEnabled", false}}});
#endif
        }
#if ARMNN_MAJOR_VERSION >= 24
        if (load.threads) options.push_back({"CpuAcc", {{"NumberOfThreads", load.threads}}});
        if (!cache.Path().empty())
            options.push_back({"GpuAcc", {{"CachedNetworkFilePath", cache.Path()}, {"SaveCachedNetwork", cache.IsNew()}}});
#endif
        return options;
    }
#endif

    armnn::IOptimizedNetworkPtr Optimize(const armnn::INetwork& network, const LoadOptions& load,
                                         [[maybe_unused]] const KernelCache& cache) const {
#if ARMNN_MAJOR_VERSION >= 33
        armnn::OptimizerOptionsOpaque options;
        options.SetReduceFp32ToFp16(load.fp16Turbo);
        for (const auto& option : ModelOptions(load, cache)) options.AddModelOption(option);
#else
        armnn::OptimizerOptions options;
        options.m_ReduceFp32ToFp16 = load.fp16Turbo;
#if ARMNN_MAJOR_VERSION >= 23
        options.m_ModelOptions = ModelOptions(load, cache);
#endif
#endif
        const std::vector<armnn::BackendId> backends(load.backends.begin(), load.backends.end());
        auto optimized = armnn::Optimize(network, backends, m_Runtime.GetDeviceSpec(), options);
        if (!optimized) throw Error(ARMCONV_REFUSED, "Optimize failed");
        return optimized;
    }

    static std::string Describe(armnn::IOptimizedNetwork& network) {
        // It logs below our level, and sorts the layers into the order in which they run.
        network.PrintGraph();
        std::ostringstream text;
        network.SerializeToDot(text);
        return text.str();
    }

    Binding Bind(armnnDeserializer::IDeserializer& deserializer, const BindingName& named, bool isInput) const {
        Binding binding{named, InfoOf(deserializer, named, isInput)};
#if ARMNN_MAJOR_VERSION >= 27
        binding.info.SetConstant(isInput);
#endif
        return binding;
    }

    // By name, as applications ask. Other converters' files may repeat a name or have none, and are asked by id.
    armnn::TensorInfo InfoOf(armnnDeserializer::IDeserializer& deserializer, const BindingName& named, bool isInput) const {
        try {
            const auto found = isInput ? deserializer.GetNetworkInputBindingInfo(0, named.name)
                                       : deserializer.GetNetworkOutputBindingInfo(0, named.name);
            if (found.m_BindingId == named.id) return found.m_TensorInfo;
        } catch (const armnn::ParseException&) {
        }
        return isInput ? m_Runtime.GetInputTensorInfo(m_Id, named.id) : m_Runtime.GetOutputTensorInfo(m_Id, named.id);
    }

    static void Unload(Network* network) { network->m_Runtime.UnloadNetwork(network->m_Id); }

    armnn::IRuntime& m_Runtime;
    armnn::NetworkId m_Id = 0;
    // A member, so that it also acts if the constructor throws after the load.
    std::unique_ptr<Network, void (*)(Network*)> m_Unloader{nullptr, Unload};
};

}  // namespace armconv
