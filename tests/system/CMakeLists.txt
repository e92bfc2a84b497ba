lungate_add_pytest(lab-servers test_lab_servers.py)
lungate_add_pytest(lab-guests test_lab_guests.py LABELS guest)
lungate_add_pytest(system-configuration test_configuration.py LABELS guest)
lungate_add_pytest(system-data test_data.py LABELS guest)
lungate_add_pytest(system-shutdown test_shutdown.py LABELS guest sanitize)
lungate_add_pytest(system-demo test_demo.py LABELS guest)
lungate_add_pytest(system-scsi "test_scsi.py;-m;not exhaustive" LABELS conformance guest)
lungate_add_pytest(system-scsi-all "test_scsi.py;-m;exhaustive" LABELS conformance exhaustive)
lungate_add_pytest(conformance "test_conformance.py;-s;-m;not exhaustive" LABELS conformance guest)
lungate_add_pytest(conformance-all "test_conformance.py;-s;-m;exhaustive"
                   LABELS conformance exhaustive)
lungate_add_pytest(conformance-multipath "test_conformance_multipath.py;-s"
                   LABELS conformance exhaustive)
set_tests_properties(conformance-all conformance-multipath PROPERTIES TIMEOUT 14400)
