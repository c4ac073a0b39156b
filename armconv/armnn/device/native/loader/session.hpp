// A loaded file, used as its record says: its state is fed back, and its integers must keep to their ranges.
#pragma once

#include "choosing.hpp"
#include "tensor.hpp"

#include <utility>

namespace armconv {

class Session {
public:
    std::vector<Tensor> inputs, outputs;
    // As armconv_describe gives it.
    std::string description;

    Session(Bytes contents, const std::string& options) {
        const Settings given = ParseSettings(options);
        ModelFile file(std::move(contents));
        const Json record = file.Record();
        const std::lock_guard lock(m_Runtime.exclusive);
        const Choice choice = ChooseOptions(m_Runtime, file, record, given);
        // Even a load that fails may have set them.
        if (choice.options.threads) m_Runtime.threads = choice.options.threads;
        auto network = std::make_unique<Network>(m_Runtime.Armnn(), file, choice.options);
        inputs = Tensors(network->inputs, "input");
        outputs = Tensors(network->outputs, "output");
        Follow(record);
        Reset();
        description = Describe(choice, std::exchange(network->dot, std::string()));
        m_UsesCpuAcc = choice.options.Uses("CpuAcc");
        m_UsesGpu = choice.options.Uses("GpuAcc");
        m_Runtime.networksOnCpuAcc += m_UsesCpuAcc;
        m_Network = std::move(network);
    }

    ~Session() {
        const std::lock_guard lock(m_Runtime.exclusive);
        m_Network.reset();
        m_Runtime.networksOnCpuAcc -= m_UsesCpuAcc;
    }

    Interval Run(const void* const* given, void* const* wanted) {
        m_Runtime.RefuseFork();
        const std::lock_guard lock(m_Turn);
        std::vector<const void*> fed;
        for (const Tensor& input : inputs) {
            const void* values = *given++;
            fed.push_back(values ? values : Held(input).data());
            input.CheckRange(fed.back());
        }
        std::vector<void*> fetched;
        for (Tensor& output : outputs) {
            void* values = output.partner ? nullptr : wanted[fetched.size()];
            if (!values) output.held.resize(output.info.GetNumBytes());
            fetched.push_back(values ? values : output.held.data());
        }
        const Interval interval = Enqueue(fed, fetched);
        for (size_t index = 0; index < outputs.size(); ++index) outputs[index].CheckFit(fetched[index]);
        for (size_t index = 0; index < outputs.size(); ++index) Finish(outputs[index], fetched[index], wanted[index]);
        return interval;
    }

    void Set(size_t index, const void* values) {
        const std::lock_guard lock(m_Turn);
        Input(index).CheckRange(values);
        Input(index).Hold(values);
    }

    void Get(size_t index, void* values) {
        const std::lock_guard lock(m_Turn);
        const Bytes& held = Held(Input(index));
        std::memcpy(values, held.data(), held.size());
    }

    void Reset() {
        const std::lock_guard lock(m_Turn);
        for (Tensor& input : inputs)
            if (input.partner) input.HoldInitial();
    }

private:
    Tensor& Input(size_t index) {
        if (index >= inputs.size()) throw Error(ARMCONV_BAD_ARGUMENT, "there is no input " + std::to_string(index));
        return inputs[index];
    }

    static const Bytes& Held(const Tensor& input) {
        if (input.held.empty()) throw Error(ARMCONV_BAD_ARGUMENT, "no value was given for the input '" + input.name + "'");
        return input.held;
    }

    Interval Enqueue(const std::vector<const void*>& fed, const std::vector<void*>& fetched) {
        std::unique_lock gpu(m_Runtime.exclusive, std::defer_lock);
        if (m_UsesGpu) gpu.lock();
        return m_Network->Run(fed.data(), fetched.data());
    }

    static void Finish(Tensor& output, void* fetched, void* wanted) {
        const size_t size = output.info.GetNumBytes();
        const auto bytes = static_cast<uint8_t*>(fetched);
        // CpuAcc and GpuAcc store true as 255.
        if (output.info.GetDataType() == armnn::DataType::Boolean)
            std::transform(bytes, bytes + size, bytes, [](uint8_t byte) { return byte != 0; });
        if (!output.partner) return;
        if (wanted) std::memcpy(wanted, fetched, size);
        output.held.swap(output.partner->held);
    }

