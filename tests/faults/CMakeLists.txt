# What CI runs. marks.py says how a case is chosen for it.
set(chosen -m "not exhaustive")
lungate_add_pytest(faults-ownership "test_ownership.py;${chosen}" LABELS faults slow)
lungate_add_pytest(faults-failover "test_failover.py;${chosen}" LABELS faults slow)
lungate_add_pytest(faults-offloads "test_offloads.py;${chosen}" LABELS faults slow)
lungate_add_pytest(faults-retirement "test_retirement.py;${chosen}" LABELS faults slow)
lungate_add_pytest(faults-gluster-images "test_gluster_images.py;${chosen}" LABELS faults slow)
lungate_add_pytest(faults-gluster-setups "test_gluster_setups.py;${chosen}" LABELS faults slow)
lungate_add_pytest(faults-multipath "test_multipath.py;${chosen}" LABELS faults guest)

# The rest. -s prints the times that they measure.
foreach(module gluster_images gluster_setups
               ownership failover failover_times offloads multipath three_gateways retirement)
  lungate_add_pytest(faults-all-${module} "test_${module}.py;-m;exhaustive;-s"
                     LABELS faults exhaustive)
  set_tests_properties(faults-all-${module} PROPERTIES TIMEOUT 7200)
endforeach()
