pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(lungate-doubles STATIC virtual_host.c fake_engine.c)
target_link_libraries(lungate-doubles PUBLIC lungate-block PkgConfig::CMOCKA)

function(lungate_unit_test name)
  add_executable(test_${name} ${name}.c)
  target_link_libraries(test_${name} PRIVATE lungate-doubles ${ARGN})
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME unit-${name} COMMAND test_${name})
endfunction()

lungate_unit_test(address)
lungate_unit_test(disk)
lungate_unit_test(disk_model)

set(LUNGATE_TCMU_SOURCE "" CACHE PATH "tcmu-runner's unpacked source, which scripts/setup fetches")
if(EXISTS ${LUNGATE_TCMU_SOURCE}/tcmu-runner.h)
  lungate_unit_test(abi)
  target_include_directories(test_abi SYSTEM PRIVATE ${LUNGATE_TCMU_SOURCE} ${LUNGATE_TCMU_SOURCE}/ccan)
else()
  add_test(NAME unit-abi COMMAND sh -c "echo 'LUNGATE_TCMU_SOURCE is not set: use scripts/test'; exit 1")
endif()
