# lungate_add_pytest(NAME FILE_OR_FOLDER [LABELS LABEL...])
#
# Label a test `guest` if it boots one, `slow` if it takes long without, and also `sanitize` if CI
# should repeat it in the sanitized build. Tests with neither of the first two always run in both.
function(lungate_add_pytest name path)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" LABELS)
  add_test(NAME ${name} COMMAND ${LUNGATE_PYTHON} -B -m pytest ${path}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    LABELS "${arg_LABELS}"
    ENVIRONMENT "LUNGATE_BUILD=${PROJECT_BINARY_DIR}"
    FAIL_REGULAR_EXPRESSION "[0-9]+ skipped"
    TIMEOUT 1800)
  # An emulated machine needs the CPU, where most other tests spend their time waiting.
  if("guest" IN_LIST arg_LABELS OR "exhaustive" IN_LIST arg_LABELS)
    set_tests_properties(${name} PROPERTIES RUN_SERIAL ON)
  endif()
endfunction()

add_subdirectory(unit)
add_subdirectory(sim)
add_subdirectory(tool)
add_subdirectory(engines)
add_subdirectory(ring)
add_subdirectory(system)
add_subdirectory(cli)
add_subdirectory(k8s)
add_subdirectory(packages)
add_subdirectory(faults)
add_subdirectory(sheepdog)
add_subdirectory(fuzz)
