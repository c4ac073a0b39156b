cmake_minimum_required(VERSION 3.13)
project(starter CXX)
set(CMAKE_CXX_STANDARD 17)

# If Arm NN is in a folder of its own: cmake -DCMAKE_PREFIX_PATH=FOLDER
find_path(ARMNN_INCLUDE_DIR armnn/ArmNN.hpp)
find_library(ARMNN_LIBRARY armnn)
find_library(ARMNN_READER_LIBRARY NAMES armnnSerializer armnnDeserializer)
if(NOT ARMNN_INCLUDE_DIR OR NOT ARMNN_LIBRARY OR NOT ARMNN_READER_LIBRARY)
  message(FATAL_ERROR "Arm NN was not found. On Debian and Ubuntu: sudo apt-get install libarmnn-dev")
endif()
find_package(Threads REQUIRED)

# With -DBUILD_SHARED_LIBS=ON this is libarmconv.so, for any language that can call loader/armconv.h.
add_library(armconv loader/armconv.cpp)
target_include_directories(armconv SYSTEM PRIVATE "${ARMNN_INCLUDE_DIR}")
target_link_libraries(armconv PRIVATE "${ARMNN_LIBRARY}" "${ARMNN_READER_LIBRARY}" Threads::Threads ${CMAKE_DL_LIBS})

add_executable(starter main.cpp)
target_link_libraries(starter armconv)

# The program looks for these beside itself.
file(COPY model.armnn sample DESTINATION "${CMAKE_CURRENT_BINARY_DIR}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS model.armnn)

# cmake --build build --target run. With the emulator's toolchain file, CMake starts the program in the emulator.
add_custom_target(run COMMAND starter WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}" USES_TERMINAL)

enable_testing()
add_test(NAME self_test COMMAND starter --self-test)
