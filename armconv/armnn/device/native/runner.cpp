// Runs .armnn files for armconv/armnn/device/runner.py, in a process of its own.
//
// It answers requests on standard input, and ends as soon as that input closes. A message is a line with the sizes of
// its fields, and then their bytes. A reply starts with an armconv_status and, after a failure, its reason.
#include "loader/session.hpp"

#include <armnn/IProfiler.hpp>

#include <poll.h>
#include <sys/resource.h>

#include <iostream>
#include <thread>

namespace {

using namespace armconv;
using Field = Bytes;
using Message = std::vector<Field>;

Field ToField(const std::string& text) { return Field(text.begin(), text.end()); }
std::string ToText(const Field& field) { return std::string(field.begin(), field.end()); }
int ToNumber(const Field& field) { return std::stoi(ToText(field)); }

Field ToField(Clock::time_point moment) {
    return ToField(std::to_string(std::chrono::duration_cast<std::chrono::nanoseconds>(moment.time_since_epoch()).count()));
}

Message Receive() {
    std::string sizes;
    if (!std::getline(std::cin, sizes)) _exit(0);
    Message message;
    std::istringstream numbers(sizes);
    for (size_t size; numbers >> size;) {
        message.emplace_back(size);
        if (!std::cin.read(reinterpret_cast<char*>(message.back().data()), size)) _exit(0);
    }
    return message;
}

void Send(FILE* replies, const Message& message) {
    for (const Field& field : message) std::fprintf(replies, "%zu ", field.size());
    std::fputc('\n', replies);
    for (const Field& field : message) std::fwrite(field.data(), 1, field.size(), replies);
    std::fflush(replies);
}

void ExitWhenInputCloses() {
    pollfd input{STDIN_FILENO, POLLRDHUP, 0};
    while (poll(&input, 1, -1) < 0) {}
    _exit(0);
}

Field Describe(const Binding& binding) {
    std::string text = std::to_string(binding.id) + " " + armnn::GetDataTypeName(binding.info.GetDataType());
    for (unsigned axis = 0; axis < binding.info.GetNumDimensions(); ++axis) text += " " + std::to_string(binding.info.GetShape()[axis]);
    return ToField(text);
}

// The values of a tensor, or null for an empty field.
const void* Values(const Field& field, const armnn::TensorInfo& info) {
    if (!field.empty() && field.size() != info.GetNumBytes())
        throw std::runtime_error("an input takes " + std::to_string(info.GetNumBytes()) + " bytes");
    return field.empty() ? nullptr : field.data();
}

// It holds either a network, which is a file as it is, or a session, which follows the file's record.
class Server {
public:
    // The alarm's signal ends the runner, which is how the client learns of a hang.
    void LimitRequest() const { alarm(m_TimeoutSeconds); }
    // A connection can die without closing. But a session may be idle for any time, and leaves that case to sshd.
    void LimitWait() const { alarm(m_Session ? 0 : m_IdleSeconds); }

    Message Answer(Message& request) {
        const std::string verb = ToText(request.at(0));
        if (verb == "start") return Start(request);
        if (verb == "installation") return Installation();
        if (verb == "load") return Load(request);
        if (verb == "infer") return Infer(request);
        if (verb == "start profiler") return StartProfiler();
        if (verb == "profile") return Profile();
        if (verb == "memory") return {ToField(ReadText("/proc/self/status")), ToField(ReadText("/proc/self/smaps"))};
        if (verb == "unload") return Unload();
        if (verb == "open") return Open(request);
        if (verb == "run") return Run(request);
        if (verb == "set") return Set(request);
        if (verb == "get") return Get(request);
        if (verb == "reset") return Reset();
        if (verb == "finish gpu tuning") return FinishGpuTuning();
        if (verb == "keep tuning") return KeepTuning(request);
        throw std::runtime_error("unknown request: " + verb);
    }

private:
    // TIMEOUT_SECONDS IDLE_SECONDS TIME_GPU_KERNELS GPU_TUNING_LEVEL [GPU_TUNING] -> DESCRIPTION
    Message Start(const Message& request) {
        m_TimeoutSeconds = ToNumber(request.at(1));
        m_IdleSeconds = ToNumber(request.at(2));
        RuntimeOptions options{ToNumber(request.at(3)) != 0, ToNumber(request.at(4)), std::nullopt};
        if (request.size() > 5) options.gpuTuning = ToText(request[5]);
        return {ToField(Runtime::Get(options).Describe())};
    }

    // -> OPENCL_STATE HAS_GPU_BACKEND POINTER_BITS
    static Message Installation() {
        return {ToField(OpenCl::Find().state), ToField(JsonBoolean(Runtime::IsGpuAccInstalled())),
                ToField(std::to_string(8 * sizeof(void*)))};
    }

