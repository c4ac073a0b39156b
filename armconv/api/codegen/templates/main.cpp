// The start of an application. README.md has its options.
#include "model.hpp"
#include "self_test.hpp"

#include <iostream>

// Your code goes here. Set and Get take real values, and `values` holds the stored ones.
void Use(Model& model) {
$fill_inputs
    model.Run();
$print_outputs
}

struct Arguments {
    std::string load = kLoadOptions;
    std::string folder = ".";
    bool onlySelfTest = false;
};

Arguments ParseArguments(const std::vector<std::string>& words) {
    Arguments arguments;
    const std::string programFolder = words[0].substr(0, words[0].find_last_of('/') + 1) + ".";
    if (std::ifstream(programFolder + "/model.armnn")) arguments.folder = programFolder;
    for (size_t index = 1; index < words.size(); ++index) {
        const std::string& flag = words[index];
        const bool hasValue = index + 1 < words.size();
        if (flag == "--self-test") arguments.onlySelfTest = true;
        else if (flag == "--fast-math") arguments.load += " fast_math=1";
        else if (flag == "--fp16-turbo") arguments.load += " fp16_turbo=1";
        else if (flag == "--threads" && hasValue) arguments.load += " threads=" + words[++index];
        else if (flag == "--backends" && hasValue) arguments.load += " backends=" + words[++index];
        else if (flag == "--folder" && hasValue) arguments.folder = words[++index];
        else throw std::runtime_error(flag + " is not an option, or lacks its value; see README.md");
    }
    return arguments;
}

int main(int argc, char** argv) {
    try {
        const Arguments arguments = ParseArguments({argv, argv + argc});
        Model model(arguments.folder + "/model.armnn", arguments.load);
        if (!SelfTest(model, arguments.folder + "/sample")) return 1;
        if (!arguments.onlySelfTest) Use(model);
    } catch (const std::exception& error) {
        std::cerr << "Error: " << error.what() << "\n";
        return 2;
    }
}
