// The functions of armconv.h. No exception leaves them.
#include "session.hpp"

using armconv::Guarded;

struct armconv_session {
    armconv::Session session;
    std::vector<armconv_tensor> inputs = ForC(session.inputs), outputs = ForC(session.outputs);

    armconv_session(armconv::Bytes file, const char* options) : session(std::move(file), options ? options : "") {}

    static std::vector<armconv_tensor> ForC(const std::vector<armconv::Tensor>& tensors) {
        std::vector<armconv_tensor> described;
        for (const armconv::Tensor& each : tensors)
            described.push_back({each.name.c_str(), armnn::GetDataTypeName(each.info.GetDataType()), each.shape.size(),
                                 each.shape.data(), each.info.GetNumBytes(), each.Scale(), each.Offset(),
                                 each.partner != nullptr});
        return described;
    }
};

const char* armconv_error(void) { return armconv::Log().c_str(); }

armconv_status armconv_device(const char** description) {
    return Guarded([&] {
        const armconv::Runtime& runtime = armconv::Runtime::Get();
        static const std::string text = runtime.Describe();
        *description = text.c_str();
    });
}

armconv_status armconv_open(const char* path, const char* options, armconv_session** session) {
    return Guarded([&] { *session = new armconv_session(armconv::ModelFile::ReadBytes(path), options); });
}

armconv_status armconv_open_bytes(const void* file, size_t size, const char* options, armconv_session** session) {
    const auto first = static_cast<const uint8_t*>(file);
    return Guarded([&] { *session = new armconv_session({first, first + size}, options); });
}

void armconv_close(armconv_session* session) {
    if (!session) return;
    Guarded([&] {
        // After a fork, unloading could wait for threads that are gone.
        armconv::Runtime::Get().RefuseFork();
        delete session;
    });
}

const armconv_tensor* armconv_input(const armconv_session* session, size_t index) {
    return index < session->inputs.size() ? &session->inputs[index] : nullptr;
}

const armconv_tensor* armconv_output(const armconv_session* session, size_t index) {
    return index < session->outputs.size() ? &session->outputs[index] : nullptr;
}

const char* armconv_describe(const armconv_session* session) { return session->session.description.c_str(); }

armconv_status armconv_run(armconv_session* session, const void* const* inputs, void* const* outputs) {
    return Guarded([&] { session->session.Run(inputs, outputs); });
}

armconv_status armconv_set(armconv_session* session, size_t input, const void* values) {
    return Guarded([&] { session->session.Set(input, values); });
}

armconv_status armconv_get(armconv_session* session, size_t input, void* values) {
    return Guarded([&] { session->session.Get(input, values); });
}

armconv_status armconv_reset(armconv_session* session) {
    return Guarded([&] { session->session.Reset(); });
}
