# libFuzzer comes with clang, so scripts/fuzz links these in a build of its own. Every other build
# only compiles them.
function(lungate_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  if(LUNGATE_SANITIZE MATCHES fuzzer)
    add_executable(fuzz-${name} ${name}.c ${arg_SOURCES})
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz-${name} OBJECT ${name}.c)
  endif()
  target_link_libraries(fuzz-${name} PRIVATE lungate-block ${arg_LIBRARIES})
endfunction()

lungate_fuzzer(address)
lungate_fuzzer(scsi LIBRARIES lungate-scsi lungate-doubles)
lungate_fuzzer(sheepdog SOURCES ${PROJECT_SOURCE_DIR}/block/engines/sheepdog/wire.c)
