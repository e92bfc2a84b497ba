add_executable(test_sheepdog_wire wire.c ${PROJECT_SOURCE_DIR}/block/engines/sheepdog/wire.c)
target_link_libraries(test_sheepdog_wire PRIVATE lungate-doubles)
set_target_properties(test_sheepdog_wire PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME sheepdog-wire COMMAND test_sheepdog_wire)

lungate_add_pytest(sheepdog-cluster test_sheepdog_cluster.py LABELS slow sanitize)
lungate_add_pytest(sheepdog-races test_sheepdog_races.py LABELS slow sanitize)
set_tests_properties(sheepdog-races PROPERTIES RUN_SERIAL ON)
