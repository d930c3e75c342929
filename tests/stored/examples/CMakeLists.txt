# A project of its own that tests its kernels with ctest, on the emulator and on a GPU if there is one.
cmake_minimum_required(VERSION 3.22)
project(my_kernels LANGUAGES CXX)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
enable_testing()

if(CONFORMANCE_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(conformance GIT_REPOSITORY "${CONFORMANCE_GIT_URL}" GIT_TAG HEAD)
  FetchContent_MakeAvailable(conformance)
else()
  find_package(conformance REQUIRED)
endif()

# A kernel for one of the bundled operators, over the bundled cases.
conformance_add_kernel_test(gated_add SOURCES cuda_plugin.cu ARGS --case gated_add --skip-tag huge)

# An operator of this project's own: its reference, its kernel and its cases.
conformance_add_reference(swiglu_reference swiglu/reference.cpp)
conformance_add_kernel_test(swiglu SOURCES swiglu/kernel.cu CASES swiglu/cases.json REFERENCES swiglu_reference)

# A reference alone, for an implementation in Python.
conformance_add_reference(projection_reference projection/reference.cpp)
