# Sets CONFORMANCE_HAS_CUDA, and enables the language if so.
set(CONFORMANCE_HAS_CUDA OFF)
if(CONFORMANCE_CUDA)
  find_package(CUDAToolkit 12 QUIET)  # nvcc has C++20 from 12 on.
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
    set(CONFORMANCE_HAS_CUDA ON)
  endif()
endif()

if(NOT CONFORMANCE_HAS_CUDA)
  message(STATUS "conformance: building without the CUDA Toolkit (12 or later), for the emulator only")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}" CACHE FILEPATH "CUDA compiler")
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities RESULT_VARIABLE no_gpu ERROR_QUIET)
  string(REPLACE "." "" capabilities "${capabilities}")
  string(REGEX MATCHALL "[0-9]+" capabilities "${capabilities}")
  if(no_gpu)
    set(capabilities "")
  endif()
  # So that what is built here also runs elsewhere: 80 serves Ampere and Ada, and later GPUs compile 90's PTX.
  list(FILTER capabilities EXCLUDE REGEX "^(8.|90)$")
  list(REMOVE_DUPLICATES capabilities)
  list(APPEND capabilities 80-real 90)
  set(CMAKE_CUDA_ARCHITECTURES "${capabilities}" CACHE STRING "GPU architectures to build for")
endif()
enable_language(CUDA)
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)  # CMake knows this flag only from 3.25.2 on.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
