// What Arm NN's ArmnnConverter does for a TFLite model: tflite_converter MODEL.tflite OUT.armnn
#include <armnnSerializer/ISerializer.hpp>
#include <armnnTfLiteParser/ITfLiteParser.hpp>

#include <fstream>
#include <iostream>

int main(int, char** argv) {
    try {
        auto parser = armnnTfLiteParser::ITfLiteParser::Create();
        auto network = parser->CreateNetworkFromBinaryFile(argv[1]);
        auto serializer = armnnSerializer::ISerializer::Create();
        serializer->Serialize(*network);
        std::ofstream file(argv[2], std::ios::binary);
        return !serializer->SaveSerializedToStream(file);
    } catch (const std::exception& error) {
        std::cerr << error.what() << "\n";
        return 1;
    }
}
