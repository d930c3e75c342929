cmake_minimum_required(VERSION 3.22)
project(conformance VERSION 0.1.0 LANGUAGES CXX)

option(CONFORMANCE_CUDA "Build the CUDA backend if the toolkit is found" ON)
option(CONFORMANCE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(CONFORMANCE_FUZZERS "Build the libFuzzer targets (Clang only)" OFF)

find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
if(SKBUILD)
  install(FILES "${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h" DESTINATION include/dlpack)
  # cmake/make-wheel names a finished build here, so that nothing is compiled twice.
  if(CONFORMANCE_WHEEL_FROM)
    install(SCRIPT "${CONFORMANCE_WHEEL_FROM}/cmake_install.cmake")
    return()
  endif()
endif()

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# The same objects make the program and the module that Python loads.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Fills and references must give the same bits on every machine, so nothing is contracted.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off;-fno-math-errno;-fno-trapping-math>")
# The two warnings are wrong about std::optional and std::string. At -O2, GCC would vectorise only fixed-size loops.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized;-Wno-restrict;-fvect-cost-model=dynamic>")

include(cmake/DetectCuda.cmake)
include(cmake/Kernels.cmake)

set(Boost_USE_STATIC_LIBS ON)  # So that a binary built in CI runs on a GPU host without Boost.
find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS context)
find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

add_library(conformance_headers INTERFACE)
add_library(conformance::headers ALIAS conformance_headers)
target_compile_features(conformance_headers INTERFACE cxx_std_20)
target_include_directories(conformance_headers INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" $<INSTALL_INTERFACE:include>)
target_include_directories(conformance_headers SYSTEM INTERFACE "$<BUILD_INTERFACE:${DLPACK_INCLUDE_DIR}>")
include_directories("${PROJECT_SOURCE_DIR}")

# Parsing these is a third of the work on most files.
set(common_headers <algorithm> <chrono> <filesystem> <functional> <map> <memory> <optional> <set> <string> <variant>)

add_subdirectory(reference)
add_subdirectory(device)
add_subdirectory(ptx)
add_subdirectory(reports)
add_subdirectory(harness)
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Install.cmake)
endif()
if(CONFORMANCE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(CONFORMANCE_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
