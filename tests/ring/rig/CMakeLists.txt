# The rig stands for the kernel, and half of it loads into Python, so it is never sanitized.
add_compile_options(-fno-sanitize=all)
add_link_options(-fno-sanitize=all)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/rig)

add_library(ring_kernel MODULE ring.c load.c)
target_link_libraries(ring_kernel PRIVATE PkgConfig::GLIB)

pkg_check_modules(LIBNL REQUIRED IMPORTED_TARGET libnl-genl-3.0)
add_library(ring_shim MODULE shim_files.c shim_netlink.c shim_uio.c)
# Either macro would rename or wrap the libc functions that the shim defines.
target_compile_options(ring_shim PRIVATE -U_FILE_OFFSET_BITS -U_FORTIFY_SOURCE)
target_link_libraries(ring_shim PRIVATE PkgConfig::LIBNL ${CMAKE_DL_LIBS})

add_library(ring_late_volfile MODULE late_volfile.c)
target_link_libraries(ring_late_volfile PRIVATE ${CMAKE_DL_LIBS})
add_library(ring_no_uring MODULE no_uring.c)
add_library(ring_old_daemon MODULE old_daemon.c)
add_library(ring_still_clock MODULE still_clock.c)
target_link_libraries(ring_still_clock PRIVATE ${CMAKE_DL_LIBS})
