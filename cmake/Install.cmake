# The folders are fixed relative to the prefix, so that an installed copy can be moved. See harness/support/bundled.cpp.
include(CMakePackageConfigHelpers)

set_target_properties(conformance-run PROPERTIES EXPORT_NAME run)
set_target_properties(conformance-report PROPERTIES EXPORT_NAME report)
set_target_properties(conformance-emulate PROPERTIES EXPORT_NAME emulate)
set_target_properties(conformance_headers PROPERTIES EXPORT_NAME headers)
set_target_properties(conformance_reference_core PROPERTIES EXPORT_NAME reference)
install(TARGETS conformance-run conformance-report conformance-emulate conformance_headers conformance_reference_core
        EXPORT conformanceTargets RUNTIME DESTINATION bin ARCHIVE DESTINATION lib)
install(TARGETS conformance-compare conformance-judge RUNTIME DESTINATION bin)
install(TARGETS conformance-worker LIBRARY DESTINATION lib/conformance)
install(TARGETS ${ptx_libraries} LIBRARY DESTINATION lib/conformance/ptx)
install(DIRECTORY include/conformance DESTINATION include)
install(DIRECTORY reference DESTINATION include/conformance/internal FILES_MATCHING PATTERN "*.hpp"
        PATTERN graph EXCLUDE PATTERN operators EXCLUDE)
install(DIRECTORY benchmarks cases examples python DESTINATION share/conformance USE_SOURCE_PERMISSIONS
        PATTERN __pycache__ EXCLUDE)
install(FILES reports/report.schema.json DESTINATION share/conformance)
install(DIRECTORY docs DESTINATION share/doc/conformance)
install(FILES README.md DESTINATION share/doc/conformance)

install(EXPORT conformanceTargets NAMESPACE conformance:: DESTINATION lib/cmake/conformance)
write_basic_package_version_file(conformanceConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/conformanceConfig.cmake cmake/DetectCuda.cmake cmake/Kernels.cmake
              "${PROJECT_BINARY_DIR}/conformanceConfigVersion.cmake" DESTINATION lib/cmake/conformance)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "conformance developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Checks GPU kernels against float64 references with proven error bounds")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libdlpack-dev, libeigen3-dev, python3")
include(CPack)
