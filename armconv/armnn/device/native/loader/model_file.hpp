// What Arm NN does not tell of a .armnn file: the names of its inputs and outputs, and armconv's record.
#pragma once

#include "json.hpp"

#include <cerrno>
#include <cstring>

namespace armconv {

struct BindingName {
    std::string name;
    int32_t id;
};

class ModelFile {
public:
    Bytes bytes;
    // In the order of the file's layers.
    std::vector<BindingName> inputs, outputs;

    explicit ModelFile(Bytes contents) : bytes(std::move(contents)) {
        const size_t list = Child(Follow(0), kGraphLayers);
        for (size_t index = 0; index < Read<uint32_t>(list); ++index) {
            const size_t entry = Follow(list + kOffsetBytes * (1 + index));
            const auto tag = Scalar<uint8_t>(entry, kEntryTag);
            if (tag != kInputTag && tag != kOutputTag) continue;
            const size_t bindable = Child(Child(entry, kEntryLayer), kBase);
            const BindingName binding{Text(Child(bindable, kBase), kLayerName), Scalar<int32_t>(bindable, kBindingId)};
            (tag == kInputTag ? inputs : outputs).push_back(binding);
        }
    }

    static Bytes ReadBytes(const std::string& path) {
        std::error_code error;
        const auto size = fs::file_size(path, error);
        if (error) throw Error(ARMCONV_BAD_ARGUMENT, "cannot read " + path + ": " + error.message());
        Bytes contents(size);
        if (!std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(contents.data()), size))
            throw Error(ARMCONV_BAD_ARGUMENT, "cannot read " + path + ": " + std::strerror(errno));
        return contents;
    }

    std::string_view View() const { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

    // It ends the file: JSON, its length, and a mark. Without one, every key gives null.
    Json Record() const {
        const size_t ending = sizeof(uint32_t) + kRecordMark.size();
        if (bytes.size() < ending || View().substr(bytes.size() - kRecordMark.size()) != kRecordMark) return {};
        const size_t end = bytes.size() - ending;
        const size_t length = Read<uint32_t>(end);
        if (length > end) throw Json::Damaged();
        Json record = JsonReader(View().substr(end - length, length)).Read();
        if (!record["format"].IsNull() && record["format"].Number() > kRecordFormat)
            throw Error(ARMCONV_REFUSED, "its record has format " + record["format"].text + ", which needs a later armconv");
        return record;
    }

private:
    // These follow serializer/record_trailer.py, schema.py and layer_table.py.
    static constexpr std::string_view kRecordMark = "armconv:record:1";
    static constexpr int kRecordFormat = 3;
    static constexpr size_t kOffsetBytes = 4, kVtableHeaderBytes = 4;
    static constexpr size_t kGraphLayers = 0, kEntryTag = 0, kEntryLayer = 1, kBase = 0, kBindingId = 1, kLayerName = 1;
    static constexpr uint8_t kInputTag = 9, kOutputTag = 11;

    void Require(bool isSound) const {
        if (!isSound) throw Error(ARMCONV_REFUSED, "this is not a .armnn file, or it is damaged");
    }

    template <class T> T Read(size_t position) const {
        Require(position <= bytes.size() && sizeof(T) <= bytes.size() - position);
        T value;
        std::memcpy(&value, &bytes[position], sizeof value);
        return value;
    }

    size_t Follow(size_t position) const { return position + Read<uint32_t>(position); }

    // Where a table's field is, or 0 if it is left out.
    size_t Field(size_t table, size_t number) const {
        const size_t vtable = table - Read<int32_t>(table);
        const size_t entry = kVtableHeaderBytes + number * sizeof(uint16_t);
        const size_t offset = entry < Read<uint16_t>(vtable) ? Read<uint16_t>(vtable + entry) : 0;
        return offset ? table + offset : 0;
    }

    template <class T> T Scalar(size_t table, size_t number) const {
        return Field(table, number) ? Read<T>(Field(table, number)) : 0;
    }

    size_t Child(size_t table, size_t number) const {
        Require(Field(table, number));
        return Follow(Field(table, number));
    }

    std::string Text(size_t table, size_t number) const {
        if (!Field(table, number)) return "";
        const size_t start = Child(table, number);
        const size_t length = Read<uint32_t>(start);
        return std::string(View().substr(start + kOffsetBytes, length));
    }
};

}  // namespace armconv
