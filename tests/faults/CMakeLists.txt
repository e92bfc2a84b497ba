set(on_the_rig failover gluster_images gluster_setups lost_writes offloads ownership retirement
               settings sick_gateways)

# What CI runs. marks.py says how a case is chosen for it.
set(chosen -m "not exhaustive")
foreach(module IN LISTS on_the_rig)
  string(REPLACE _ - name ${module})
  lungate_add_pytest(faults-${name} "test_${module}.py;${chosen}" LABELS faults slow)
endforeach()
lungate_add_pytest(faults-multipath "test_multipath.py;${chosen}" LABELS faults guest)

# The rest. -s prints the times that they measure.
foreach(module ${on_the_rig} failover_times multipath three_gateways)
  lungate_add_pytest(faults-all-${module} "test_${module}.py;-m;exhaustive;-s"
                     LABELS faults exhaustive)
  set_tests_properties(faults-all-${module} PROPERTIES TIMEOUT 7200)
  # These mostly wait for timers.
  if(module IN_LIST on_the_rig)
    set_tests_properties(faults-all-${module} PROPERTIES RUN_SERIAL OFF)
  endif()
endforeach()
