file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
file(GLOB sources CONFIGURE_DEPENDS runtime/*.cpp host/*.cpp emulator/*.cpp interpreted/*.cpp)

# Objects rather than an archive: kernels register themselves, so nothing refers to them by name.
add_library(conformance_device OBJECT ${sources})
conformance_add_emulated_sources(conformance_device ${kernels})
target_link_libraries(conformance_device PUBLIC conformance::headers Boost::context Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(emulator/emulator_runtime.cpp PROPERTIES COMPILE_DEFINITIONS CONFORMANCE_VERSION="${PROJECT_VERSION}")

if(CONFORMANCE_HAS_CUDA)
  set_source_files_properties(runtime/backends.cpp interpreted/backend.cpp PROPERTIES COMPILE_DEFINITIONS CONFORMANCE_HAS_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cpp cuda/*.cu)
  add_library(conformance_device_cuda OBJECT)
  conformance_add_cuda_sources(conformance_device_cuda ${cuda_sources})
  add_library(conformance_kernels_cuda OBJECT)
  conformance_add_cuda_sources(conformance_kernels_cuda ${kernels})
  file(GLOB tensor_core_sources CONFIGURE_DEPENDS tensor_core/*.cu)
  add_library(conformance_tensor_core OBJECT)
  conformance_add_cuda_sources(conformance_tensor_core ${tensor_core_sources})
  # Only sm_90a has wgmma. Later GPUs take the PTX of sm_80, and the backend ptx takes either.
  set_target_properties(conformance_tensor_core PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(conformance_tensor_core PRIVATE
    "--generate-code=arch=compute_80,code=[sm_80,compute_80]" "--generate-code=arch=compute_90a,code=[sm_90a,compute_90a]")
  # CUPTI is optional, and toolkits keep it in either of two places.
  set(cupti "${CUDAToolkit_BIN_DIR}/../extras/CUPTI")
  set(cupti_libraries "${CUDAToolkit_LIBRARY_DIR}")
  if(EXISTS "${cupti}/include")
    target_include_directories(conformance_device_cuda SYSTEM PRIVATE "${cupti}/include")
    set(cupti_libraries "${cupti}/lib64")
  endif()
  set_source_files_properties(cuda/kernel_watch.cpp PROPERTIES COMPILE_DEFINITIONS CONFORMANCE_CUPTI_FOLDER="${cupti_libraries}")
  target_sources(conformance_device INTERFACE $<TARGET_OBJECTS:conformance_device_cuda> $<TARGET_OBJECTS:conformance_kernels_cuda>
                 $<TARGET_OBJECTS:conformance_tensor_core>)
  target_link_libraries(conformance_device INTERFACE conformance_device_cuda)
endif()
