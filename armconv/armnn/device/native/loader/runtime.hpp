// The process's one Arm NN runtime, and the folder that keeps what was tuned for this machine.
#pragma once

#include "json.hpp"
#include "machine.hpp"

#include <armnn/ArmNN.hpp>
#include <armnn/BackendRegistry.hpp>
#include <armnn/Logging.hpp>

#include <sys/mman.h>
#include <sys/utsname.h>

#include <algorithm>
#include <mutex>
#include <optional>
#include <set>

namespace armconv {

// Arm NN's warnings and errors on this thread. They often hold the reason for a failure, which its exceptions lack.
inline std::string& Log() {
    static thread_local std::string log;
    return log;
}

// Calls the function. If it throws, Log() ends with the reason.
template <class Function> armconv_status Guarded(Function function) {
    Log().clear();
    try {
        function();
        return ARMCONV_OK;
    } catch (const Error& error) {
        if (error.status != ARMCONV_REFUSED) Log().clear();
        Log() += error.what();
        return error.status;
    } catch (const std::bad_alloc&) {
        Log() = "there is not enough memory";
        return ARMCONV_DEVICE_ERROR;
    } catch (const std::exception& error) {
        Log() += error.what();
        return ARMCONV_REFUSED;
    }
}

// What `armconv tune` leaves in a file's folder: a line of options for each way to load it, the quickest first, and
// the sizes of work-groups that the GPU's tuner chose.
constexpr char kTunedOptions[] = "options.txt";
constexpr char kGpuTuning[] = "gpu-tuning.csv";

struct RuntimeOptions {
    bool timeGpuKernels = false;
    // Arm NN's TuningLevel. From 1 to 3, the GPU tunes each kernel that it runs.
    int gpuTuningLevel = 0;
    // In place of what is kept for this machine.
    std::optional<std::string> gpuTuning;
};

// A second runtime would share the first one's backends and GPU context, and either would end them for both.
class Runtime {
public:
    // Held to load or unload any network, and to run one on the GPU, as Arm NN's state for those is the process's.
    std::mutex exclusive;
    // CpuAcc's threads, 0 for Arm NN's own choice, and the number of networks whose buffers are sized for them.
    unsigned threads = 0;
    unsigned networksOnCpuAcc = 0;

    // Only the first call's options count. It is never destroyed, as the backends' own statics may go first.
    static Runtime& Get(const RuntimeOptions& options = {}) {
        static Runtime* only = new Runtime(options);
        only->RefuseFork();
        return *only;
    }

    void RefuseFork() const {
        if (m_Process != getpid())
            throw Error(ARMCONV_BAD_ARGUMENT, "Arm NN's threads do not survive a fork; open the first session after it");
    }

    armnn::IRuntime& Armnn() const { return *m_Runtime; }

    bool Has(const std::string& backend) const { return m_Backends.count(backend); }
    std::vector<std::string> Backends() const { return {m_Backends.begin(), m_Backends.end()}; }

    // Another file, build of Arm NN, driver or board has another folder, so nothing in it can be stale.
    fs::path FolderFor(std::string_view file) const { return MachineFolder() / Digest(file); }

    std::string Describe() const {
        utsname system;
        uname(&system);
        return JsonObject({{"version", JsonString(Version())},
                           {"backends", JsonString(Join(Backends(), " "))},
                           {"architecture", JsonString(system.machine)},
                           {"cpuinfo", JsonString(ReadText("/proc/cpuinfo"))},
                           {"board", JsonString(ReadText("/proc/device-tree/model"))},
                           {"gpu", JsonString(Has("GpuAcc") ? m_OpenCl.gpu : "")}});
    }

    // Ends the runtime, which is when Arm NN writes what the GPU's tuner found, and returns that.
    std::string FinishGpuTuning() {
        m_Runtime.reset();
        return ReadText(m_GpuTuningPath);
    }

    // Whether its file is there. It may still lack a driver.
    static bool IsGpuAccInstalled() {
        const char* stated = std::getenv("ARMNN_BACKENDS_PATH");
        const fs::path debians = LoadedLibrary("libarmnn.so").parent_path() / ("armnn" + std::to_string(ARMNN_MAJOR_VERSION));
        const fs::path file = (stated ? stated : debians) / "Arm_GpuAcc_backend.so";
        return armnn::BackendRegistryInstance().IsBackendRegistered("GpuAcc") || !access(file.c_str(), F_OK);
    }

private:
    struct Sink : armnn::LogSink {
        void Consume(const std::string& line) override { Log() += line + "\n"; }
    };

