// Loads a .armnn file and runs it, on any Arm NN from 20.08 on.
#pragma once

#include "tensor.hpp"

#include <armnn/ArmNN.hpp>
#include <armnnDeserializer/IDeserializer.hpp>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

struct LoadOptions {
    // The preferred one first. A layer that it lacks goes to the next.
    std::vector<std::string> backends;
    // Allows quicker, less exact methods, such as Winograd's convolution. From Arm NN 20.11 on.
    bool fastMath = false;
    // Computes every float32 tensor in float16.
    bool fp16Turbo = false;
    // CpuAcc's threads; 0 leaves it to Arm NN. From 21.02 on.
    unsigned threads = 0;
    // The file that keeps GpuAcc's compiled kernels, if any. From 21.02 on.
    std::string kernelCache;
};

inline std::vector<uint8_t> ReadFile(const std::string& path) {
    std::ifstream file(path, std::ios::binary | std::ios::ate);
    if (!file) throw std::runtime_error("cannot open " + path);
    std::vector<uint8_t> bytes(size_t(file.tellg()));
    file.seekg(0).read(reinterpret_cast<char*>(bytes.data()), bytes.size());
    return bytes;
}

class Network {
public:
    Network(const std::string& path, const LoadOptions& options) : m_Runtime(CreateRuntime()) {
        std::vector<armnn::BackendId> backends;
        for (const std::string& backend : options.backends) {
            // Arm NN would pass over it in silence.
            if (!m_Runtime->GetDeviceSpec().GetSupportedBackends().count(backend))
                throw std::runtime_error("this Arm NN lacks the backend " + backend);
            backends.emplace_back(backend);
        }
        auto network = armnnDeserializer::IDeserializer::Create()->CreateNetworkFromBinary(ReadFile(path));

        // Arm NN writes only into a cache that exists, and fails on one that is empty or cut short.
        const bool usesGpu = std::count(options.backends.begin(), options.backends.end(), "GpuAcc");
        std::string cache = usesGpu ? options.kernelCache : "";
        const bool savesCache = !cache.empty() && !std::ifstream(cache);
        if (savesCache) cache = std::ofstream(cache + ".new") ? cache + ".new" : "";

        auto optimized = armnn::Optimize(*network, backends, m_Runtime->GetDeviceSpec(), Options(options, cache, savesCache));
        std::string error;
        if (!optimized || m_Runtime->LoadNetwork(m_Id, std::move(optimized), error) != armnn::Status::Success)
            throw std::runtime_error("cannot load " + path + ": " + error);

        if (savesCache && !cache.empty()) {
            if (ReadFile(cache).empty()) std::remove(cache.c_str());
            else std::rename(cache.c_str(), options.kernelCache.c_str());
        }
    }

    void Run(const std::vector<AnyTensor*>& inputs, const std::vector<AnyTensor*>& outputs) {
        armnn::InputTensors fed;
        for (AnyTensor* input : inputs) {
            armnn::TensorInfo info = Checked(m_Runtime->GetInputTensorInfo(m_Id, input->bindingId), *input);
#if ARMNN_MAJOR_VERSION >= 27
            info.SetConstant(true);
#endif
            fed.emplace_back(input->bindingId, armnn::ConstTensor(info, input->Data()));
        }
        armnn::OutputTensors fetched;
        for (AnyTensor* output : outputs) {
            const armnn::TensorInfo info = Checked(m_Runtime->GetOutputTensorInfo(m_Id, output->bindingId), *output);
            fetched.emplace_back(output->bindingId, armnn::Tensor(info, output->Data()));
        }
        if (m_Runtime->EnqueueWorkload(m_Id, fed, fetched) != armnn::Status::Success)
            throw std::runtime_error("the inference failed");
    }

private:
    static armnn::IRuntimePtr CreateRuntime() {
        armnn::ConfigureLogging(true, false, armnn::LogSeverity::Error);
        armnn::IRuntime::CreationOptions options;
        if (const char* folder = std::getenv("ARMNN_BACKENDS_PATH")) options.m_DynamicBackendsPath = folder;
        return armnn::IRuntime::Create(options);
    }

    static armnn::TensorInfo Checked(const armnn::TensorInfo& info, const AnyTensor& tensor) {
        if (info.GetNumBytes() != tensor.Bytes()) throw std::runtime_error(tensor.name + " has another size in the file");
        return info;
    }

#if ARMNN_MAJOR_VERSION >= 23
    static armnn::ModelOptions BackendOptions(const LoadOptions& load, const std::string& cache, bool savesCache) {
        armnn::BackendOptions cpu("CpuAcc", {{"FastMathEnabled", load.fastMath}});
#if ARMNN_MAJOR_VERSION >= 24
        if (load.threads) cpu.AddOption({"NumberOfThreads", load.threads});
#endif
        armnn::BackendOptions gpu("GpuAcc", {{"FastMathEnabled", load.fastMath}});
#if ARMNN_MAJOR_VERSION >= 33 && ARMNN_MAJOR_VERSION <= 36
        // From 24.11, Optimize turns the network into float16 if the last such option is true. A backend takes any that is.
        cpu.AddOption({"FastMathEnabled", false});
        gpu.AddOption({"FastMathEnabled", false});
#endif
        if (!cache.empty()) {
            gpu.AddOption({"CachedNetworkFilePath", cache});
            gpu.AddOption({"SaveCachedNetwork", savesCache});
        }
        return {cpu, gpu};
    }
#endif

#if ARMNN_MAJOR_VERSION >= 33
    static armnn::OptimizerOptionsOpaque Options(const LoadOptions& load, const std::string& cache, bool savesCache) {
        armnn::OptimizerOptionsOpaque options;
        options.SetReduceFp32ToFp16(load.fp16Turbo);
        for (const auto& each : BackendOptions(load, cache, savesCache)) options.AddModelOption(each);
        return options;
    }
#else
    static armnn::OptimizerOptions Options(const LoadOptions& load, [[maybe_unused]] const std::string& cache,
                                           [[maybe_unused]] bool savesCache) {
        armnn::OptimizerOptions options;
        options.m_ReduceFp32ToFp16 = load.fp16Turbo;
#if ARMNN_MAJOR_VERSION >= 23
        options.m_ModelOptions = BackendOptions(load, cache, savesCache);
#endif
        return options;
    }
#endif

    armnn::IRuntimePtr m_Runtime;
    armnn::NetworkId m_Id = 0;
};
