# `cmake --install BUILD --component cpp` installs what find_package(Tilewright) needs. Wheels leave it out.
include(GNUInstallDirs)

set(header_folder ${CMAKE_INSTALL_INCLUDEDIR}/tilewright)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tilewright)

target_compile_features(tilewright PUBLIC cxx_std_20)
target_include_directories(tilewright PUBLIC $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
                                             $<INSTALL_INTERFACE:${header_folder}>)
install(TARGETS tilewright EXPORT TilewrightTargets ARCHIVE COMPONENT cpp)
install(DIRECTORY include/tilewright/ src/support src/ir src/arith src/builder src/target src/passes
        DESTINATION ${header_folder} COMPONENT cpp FILES_MATCHING PATTERN *.h PATTERN *.def
        REGEX "/support/(error|format)\\.h$" EXCLUDE)  # these two need {fmt}
install(EXPORT TilewrightTargets NAMESPACE Tilewright:: DESTINATION ${package_folder} COMPONENT cpp)

file(CONFIGURE OUTPUT TilewrightConfig.cmake @ONLY CONTENT [[
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/TilewrightTargets.cmake)
]])
install(FILES ${PROJECT_BINARY_DIR}/TilewrightConfig.cmake DESTINATION ${package_folder} COMPONENT cpp)
