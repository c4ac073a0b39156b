// Runs .armnn files as an application does, on any Arm NN from 20.08 on. armconv/device/runner.py is its client.
//
// It answers requests on standard input, writes no file, and ends as soon as that input closes. A message is a line
// with the sizes of its fields, and then their bytes. A reply starts with "ok" or "failed", and what Arm NN logged.
#include <armnn/ArmNN.hpp>
#include <armnn/IProfiler.hpp>
#include <armnnDeserializer/IDeserializer.hpp>

#include <dlfcn.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <thread>

namespace {

using Clock = std::chrono::steady_clock;
using Field = std::vector<uint8_t>;
using Message = std::vector<Field>;

// A connection can die without closing. The runner then gives up after this long without a request.
constexpr unsigned kIdleSeconds = 3600;

Field ToField(const std::string& text) { return Field(text.begin(), text.end()); }
std::string ToText(const Field& field) { return std::string(field.begin(), field.end()); }
int ToNumber(const Field& field) { return std::stoi(ToText(field)); }

Field ToField(Clock::time_point moment) {
    return ToField(std::to_string(std::chrono::duration_cast<std::chrono::nanoseconds>(moment.time_since_epoch()).count()));
}

Field Now() { return ToField(Clock::now()); }

Message Receive() {
    std::string sizes;
    if (!std::getline(std::cin, sizes)) _exit(0);
    Message message;
    std::istringstream numbers(sizes);
    for (size_t size; numbers >> size;) {
        message.emplace_back(size);
        if (!std::cin.read(reinterpret_cast<char*>(message.back().data()), size)) _exit(0);
    }
    return message;
}

void Send(FILE* replies, const Message& message) {
    for (const Field& field : message) std::fprintf(replies, "%zu ", field.size());
    std::fputc('\n', replies);
    for (const Field& field : message) std::fwrite(field.data(), 1, field.size(), replies);
    std::fflush(replies);
}

void ExitWhenInputCloses() {
    pollfd input{STDIN_FILENO, POLLRDHUP, 0};
    while (poll(&input, 1, -1) < 0) {}
    _exit(0);
}

Field FileContents(const char* path) {
    std::ostringstream contents;
    contents << std::ifstream(path).rdbuf();
    return ToField(contents.str());
}

// Asks the OpenCL library that Arm NN uses, without needing its headers.
std::string GpuName() {
    constexpr uint64_t kDefaultDevice = 1;
    constexpr unsigned kDeviceName = 0x102B;
    for (const char* name : {"libOpenCL.so", "libGLES_mali.so", "libmali.so"}) {
        void* library = dlopen(name, RTLD_LAZY);
        if (!library) continue;
        auto platforms = reinterpret_cast<int (*)(unsigned, void**, unsigned*)>(dlsym(library, "clGetPlatformIDs"));
        auto devices = reinterpret_cast<int (*)(void*, uint64_t, unsigned, void**, unsigned*)>(dlsym(library, "clGetDeviceIDs"));
        auto info = reinterpret_cast<int (*)(void*, unsigned, size_t, void*, size_t*)>(dlsym(library, "clGetDeviceInfo"));
        void* platform;
        void* device;
        char text[256] = "";
        if (!platforms || !devices || !info) continue;
        if (platforms(1, &platform, nullptr) || devices(platform, kDefaultDevice, 1, &device, nullptr)) continue;
        if (!info(device, kDeviceName, sizeof text, text, nullptr)) return text;
    }
    return "";
}

std::string Version() {
#if ARMNN_MAJOR_VERSION >= 24
    return armnn::GetVersion();
#else
    return ARMNN_VERSION;
#endif
}

struct LoadOptions {
    std::vector<armnn::BackendId> backends;
    bool fastMath;
    bool fp16Turbo;
    // 0 leaves the number to Arm NN.
    unsigned threads;
};

LoadOptions ReadLoadOptions(const Message& request) {
    LoadOptions options{{}, ToNumber(request.at(3)) != 0, ToNumber(request.at(4)) != 0, unsigned(ToNumber(request.at(5)))};
    std::istringstream backends(ToText(request.at(2)));
    for (std::string backend; backends >> backend;) options.backends.emplace_back(backend);
    return options;
}

armnn::IOptimizedNetworkPtr Optimize(const armnn::INetwork& network, armnn::IRuntime& runtime, const LoadOptions& load) {
#if ARMNN_MAJOR_VERSION >= 23
    armnn::ModelOptions modelOptions;
    if (load.fastMath)
        for (const char* backend : {"CpuAcc", "GpuAcc"}) modelOptions.push_back({backend, {{"FastMathEnabled", true}}});
#endif
#if ARMNN_MAJOR_VERSION >= 33 && ARMNN_MAJOR_VERSION <= 36
    // From 24.11, Optimize turns the network into float16 if the last such option is true. A backend takes any that is.
    if (load.fastMath)
        for (const char* backend : {"CpuAcc", "GpuAcc"}) modelOptions.push_back({backend, {{"FastMathEnabled", false}}});
#endif
#if ARMNN_MAJOR_VERSION >= 24
    if (load.threads) modelOptions.push_back({"CpuAcc", {{"NumberOfThreads", load.threads}}});
#endif

#if ARMNN_MAJOR_VERSION >= 33
    armnn::OptimizerOptionsOpaque options;
    options.SetReduceFp32ToFp16(load.fp16Turbo);
    for (const auto& option : modelOptions) options.AddModelOption(option);
#else
    armnn::OptimizerOptions options;
    options.m_ReduceFp32ToFp16 = load.fp16Turbo;
#if ARMNN_MAJOR_VERSION >= 23
    options.m_ModelOptions = modelOptions;
#endif
#endif
    auto optimized = armnn::Optimize(network, load.backends, runtime.GetDeviceSpec(), options);
    if (!optimized) throw std::runtime_error("Optimize failed");
    return optimized;
}

Field Describe(armnn::IOptimizedNetwork& network) {
    // It logs below our level, and sorts the layers into the order in which they run.
    network.PrintGraph();
    std::ostringstream dot;
    network.SerializeToDot(dot);
    return ToField(dot.str());
}

struct Binding {
    armnn::LayerBindingId id;
    armnn::TensorInfo info;

