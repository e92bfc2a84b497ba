# It has one thread, and TSan cannot follow its fibers.
if(LUNGATE_SANITIZE MATCHES thread)
  return()
endif()

add_executable(lungate-sim
  engine.c faults.c fiber.c gateway.c initiator.c main.c races.c reference.c scenarios.c
  sicknesses.c staging.c store.c timeline.c workload.c world.c)
target_link_libraries(lungate-sim PRIVATE lungate-allocator lungate-block)
# The fortified longjmp refuses to change stacks.
set_source_files_properties(fiber.c PROPERTIES COMPILE_OPTIONS -U_FORTIFY_SOURCE)

if(LUNGATE_SANITIZE)
  set(seeds 1000)
else()
  set(seeds 10000)
endif()
add_test(NAME sim-scenarios COMMAND lungate-sim --scenario *)
add_test(NAME sim-${seeds}-seeds COMMAND lungate-sim --count ${seeds})
