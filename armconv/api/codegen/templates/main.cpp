// The start of an application. README.md has its options.
#include "model.hpp"
#include "self_test.hpp"

#include <iostream>
#include <sstream>

// Your code goes here. Set and Get take real values, and `values` holds the stored ones.
void Use(Model& model) {
$fill_inputs
    model.Run();
$print_outputs
}

struct Arguments {
    LoadOptions load = DefaultLoadOptions();
    std::string folder = ".";
    bool onlySelfTest = false;
};

Arguments ParseArguments(const std::vector<std::string>& words) {
    Arguments arguments;
    const std::string programFolder = words[0].substr(0, words[0].find_last_of('/') + 1) + ".";
    if (std::ifstream(programFolder + "/model.armnn")) arguments.folder = programFolder;
    bool namesCache = false;
    for (size_t index = 1; index < words.size(); ++index) {
        const std::string& flag = words[index];
        const bool hasValue = index + 1 < words.size();
        if (flag == "--self-test") arguments.onlySelfTest = true;
        else if (flag == "--fast-math") arguments.load.fastMath = true;
        else if (flag == "--fp16-turbo") arguments.load.fp16Turbo = true;
        else if (flag == "--threads" && hasValue) arguments.load.threads = std::stoul(words[++index]);
        else if (flag == "--folder" && hasValue) arguments.folder = words[++index];
        else if (flag == "--kernel-cache" && hasValue) {
            arguments.load.kernelCache = words[++index];
            namesCache = true;
        } else if (flag == "--backends" && hasValue) {
            arguments.load.backends.clear();
            std::istringstream list(words[++index]);
            for (std::string backend; std::getline(list, backend, ',');) arguments.load.backends.push_back(backend);
        } else throw std::runtime_error(flag + " is not an option, or lacks its value; see README.md");
    }
    if (!namesCache) arguments.load.kernelCache = arguments.folder + "/gpu-kernels.cache";
    return arguments;
}

int main(int argc, char** argv) {
    try {
        const Arguments arguments = ParseArguments({argv, argv + argc});
        Model model(arguments.folder + "/model.armnn", arguments.load);
        if (!SelfTest(model, arguments.folder + "/sample", arguments.load)) return 1;
        if (!arguments.onlySelfTest) Use(model);
    } catch (const std::exception& error) {
        std::cerr << "Error: " << error.what() << "\n";
        return 2;
    }
}
