add_library(lungate-block SHARED
  address.c anticipation.c bytes.c cache.c copy.c dial.c disk.c disk_log.c disk_status.c door.c
  engine.c fill.c lender.c loop.c memory.c path.c queue.c readahead.c request.c session.c streams.c
  transfer.c units.c
  ownership/claim.c ownership/proof.c ownership/record.c ownership/steering.c ownership/tenure.c)
target_link_libraries(lungate-block PUBLIC PkgConfig::GLIB Threads::Threads
                      PRIVATE lungate-allocator ${CMAKE_DL_LIBS})
target_link_options(lungate-block PRIVATE LINKER:-Bsymbolic-functions)
target_compile_options(lungate-block PRIVATE -fno-semantic-interposition)
install(TARGETS lungate-block LIBRARY DESTINATION ${LUNGATE_LIBDIR} COMPONENT common)

add_subdirectory(engines)
add_subdirectory(tool)
