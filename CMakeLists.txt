cmake_minimum_required(VERSION 3.20)
project(lungate VERSION 0.2.0 LANGUAGES C)

# tcmu-runner looks for handlers under /usr alone.
if(CMAKE_INSTALL_PREFIX_INITIALIZED_TO_DEFAULT)
  set(CMAKE_INSTALL_PREFIX /usr CACHE PATH "Install prefix" FORCE)
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(CTest)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

set(LUNGATE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
option(LUNGATE_WERROR "Treat compiler warnings as errors" OFF)
# rtslib and Ceph's bindings belong to the system's Python, which may not be first on the path.
set(LUNGATE_PYTHON /usr/bin/python3 CACHE FILEPATH "The Python that runs lungate and the tests")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Assertions guard users' data, so every build keeps them.
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 LUNGATE_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wmissing-prototypes $<$<BOOL:${LUNGATE_WERROR}>:-Werror>)
if(LUNGATE_SANITIZE)
  add_compile_options(-fsanitize=${LUNGATE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${LUNGATE_SANITIZE})
endif()
include_directories(${PROJECT_SOURCE_DIR})

# Each install component is one package, lungate-COMPONENT.
set(LUNGATE_LIBDIR ${CMAKE_INSTALL_LIBDIR}/lungate)
set(CMAKE_INSTALL_RPATH $ORIGIN/../lungate)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/lungate)

pkg_check_modules(GLIB REQUIRED IMPORTED_TARGET glib-2.0>=2.66 gio-2.0 gmodule-no-export-2.0)

# libstdc++ must come first. Otherwise a C++ library that loads later, such as librbd, takes
# `new` from tcmalloc and `free` from glibc, and the process aborts.
add_library(lungate-allocator INTERFACE)
if(LUNGATE_SANITIZE)
  target_compile_definitions(lungate-allocator INTERFACE LUNGATE_SANITIZED)
else()
  pkg_check_modules(TCMALLOC REQUIRED libtcmalloc_minimal)
  target_link_libraries(lungate-allocator INTERFACE
    "-Wl,--push-state,--no-as-needed,-lstdc++,-ltcmalloc_minimal,--pop-state")
endif()

add_subdirectory(block)
if(LUNGATE_SANITIZE MATCHES thread)
  add_subdirectory(tests/tsan)
endif()
add_subdirectory(handler)
add_subdirectory(targetcli-plugin)
add_subdirectory(rpm)

if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
