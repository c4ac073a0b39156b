// Keeps the kernels that GpuAcc compiles for a network, so that later loads are quick. It works from Arm NN 21.02 on.
#pragma once

#include "basics.hpp"

namespace armconv {

// Arm NN fails on a cache that is cut short. So the file ends with a digest of the rest, which Arm NN does not read.
// A folder that cannot be written only leaves the loads slow.
class KernelCache {
public:
    // An empty path turns it off.
    explicit KernelCache(const fs::path& path) : m_Path(path), m_IsNew(!path.empty() && !IsWhole(ReadText(path))) {
        if (!m_IsNew) return;
        // Arm NN writes only into a file that exists.
        m_Draft = PartialPath(path.string() + ".new");
        WriteText(m_Draft, "");
    }

    KernelCache(const KernelCache&) = delete;
    ~KernelCache() { unlink(m_Draft.c_str()); }

    // Arm NN's CachedNetworkFilePath and SaveCachedNetwork.
    std::string Path() const { return m_IsNew ? m_Draft : m_Path; }
    bool IsNew() const { return m_IsNew; }

    // After a load.
    void Keep() const {
        const std::string kernels = m_IsNew ? ReadText(m_Draft) : "";
        if (!kernels.empty()) WriteText(m_Path, kernels + "\n" + Digest(kernels));
    }

private:
    static bool IsWhole(std::string_view contents) {
        const size_t end = contents.rfind('\n');
        return end != contents.npos && contents.substr(end + 1) == Digest(contents.substr(0, end));
    }

    fs::path m_Path, m_Draft;
    bool m_IsNew;
};

}  // namespace armconv
