# Each engine is a module of its own, so that a site installs only the client library that it uses.
function(lungate_engine name)
  cmake_parse_arguments(ENGINE "" "" "SOURCES;PACKAGES" ${ARGN})
  string(TOUPPER ${name} upper)
  option(LUNGATE_ENGINE_${upper} "Build the ${name} engine" ON)
  if(NOT LUNGATE_ENGINE_${upper})
    return()
  endif()
  add_library(engine_${name} MODULE ${ENGINE_SOURCES})
  set_target_properties(engine_${name} PROPERTIES PREFIX "")
  target_link_libraries(engine_${name} PRIVATE lungate-block ${ENGINE_UNPARSED_ARGUMENTS})
  target_link_options(engine_${name} PRIVATE LINKER:--no-undefined)
  if(ENGINE_PACKAGES)
    pkg_check_modules(${upper} REQUIRED IMPORTED_TARGET ${ENGINE_PACKAGES})
    target_link_libraries(engine_${name} PRIVATE PkgConfig::${upper})
  endif()
  install(TARGETS engine_${name} LIBRARY DESTINATION ${LUNGATE_LIBDIR} COMPONENT engine-${name})
endfunction()

lungate_engine(file SOURCES file/file.c file/io.c file/manage.c PACKAGES liburing)
# The fence needs GlusterFS 10. This package's version is 7, and then GlusterFS's own.
lungate_engine(gluster PACKAGES glusterfs-api>=7.10 SOURCES
  gluster/connection.c gluster/getspec.c gluster/gluster.c gluster/io.c gluster/lock.c
  gluster/manage.c gluster/options.c gluster/supported.c gluster/volfile.c)
lungate_engine(rbd rbd rados
  SOURCES rbd/cluster.c rbd/io.c rbd/lock.c rbd/manage.c rbd/medium.c rbd/options.c rbd/rbd.c)
lungate_engine(sheepdog SOURCES
  sheepdog/index.c sheepdog/io.c sheepdog/lineage.c sheepdog/link.c sheepdog/lock.c
  sheepdog/manage.c sheepdog/sheepdog.c sheepdog/vdi.c sheepdog/wire.c)
