lungate_add_pytest(cli ".;--ignore=guests;-m;not exhaustive" LABELS cli)
lungate_add_pytest(cli-interruptions "test_outdated.py;test_switch.py;-m;exhaustive" LABELS cli exhaustive)

# Only scripts/test --cli runs these. -s prints the times that they measure.
foreach(module two_gateways access outdated_gateway recovery import ceph_iscsi shell scale status)
  lungate_add_pytest(cli-${module} "guests/test_${module}.py;-s" LABELS cli guest exhaustive)
  set_tests_properties(cli-${module} PROPERTIES TIMEOUT 3600)
endforeach()
