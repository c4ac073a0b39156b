// What is installed beside Arm NN: its libraries, and the OpenCL driver.
#pragma once

#include "basics.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

namespace armconv {

// The path of the loaded library whose file name starts so, or an empty one.
inline fs::path LoadedLibrary(const std::string& name) {
    std::vector<std::string> paths;
    const auto collect = [](dl_phdr_info* library, size_t, void* list) {
        static_cast<std::vector<std::string>*>(list)->push_back(library->dlpi_name);
        return 0;
    };
    dl_iterate_phdr(collect, &paths);
    for (const std::string& path : paths)
        if (path.find("/" + name) != std::string::npos) return path;
    return {};
}

// Tells two builds of a loaded library apart, as its version does not.
inline std::string BuildOf(const std::string& name) {
    struct stat file;
    if (stat(LoadedLibrary(name).c_str(), &file)) return "";
    return std::to_string(file.st_size) + " " + std::to_string(file.st_mtime);
}

// The GPU that Arm NN would take: the first one of the first platform.
struct OpenCl {
    // How far the search came: "no library", "no link", "no platform", "no gpu" or "ready".
    std::string state = "no library";
    std::string gpu, driver;

    static OpenCl Find() {
        // The Compute Library opens only these names.
        for (const char* name : {"libOpenCL.so", "libGLES_mali.so", "libmali.so"})
            if (void* library = dlopen(name, RTLD_LAZY)) return Ask(library);
        return {dlopen("libOpenCL.so.1", RTLD_LAZY) ? "no link" : "no library", "", ""};
    }

private:
    // OpenCL's own numbers and signatures, so that its headers are not needed.
    static constexpr uint64_t kGpu = 4;
    static constexpr unsigned kDeviceName = 0x102B, kDriverVersion = 0x102D, kDeviceVersion = 0x102F;
    using ListPlatforms = int (*)(unsigned, void**, unsigned*);
    using ListDevices = int (*)(void*, uint64_t, unsigned, void**, unsigned*);
    using DeviceInfo = int (*)(void*, unsigned, size_t, void*, size_t*);

    static OpenCl Ask(void* library) {
        const auto platforms = reinterpret_cast<ListPlatforms>(dlsym(library, "clGetPlatformIDs"));
        const auto devices = reinterpret_cast<ListDevices>(dlsym(library, "clGetDeviceIDs"));
        const auto info = reinterpret_cast<DeviceInfo>(dlsym(library, "clGetDeviceInfo"));
        void* platform = nullptr;
        void* device = nullptr;
        if (!platforms || !devices || platforms(1, &platform, nullptr) || !platform) return {"no platform", "", ""};
        if (!info || devices(platform, kGpu, 1, &device, nullptr) || !device) return {"no gpu", "", ""};
        const auto text = [&](unsigned what) {
            char answer[1024] = "";
            info(device, what, sizeof answer - 1, answer, nullptr);
            return std::string(answer);
        };
        return {"ready", text(kDeviceName), text(kDeviceVersion) + " " + text(kDriverVersion)};
    }
};

}  // namespace armconv
