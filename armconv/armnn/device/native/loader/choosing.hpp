// Chooses a session's load options: the caller's, then those that were tuned, then the file's record.
#pragma once

#include "network.hpp"

#include <map>

namespace armconv {

// By the names that armconv.h lists.
using Settings = std::map<std::string, std::string>;

inline Settings ParseSettings(const std::string& text) {
    Settings settings;
    for (const std::string& word : Split(text, ' ')) {
        const size_t sign = word.find('=');
        const std::string key = word.substr(0, sign);
        const std::string value = sign == word.npos ? "" : word.substr(sign + 1);
        const bool isList = (key == "backends" || key == "default_backends") && !Split(value, ',').empty();
        const bool isSwitch = (key == "fast_math" || key == "fp16_turbo") && (value == "0" || value == "1");
        const bool isDigits = !value.empty() && value.find_first_not_of("0123456789") == value.npos;
        // Arm NN ignores more than 64.
        const bool isCount = key == "threads" && isDigits && value.size() <= 2 && std::stoi(value) <= 64;
        if (!isList && !isSwitch && !isCount) throw Error(ARMCONV_BAD_ARGUMENT, "'" + word + "' is no load option");
        settings[key] = value;
    }
    return settings;
}

// Whether the given options would compute what the tuned ones were verified to. A tuned list ends with the last backend
// that took a layer, so any may follow it. The threads change no result.
inline bool Agrees(Settings tuned, const Settings& given) {
    for (const auto& [key, value] : given) {
        if (key == "backends" && (value + ",").rfind(tuned[key] + ",", 0) != 0) return false;
        if ((key == "fast_math" || key == "fp16_turbo") && tuned[key] != value) return false;
    }
    return true;
}

// The quickest way that agrees with the given options, or none.
inline Settings TunedSettings(const Runtime& runtime, const fs::path& folder, const Settings& given) {
    const auto isInstalled = [&](const std::string& backend) { return runtime.Has(backend); };
    for (const std::string& line : Split(ReadText(folder / kTunedOptions), '\n')) {
        Settings tuned;
        if (Guarded([&] { tuned = ParseSettings(line); }) != ARMCONV_OK) continue;
        const auto backends = Split(tuned["backends"], ',');
        const bool canLoad = !backends.empty() && std::all_of(backends.begin(), backends.end(), isInstalled);
        if (canLoad && Agrees(tuned, given)) return tuned;
    }
    return {};
}

inline std::vector<std::string> ChooseBackends(const Runtime& runtime, Settings& settings, const Json& record) {
    for (const char* key : {"backends", "default_backends"})
        if (settings.count(key)) return Split(settings[key], ',');
    if (const Json& madeFor = record["provenance"]["backend"]; madeFor.isString) return {madeFor.text};
    std::vector<std::string> present;
    for (const char* backend : {"CpuAcc", "CpuRef"})
        if (runtime.Has(backend)) present.push_back(backend);
    return present.empty() ? std::vector<std::string>{"CpuAcc"} : present;
}

struct Choice {
    LoadOptions options;
    bool isTuned;
};

// The caller holds the runtime's `exclusive`.
inline Choice ChooseOptions(const Runtime& runtime, const ModelFile& file, const Json& record, const Settings& given) {
    const fs::path folder = runtime.FolderFor(file.View());
    const Settings tuned = TunedSettings(runtime, folder, given);
    Settings settings = given;
    settings.insert(tuned.begin(), tuned.end());

    LoadOptions options;
    options.describe = true;
    options.backends = ChooseBackends(runtime, settings, record);
    options.fastMath = settings["fast_math"] == "1";
    options.fp16Turbo = settings["fp16_turbo"] == "1";
    // Arm NN would pass over it in silence.
    for (const std::string& backend : options.backends)
        if (!runtime.Has(backend)) throw Error(ARMCONV_DEVICE_ERROR, "this Arm NN lacks the backend " + backend);

    if (options.Uses("CpuAcc")) {
        const unsigned wanted = std::atoi(settings["threads"].c_str());
        // A loaded network has buffers for each thread, which more threads would overrun.
        const bool isFixed = runtime.networksOnCpuAcc;
        if (isFixed && given.count("threads") && wanted && wanted != runtime.threads)
            throw Error(ARMCONV_BAD_ARGUMENT, "all sessions of a process share CpuAcc's threads, and one that is open "
                                              "was loaded with another number; give them all the same");
        options.threads = isFixed || !wanted ? runtime.threads : wanted;
    }
    if (options.Uses("GpuAcc")) {
        // The backends behind GpuAcc only get what it leaves.
        const auto gpu = std::find(options.backends.begin(), options.backends.end(), "GpuAcc");
        const std::string kernels = Join({Join({options.backends.begin(), gpu}, ","), JsonBoolean(options.fastMath),
                                          JsonBoolean(options.fp16Turbo), BuildOf("libarm_compute.so")}, "\n");
        options.kernelCache = folder / ("kernels-" + Digest(kernels));
    }
    return {options, !tuned.empty()};
}

}  // namespace armconv