    Field Describe() const {
        std::string text = armnn::GetDataTypeName(info.GetDataType());
        for (unsigned axis = 0; axis < info.GetNumDimensions(); ++axis) text += " " + std::to_string(info.GetShape()[axis]);
        return ToField(text);
    }
};

class Server {
public:
    // Until "start" sets it.
    unsigned timeoutSeconds = kIdleSeconds;

    Message Answer(Message& request) {
        const std::string verb = ToText(request.at(0));
        if (verb == "start") return Start(request);
        if (verb == "load") return Load(request);
        if (verb == "infer") return Infer(request);
        if (verb == "start profiler") return StartProfiler();
        if (verb == "profile") return Profile();
        if (verb == "memory") return {FileContents("/proc/self/status")};
        if (verb == "unload") return Unload();
        throw std::runtime_error("unknown request: " + verb);
    }

private:
    // TIMEOUT_SECONDS TIME_GPU_KERNELS -> VERSION BACKENDS ARCHITECTURE CPUINFO BOARD GPU
    Message Start(const Message& request) {
        timeoutSeconds = ToNumber(request.at(1));
        armnn::IRuntime::CreationOptions options;
        options.m_EnableGpuProfiling = ToNumber(request.at(2));
        if (const char* folder = std::getenv("ARMNN_BACKENDS_PATH")) options.m_DynamicBackendsPath = folder;
        m_Runtime = armnn::IRuntime::Create(options);

        const auto& supported = m_Runtime->GetDeviceSpec().GetSupportedBackends();
        std::string backends;
        for (const auto& backend : supported) backends += backend.Get() + " ";
        utsname system;
        uname(&system);
        return {ToField(Version()),
                ToField(backends),
                ToField(system.machine),
                FileContents("/proc/cpuinfo"),
                FileContents("/proc/device-tree/model"),
                ToField(supported.count("GpuAcc") ? GpuName() : "")};
    }

    // FILE BACKENDS FAST_MATH FP16_TURBO THREADS DESCRIBE [in|out NAME ID]...
    //   -> START END (of optimizing) START END (of loading) NETWORK_AS_DOT [TYPE_AND_SHAPE]...
    Message Load(Message& request) {
        Unload();
        const bool describe = ToNumber(request.at(6));
        Message reply{Now()};
        auto deserializer = armnnDeserializer::IDeserializer::Create();
        auto network = deserializer->CreateNetworkFromBinary(request.at(1));
        // The network has its own copy of the weights, so an application frees the file here.
        request.at(1) = Field();
        auto optimized = Optimize(*network, *m_Runtime, ReadLoadOptions(request));
        reply.push_back(Now());

        // Loading frees weights that older releases need to describe a layer, and later ones reorder the layers in it.
        const bool describeFirst = ARMNN_MAJOR_VERSION < 29;
        armnn::IOptimizedNetwork& kept = *optimized;
        Field dot = describe && describeFirst ? Describe(kept) : Field();
        reply.push_back(Now());
        std::string error;
        if (m_Runtime->LoadNetwork(m_Network, std::move(optimized), error) != armnn::Status::Success)
            throw std::runtime_error("LoadNetwork failed: " + error);
        m_IsLoaded = true;
        reply.push_back(Now());
        reply.push_back(describe && !describeFirst ? Describe(kept) : dot);

        for (size_t field = 7; field < request.size(); field += 3) {
            const bool isInput = ToText(request[field]) == "in";
            const Binding binding = Bind(*deserializer, isInput, ToText(request.at(field + 1)), ToNumber(request.at(field + 2)));
            (isInput ? m_Inputs : m_Outputs).push_back(binding);
            reply.push_back(binding.Describe());
        }
        return reply;
    }

