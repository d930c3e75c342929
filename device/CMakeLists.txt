file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
file(GLOB sources CONFIGURE_DEPENDS runtime/*.cpp host/*.cpp emulator/*.cpp)

# Objects rather than an archive: kernels register themselves, so nothing refers to them by name.
add_library(conformance_device OBJECT ${sources})
conformance_add_emulated_sources(conformance_device ${kernels})
target_link_libraries(conformance_device PUBLIC conformance::headers Boost::context Threads::Threads)
set_source_files_properties(emulator/emulator_runtime.cpp PROPERTIES COMPILE_DEFINITIONS CONFORMANCE_VERSION="${PROJECT_VERSION}")

if(CONFORMANCE_HAS_CUDA)
  set_source_files_properties(runtime/backends.cpp PROPERTIES COMPILE_DEFINITIONS CONFORMANCE_HAS_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cpp cuda/*.cu)
  add_library(conformance_device_cuda OBJECT)
  conformance_add_cuda_sources(conformance_device_cuda ${cuda_sources} ${kernels})
  target_sources(conformance_device INTERFACE $<TARGET_OBJECTS:conformance_device_cuda>)
  target_link_libraries(conformance_device INTERFACE conformance_device_cuda)
endif()
