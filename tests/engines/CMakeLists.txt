add_executable(engine-driver churn.c driver.c)
target_link_libraries(engine-driver PRIVATE lungate-block)

# Stores in one run share its servers, and are copied to one another.
function(lungate_engine_suite name stores)
  lungate_add_pytest(engines-${name} ".;--stores=${stores}" LABELS ${ARGN})
endfunction()

lungate_engine_suite(file file,file-xfs)
lungate_engine_suite(clusters gluster,gluster-arbiter,gluster-sharded,rbd slow)
lungate_engine_suite(sheepdog sheepdog)