    // By name, as applications do. Other converters' files may repeat a name or have none, and are bound by id.
    Binding Bind(armnnDeserializer::IDeserializer& deserializer, bool isInput, const std::string& name, int id) {
        try {
            const auto found = isInput ? deserializer.GetNetworkInputBindingInfo(0, name)
                                       : deserializer.GetNetworkOutputBindingInfo(0, name);
            if (found.m_BindingId == id) return {id, found.m_TensorInfo};
        } catch (const armnn::ParseException&) {
        }
        return {id, isInput ? m_Runtime->GetInputTensorInfo(m_Network, id) : m_Runtime->GetOutputTensorInfo(m_Network, id)};
    }

    // [INPUT]... -> START END [OUTPUT]...
    Message Infer(const Message& request) {
        armnn::InputTensors inputs;
        for (Binding input : m_Inputs) {
            const Field& values = request.at(1 + inputs.size());
            if (values.size() != input.info.GetNumBytes())
                throw std::runtime_error("input " + std::to_string(input.id) + " takes " + ToText(input.Describe()));
#if ARMNN_MAJOR_VERSION >= 27
            input.info.SetConstant(true);
#endif
            inputs.emplace_back(input.id, armnn::ConstTensor(input.info, values.data()));
        }
        Message reply(2 + m_Outputs.size());
        armnn::OutputTensors outputs;
        for (const Binding& output : m_Outputs) {
            Field& values = reply[2 + outputs.size()];
            values.resize(output.info.GetNumBytes());
            outputs.emplace_back(output.id, armnn::Tensor(output.info, values.data()));
        }
        const Clock::time_point start = Clock::now();
        const armnn::Status status = m_Runtime->EnqueueWorkload(m_Network, inputs, outputs);
        const Clock::time_point end = Clock::now();
        if (status != armnn::Status::Success) throw std::runtime_error("EnqueueWorkload failed");
        reply[0] = ToField(start);
        reply[1] = ToField(end);
        return reply;
    }

    Message StartProfiler() {
        m_Runtime->GetProfiler(m_Network)->EnableProfiling(true);
        return {};
    }

    // -> EVENTS
    Message Profile() {
        const auto profiler = m_Runtime->GetProfiler(m_Network);
        std::ostringstream events;
        profiler->Print(events);
        profiler->EnableProfiling(false);
        return {ToField(events.str())};
    }

    Message Unload() {
        if (m_IsLoaded) m_Runtime->UnloadNetwork(m_Network);
        m_IsLoaded = false;
        m_Inputs.clear();
        m_Outputs.clear();
        return {};
    }

    armnn::IRuntimePtr m_Runtime{nullptr, nullptr};
    armnn::NetworkId m_Network = 0;
    bool m_IsLoaded = false;
    std::vector<Binding> m_Inputs;
    std::vector<Binding> m_Outputs;
};

}  // namespace

// With any argument it only shows that it still finds its libraries.
int main(int argc, char**) {
    if (argc > 1) return 0;
    const rlimit noCoreDump{0, 0};
    setrlimit(RLIMIT_CORE, &noCoreDump);
    std::thread(ExitWhenInputCloses).detach();

    // Arm NN logs to std::cout, and a driver may print. Neither must get among the replies.
    FILE* replies = fdopen(dup(STDOUT_FILENO), "w");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    std::ostringstream log;
    std::cout.rdbuf(log.rdbuf());
    armnn::ConfigureLogging(true, false, armnn::LogSeverity::Warning);
    std::fputs("\narmconv runner\n", replies);
    std::fflush(replies);

    // The alarm's signal ends the runner, which is how the client learns of a hang.
    for (Server server;; log.str("")) {
        alarm(kIdleSeconds);
        Message request = Receive();
        alarm(server.timeoutSeconds);
        Message reply;
        std::string status = "ok";
        try {
            reply = server.Answer(request);
        } catch (const std::exception& error) {
            status = "failed";
            log << error.what();
        }
        alarm(kIdleSeconds);
        reply.insert(reply.begin(), {ToField(status), ToField(log.str())});
        Send(replies, reply);
    }
}
