// An input or an output of a session.
#pragma once

#include "json.hpp"

#include <armnn/ArmNN.hpp>
#include <armnnUtils/FloatingPointConverter.hpp>

#include <algorithm>
#include <optional>

namespace armconv {

struct Tensor {
    std::string name;
    armnn::TensorInfo info;
    std::vector<uint32_t> shape;
    // For an input, what a call takes unless it is given. For an output, where it goes if it is state or not wanted.
    Bytes held;
    // The other end, if it is state.
    Tensor* partner = nullptr;
    // Of an input, from the record.
    std::vector<double> initial;
    std::optional<std::pair<double, double>> range;
    // Of the output that tells the length which a result needed: the file's --max-length.
    std::optional<double> room;

    float Scale() const { return info.IsQuantized() ? info.GetQuantizationScale() : 1; }
    int32_t Offset() const { return info.IsQuantized() ? info.GetQuantizationOffset() : 0; }
    std::string Type() const { return armnn::GetDataTypeName(info.GetDataType()); }

    void Hold(const void* values) {
        const auto first = static_cast<const uint8_t*>(values);
        held.assign(first, first + info.GetNumBytes());
    }

    void HoldInitial() {
        const std::string type = Type();
        if (type == "Float32") Fill<float>();
        else if (type == "Float16") FillHalves();
        else if (type == "Signed64") Fill<int64_t>();
        else if (type == "Signed32") Fill<int32_t>();
        else if (type == "QSymm16" || type == "QSymmS16") Fill<int16_t>();
        else if (type == "QAsymmS8" || type == "QSymmS8") Fill<int8_t>();
        else Fill<uint8_t>();
    }

    void CheckRange(const void* values) const {
        if (!range) return;
        if (info.GetDataType() == armnn::DataType::Signed32) CheckRangeOf(static_cast<const int32_t*>(values));
        else if (Type() == "Signed64") CheckRangeOf(static_cast<const int64_t*>(values));
    }

    void CheckFit(const void* values) const {
        if (!room) return;
        const int32_t needed = *static_cast<const int32_t*>(values);
        if (needed <= *room) return;
        throw Error(ARMCONV_BAD_ARGUMENT, "the result did not fit: these inputs need a length of " + std::to_string(needed) +
                                              ", and the file has room for " + JsonNumber(*room) +
                                              ". Give it shorter inputs, or convert with --max-length " +
                                              std::to_string(needed) + " or more");
    }

    std::string Describe() const {
        std::vector<std::string> sizes;
        for (const uint32_t size : shape) sizes.push_back(std::to_string(size));
        return JsonObject({{"name", JsonString(name)},
                           {"type", JsonString(Type())},
                           {"shape", JsonArray(sizes)},
                           {"scale", JsonNumber(Scale())},
                           {"offset", JsonNumber(Offset())},
                           {"range", range ? JsonArray({JsonNumber(range->first), JsonNumber(range->second)}) : "null"},
                           {"is_state", JsonBoolean(partner)}});
    }

private:
    template <class T> std::vector<T> InitialValues() const {
        std::vector<T> values(initial.begin(), initial.end());
        values.resize(info.GetNumElements(), values.empty() ? T(Offset()) : T(initial[0]));
        return values;
    }

    template <class T> void Fill() { Hold(InitialValues<T>().data()); }

    void FillHalves() {
        held.resize(info.GetNumBytes());
        const std::vector<float> values = InitialValues<float>();
        armnnUtils::FloatingPointConverter::ConvertFloat32To16(values.data(), values.size(), held.data());
    }

    template <class T> void CheckRangeOf(const T* values) const {
        const auto [lowest, highest] = std::minmax_element(values, values + info.GetNumElements());
        if (range->first <= *lowest && *highest <= range->second) return;
        throw Error(ARMCONV_BAD_ARGUMENT,
                    std::string(partner ? "the state '" : "the input '") + name + "' holds " +
                        std::to_string(*lowest < range->first ? *lowest : *highest) + ", but the file is only right from " +
                        JsonNumber(range->first) + " to " + JsonNumber(range->second) +
                        (partner ? "; reset the session to start again" : ""));
    }
};

}  // namespace armconv
