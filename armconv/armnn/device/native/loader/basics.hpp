// Errors, files and text, for the rest of the loader.
#pragma once

#include "armconv.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace armconv {

namespace fs = std::filesystem;
using Bytes = std::vector<uint8_t>;

struct Error : std::runtime_error {
    armconv_status status;

    Error(armconv_status status, const std::string& message) : std::runtime_error(message), status(status) {}
};

// Empty if there is no such file.
inline std::string ReadText(const fs::path& path) {
    std::ostringstream text;
    text << std::ifstream(path, std::ios::binary).rdbuf();
    return text.str();
}

// Where a file is written before it gets its name, so that no reader sees a part of it.
inline fs::path PartialPath(const fs::path& path) { return path.string() + ".partial-" + std::to_string(getpid()); }

// Returns whether it worked.
inline bool WriteText(const fs::path& path, const std::string& text) {
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    std::ofstream file(PartialPath(path), std::ios::binary);
    file << text;
    file.close();
    if (file) fs::rename(PartialPath(path), path, error);
    const bool isWritten = file && !error;
    fs::remove(PartialPath(path), error);
    return isWritten;
}

inline std::vector<std::string> Split(const std::string& text, char separator) {
    std::vector<std::string> parts;
    std::istringstream stream(text);
    for (std::string part; std::getline(stream, part, separator);)
        if (!part.empty()) parts.push_back(part);
    return parts;
}

inline std::string Join(const std::vector<std::string>& parts, const std::string& separator) {
    std::string text;
    for (const std::string& part : parts) text += (&part == parts.data() ? "" : separator) + part;
    return text;
}

// A name for these contents in a cache. The library's hash reads gigabytes a second.
inline std::string Digest(std::string_view contents) {
    return std::to_string(contents.size()) + "-" + std::to_string(std::hash<std::string_view>()(contents));
}

}  // namespace armconv
