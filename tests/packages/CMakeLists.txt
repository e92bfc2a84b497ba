add_test(NAME packages-build COMMAND ${PROJECT_SOURCE_DIR}/scripts/package)
set_tests_properties(packages-build PROPERTIES
  LABELS slow FIXTURES_SETUP packages ENVIRONMENT "LUNGATE_BUILD=${PROJECT_BINARY_DIR}")

lungate_add_pytest(packages-contents test_contents.py LABELS slow)
lungate_add_pytest(packages-rpm test_rpm.py LABELS guest)
lungate_add_pytest(packages-deb "test_deb.py;-s" LABELS guest exhaustive)
set_tests_properties(packages-contents packages-rpm packages-deb PROPERTIES
  FIXTURES_REQUIRED packages)