    // FILE BACKENDS FAST_MATH FP16_TURBO THREADS DESCRIBE
    //   -> START END (of optimizing) START END (of loading) NETWORK_AS_DOT INPUT_COUNT [ID_TYPE_AND_SHAPE]...
    Message Load(Message& request) {
        Unload();
        LoadOptions options;
        options.backends = Split(ToText(request.at(2)), ',');
        options.fastMath = ToNumber(request.at(3));
        options.fp16Turbo = ToNumber(request.at(4));
        options.threads = ToNumber(request.at(5));
        options.describe = ToNumber(request.at(6));
        ModelFile file(std::move(request.at(1)));
        const Network& network = m_Network.emplace(Runtime::Get().Armnn(), file, options);
        Message reply{ToField(network.optimizing.start), ToField(network.optimizing.end),
                      ToField(network.loading.start),    ToField(network.loading.end),
                      ToField(network.dot),              ToField(std::to_string(network.inputs.size()))};
        for (const Binding& input : network.inputs) reply.push_back(Describe(input));
        for (const Binding& output : network.outputs) reply.push_back(Describe(output));
        return reply;
    }

    // [INPUT]... -> START END [OUTPUT]...
    Message Infer(const Message& request) {
        Network& network = m_Network.value();
        return Call(network, request, std::string(network.outputs.size(), '1'));
    }

    // [INPUT]... WANTED -> START END [OUTPUT]...
    // WANTED has a 1 or a 0 for each output. The field of an input that is not given is empty, as is an unwanted output's.
    Message Run(const Message& request) { return Call(m_Session.value(), request, ToText(request.back())); }

    template <class Loaded> static Message Call(Loaded& loaded, const Message& request, const std::string& wanted) {
        std::vector<const void*> inputs;
        for (const auto& input : loaded.inputs) inputs.push_back(Values(request.at(1 + inputs.size()), input.info));
        Message reply(2 + loaded.outputs.size());
        std::vector<void*> outputs;
        for (const auto& output : loaded.outputs) {
            Field& values = reply[2 + outputs.size()];
            if (wanted.at(outputs.size()) == '1') values.resize(output.info.GetNumBytes());
            outputs.push_back(values.empty() ? nullptr : values.data());
        }
        const Interval interval = loaded.Run(inputs.data(), outputs.data());
        reply[0] = ToField(interval.start);
        reply[1] = ToField(interval.end);
        return reply;
    }

    std::shared_ptr<armnn::IProfiler> Profiler() { return Runtime::Get().Armnn().GetProfiler(m_Network.value().Id()); }

    Message StartProfiler() {
        Profiler()->EnableProfiling(true);
        return {};
    }

    // -> EVENTS
    Message Profile() {
        std::ostringstream events;
        Profiler()->Print(events);
        Profiler()->EnableProfiling(false);
        return {ToField(events.str())};
    }

    Message Unload() {
        m_Network.reset();
        m_Session.reset();
        return {};
    }

    // FILE OPTIONS -> DESCRIPTION
    Message Open(Message& request) {
        Unload();
        return {ToField(m_Session.emplace(std::move(request.at(1)), ToText(request.at(2))).description)};
    }

    // INPUT_INDEX VALUES ->
    Message Set(const Message& request) {
        const int index = ToNumber(request.at(1));
        m_Session.value().Set(index, Values(request.at(2), m_Session.value().inputs.at(index).info));
        return {};
    }

    // INPUT_INDEX -> VALUES
    Message Get(const Message& request) {
        const int index = ToNumber(request.at(1));
        Message reply{Field(m_Session.value().inputs.at(index).info.GetNumBytes())};
        m_Session->Get(index, reply[0].data());
        return reply;
    }

    Message Reset() {
        m_Session.value().Reset();
        return {};
    }

    // -> GPU_TUNING. It is the last request.
    Message FinishGpuTuning() {
        Unload();
        return {ToField(Runtime::Get().FinishGpuTuning())};
    }

    // FILE OPTIONS GPU_TUNING -> FOLDER
    static Message KeepTuning(const Message& request) {
        const Field& file = request.at(1);
        const fs::path folder = Runtime::Get().FolderFor({reinterpret_cast<const char*>(file.data()), file.size()});
        if (!WriteText(folder / kGpuTuning, ToText(request.at(3))) || !WriteText(folder / kTunedOptions, ToText(request.at(2))))
            throw Error(ARMCONV_DEVICE_ERROR, "cannot write " + folder.string() + "; set ARMCONV_TUNING to another folder");
        return {ToField(folder.string())};
    }

    // Until "start" sets them.
    unsigned m_TimeoutSeconds = 3600;
    unsigned m_IdleSeconds = 3600;
    std::optional<Network> m_Network;
    std::optional<Session> m_Session;
};

}  // namespace

// With any argument it only shows that it still finds its libraries.
int main(int argc, char**) {
    if (argc > 1) return 0;
    const rlimit noCoreDump{0, 0};
    setrlimit(RLIMIT_CORE, &noCoreDump);
    std::thread(ExitWhenInputCloses).detach();

    // A driver may print, and that must not get among the replies.
    FILE* replies = fdopen(dup(STDOUT_FILENO), "w");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    std::fputs("\narmconv runner\n", replies);
    std::fflush(replies);

    for (Server server;;) {
        server.LimitWait();
        Message request = Receive();
        server.LimitRequest();
        Message reply;
        const armconv_status status = Guarded([&] { reply = server.Answer(request); });
        server.LimitWait();
        reply.insert(reply.begin(), {ToField(std::to_string(status)), ToField(Log())});
        Send(replies, reply);
    }
}