    explicit Runtime(const RuntimeOptions& options) {
        CollectLog();
        armnn::IRuntime::CreationOptions creation;
        creation.m_EnableGpuProfiling = options.timeGpuKernels;
        if (const char* folder = std::getenv("ARMNN_BACKENDS_PATH")) creation.m_DynamicBackendsPath = folder;
        const bool expectsGpu = IsGpuAccInstalled();
        if (expectsGpu) FindGpu();
        SetGpuTuning(creation, options);
        m_Runtime = armnn::IRuntime::Create(creation);
        for (const auto& backend : m_Runtime->GetDeviceSpec().GetSupportedBackends()) m_Backends.insert(backend.Get());
        if (Has("GpuAcc") && !expectsGpu) FindGpu();
        // Arm NN lists a backend that comes from a file even if it cannot start, and then passes over it in silence.
        if (m_OpenCl.state != "ready") m_Backends.erase("GpuAcc");
    }

    // By itself, Arm NN logs to the application's standard output.
    static void CollectLog() {
        armnn::ConfigureLogging(false, false, armnn::LogSeverity::Warning);
        const auto sink = std::make_shared<Sink>();
        armnn::SimpleLogger<armnn::LogSeverity::Warning>::Get().AddSink(sink);
        armnn::SimpleLogger<armnn::LogSeverity::Error>::Get().AddSink(sink);
        armnn::SimpleLogger<armnn::LogSeverity::Fatal>::Get().AddSink(sink);
    }

    void FindGpu() {
        m_OpenCl = OpenCl::Find();
        if (m_OpenCl.state != "no gpu") return;
        throw Error(ARMCONV_DEVICE_ERROR,
                    "GpuAcc is installed, but OpenCL's first platform has no GPU, so Arm NN would crash in every program, "
                    "even on CpuAcc. Without a Mali, run: sudo apt-get install armnn-latest-cpu armnn-latest-ref && "
                    "sudo apt-get remove libarmnn-gpuacc-backend" + std::to_string(ARMNN_MAJOR_VERSION) +
                    ". With one, leave only its driver in /etc/OpenCL/vendors");
    }

    // Arm NN takes one tuning file, by its path, when the runtime is made.
    void SetGpuTuning(armnn::IRuntime::CreationOptions& creation, const RuntimeOptions& options) {
        const std::string tuning = options.gpuTuning ? *options.gpuTuning : KeptGpuTuning();
        if (tuning.empty() && !options.gpuTuningLevel) return;
        m_GpuTuningPath = "/proc/self/fd/" + std::to_string(memfd_create("gpu-tuning", MFD_CLOEXEC));
        std::ofstream(m_GpuTuningPath) << tuning;
        creation.m_BackendOptions.push_back(
            {"GpuAcc", {{"TuningLevel", options.gpuTuningLevel}, {"TuningFile", m_GpuTuningPath}}});
    }

    // That of every file, since any of them may be loaded later. A line names its kernel and its shapes, and the
    // heading, which must come first and only once, is the same in all.
    std::string KeptGpuTuning() const {
        std::string joined;
        std::set<std::string> seen;
        std::error_code absent;
        for (const auto& folder : fs::directory_iterator(MachineFolder(), absent))
            for (const std::string& line : Split(ReadText(folder.path() / kGpuTuning), '\n'))
                if (seen.insert(line).second) joined += line + "\n";
        return joined;
    }

    fs::path MachineFolder() const {
        const std::string machine = Join({Version(), BuildOf("libarmnn.so"), m_OpenCl.gpu, m_OpenCl.driver,
                                          ReadText("/proc/device-tree/model"),
                                          std::to_string(sysconf(_SC_NPROCESSORS_CONF))}, "\n");
        return TuningFolder() / Digest(machine);
    }

    static fs::path TuningFolder() {
        const auto setting = [](const char* name, const fs::path& otherwise) {
            const char* value = std::getenv(name);
            return value && *value ? fs::path(value) : otherwise;
        };
        const fs::path userCache = setting("XDG_CACHE_HOME", setting("HOME", "/") / ".cache");
        return setting("ARMCONV_TUNING", setting("ARMCONV_CACHE", userCache / "armconv") / "tuning");
    }

    static std::string Version() {
#if ARMNN_MAJOR_VERSION >= 24
        return armnn::GetVersion();
#else
        return ARMNN_VERSION;
#endif
    }

    const pid_t m_Process = getpid();
    armnn::IRuntimePtr m_Runtime{nullptr, nullptr};
    std::set<std::string> m_Backends;
    OpenCl m_OpenCl;
    std::string m_GpuTuningPath;
};

}  // namespace armconv
