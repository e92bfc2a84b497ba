add_library(lungate-block SHARED
  base/bytes.c base/loop.c base/memory.c base/units.c
  disk/disk.c disk/handle.c disk/log.c disk/session.c disk/status.c
  engines/address.c engines/connect.c engines/engine.c
  io/cache.c io/pipeline.c io/plug.c io/queue.c io/readahead.c io/request.c io/streams.c
  io/transfer.c io/zero_copy.c
  jobs/copy.c jobs/fill.c
  ownership/claim.c ownership/placement.c ownership/proof.c ownership/record.c ownership/steering.c
  ownership/tenure.c)
target_link_libraries(lungate-block PUBLIC PkgConfig::GLIB Threads::Threads
                      PRIVATE lungate-allocator ${CMAKE_DL_LIBS})
target_link_options(lungate-block PRIVATE LINKER:-Bsymbolic-functions)
target_compile_options(lungate-block PRIVATE -fno-semantic-interposition)
install(TARGETS lungate-block LIBRARY DESTINATION ${LUNGATE_LIBDIR} COMPONENT common)

add_subdirectory(engines)
add_subdirectory(tool)
