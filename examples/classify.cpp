// Runs edges.armnn on a striped picture. On the device:
//   g++ -std=c++17 classify.cpp -larmnn -larmnnSerializer -o classify && ./classify edges.armnn
#include <armnn/ArmNN.hpp>
#include <armnnDeserializer/IDeserializer.hpp>

#include <fstream>
#include <iostream>

int main(int, char** argv) {
    std::vector<float> picture(16 * 16), direction(2);
    for (size_t pixel = 0; pixel < picture.size(); ++pixel) picture[pixel] = pixel / 64 % 2;

    std::ifstream file(argv[1], std::ios::binary);
    auto reader = armnnDeserializer::IDeserializer::Create();
    auto network = reader->CreateNetworkFromBinary(file);
    auto runtime = armnn::IRuntime::Create({});
    armnn::NetworkId id;
    runtime->LoadNetwork(id, armnn::Optimize(*network, {"CpuAcc", "CpuRef"}, runtime->GetDeviceSpec()));

    auto in = reader->GetNetworkInputBindingInfo(0, "picture");
    auto out = reader->GetNetworkOutputBindingInfo(0, "direction");
    in.m_TensorInfo.SetConstant(true);  // from Arm NN 21.11 on
    runtime->EnqueueWorkload(id, {{in.m_BindingId, {in.m_TensorInfo, picture.data()}}},
                             {{out.m_BindingId, {out.m_TensorInfo, direction.data()}}});

    std::cout << "horizontal " << direction[0] << ", vertical " << direction[1] << "\n";
}
