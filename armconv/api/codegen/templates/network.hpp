// A session of loader/armconv.h as a C++ class, which throws where that returns a status.
#pragma once

#include "loader/armconv.h"
#include "tensor.hpp"

#include <fstream>
#include <memory>
#include <stdexcept>

class Network {
public:
    // armconv.h lists the options.
    Network(const std::string& path, const std::string& options) {
        armconv_session* session = nullptr;
        Check(armconv_open(path.c_str(), options.c_str(), &session));
        m_Session.reset(session);
    }

    // The tensors are in the file's order. One that is state may be null.
    void Run(const std::vector<AnyTensor*>& inputs, const std::vector<AnyTensor*>& outputs) {
        Check(armconv_run(Session(), Pointers(inputs, armconv_input).data(), Pointers(outputs, armconv_output).data()));
    }

    void Reset() { Check(armconv_reset(Session())); }

    // JSON with the options in use, and how many layers each backend took.
    std::string Describe() const { return armconv_describe(Session()); }

    // For the other functions of armconv.h.
    armconv_session* Session() const { return m_Session.get(); }

private:
    static void Check(armconv_status status) {
        if (status != ARMCONV_OK) throw std::runtime_error(armconv_error());
    }

    // The file may have been replaced since the program was built.
    std::vector<void*> Pointers(const std::vector<AnyTensor*>& tensors, decltype(armconv_input) inFile) const {
        std::vector<void*> pointers;
        for (AnyTensor* tensor : tensors) {
            const armconv_tensor* expected = inFile(Session(), pointers.size());
            if (tensor && (!expected || expected->bytes != tensor->Bytes()))
                throw std::runtime_error(tensor->name + " has another size in the file");
            pointers.push_back(tensor ? tensor->Data() : nullptr);
        }
        if (inFile(Session(), pointers.size())) throw std::runtime_error("the file has more inputs or outputs");
        return pointers;
    }

    std::unique_ptr<armconv_session, decltype(&armconv_close)> m_Session{nullptr, armconv_close};
};