    // A binding without a name, or with an earlier one's, gets its id added, as it does in armconv's reader.
    static std::vector<Tensor> Tensors(const std::vector<Binding>& bindings, const std::string& side) {
        std::vector<Tensor> tensors;
        for (const Binding& binding : bindings) {
            Tensor tensor;
            tensor.name = binding.name;
            if (binding.name.empty() || Find(tensors, binding.name))
                tensor.name = (binding.name.empty() ? side : binding.name) + "_" + std::to_string(binding.id);
            tensor.info = binding.info;
            for (unsigned axis = 0; axis < binding.info.GetNumDimensions(); ++axis)
                tensor.shape.push_back(binding.info.GetShape()[axis]);
            tensors.push_back(tensor);
        }
        return tensors;
    }

    static Tensor* Find(std::vector<Tensor>& tensors, const std::string& name) {
        for (Tensor& tensor : tensors)
            if (tensor.name == name) return &tensor;
        return nullptr;
    }

    void Follow(const Json& record) {
        const Json& maxLength = record["provenance"]["max_length"];
        for (Tensor& output : outputs) {
            const Json& origin = record["output_origins"][output.name];
            const bool isNeededLength = (origin.isString ? origin.text : output.name) == "needed_length";
            if (isNeededLength && !maxLength.IsNull() && output.Type() == "Signed32") output.room = maxLength.Number();
        }
        for (Tensor& input : inputs) {
            if (const Json& range = record["ranges"][input.name]; !range.IsNull())
                input.range = {range["low"].Number(), range["high"].Number()};
            const Json& state = record["states"][input.name];
            Tensor* output = state.IsNull() ? nullptr : Find(outputs, state["output"].text);
            if (!output) continue;
            for (const Json& number : state["initial"].items) input.initial.push_back(number.Number());
            const bool areAlike = output->shape == input.shape && output->Type() == input.Type() &&
                                  output->Scale() == input.Scale() && output->Offset() == input.Offset();
            const bool fitsInitial = input.initial.size() <= 1 || input.initial.size() == input.info.GetNumElements();
            if (output->partner || !areAlike || !fitsInitial) throw Json::Damaged();
            input.partner = output;
            output->partner = &input;
        }
    }

    std::string Describe(const Choice& choice, const std::string& dot) const {
        const auto all = [](const std::vector<Tensor>& tensors) {
            std::vector<std::string> items;
            for (const Tensor& tensor : tensors) items.push_back(tensor.Describe());
            return JsonArray(items);
        };
        const LoadOptions& options = choice.options;
        return JsonObject({{"inputs", all(inputs)},
                           {"outputs", all(outputs)},
                           {"backends", JsonString(Join(options.backends, ","))},
                           {"fast_math", JsonBoolean(options.fastMath)},
                           {"fp16_turbo", JsonBoolean(options.fp16Turbo)},
                           {"threads", JsonNumber(options.threads)},
                           {"is_tuned", JsonBoolean(choice.isTuned)},
                           {"layers", LayersByBackend(dot)}});
    }

    // Layers that only hold or copy a tensor do not count, but their backend is listed.
    static std::string LayersByBackend(const std::string& dot) {
        const std::string typeLabel = "LayerType : ", backendLabel = "\\lBackendID : ";
        const std::set<std::string> idle = {"Input", "Output", "Constant", "MemCopy", "MemImport"};
        std::map<std::string, int> counts;
        for (size_t at = 0; (at = dot.find(backendLabel, at)) != dot.npos;) {
            const size_t type = dot.rfind(typeLabel, at) + typeLabel.size();
            const bool computes = !idle.count(dot.substr(type, at - type));
            at += backendLabel.size();
            counts[dot.substr(at, dot.find('\\', at) - at)] += computes;
        }
        std::vector<std::pair<std::string, std::string>> members;
        for (const auto& [backend, count] : counts) members.emplace_back(backend, std::to_string(count));
        return JsonObject(members);
    }

    Runtime& m_Runtime = Runtime::Get();
    std::mutex m_Turn;
    std::unique_ptr<Network> m_Network;
    bool m_UsesCpuAcc = false;
    bool m_UsesGpu = false;
};

}  // namespace armconv
