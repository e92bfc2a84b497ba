# The device server knows nothing of tcmu-runner, so that tests can link it alone.
add_library(lungate-scsi STATIC
  scsi/allocation.c scsi/alua.c scsi/command.c scsi/copy.c scsi/inquiry.c scsi/job.c scsi/medium.c
  scsi/mode.c scsi/opcodes.c scsi/provisioning.c scsi/readwrite.c scsi/status.c scsi/table.c
  scsi/update.c scsi/verify.c)
target_link_libraries(lungate-scsi PUBLIC lungate-block)

# The daemon supplies its own symbols and libtcmu's when it loads the handler.
add_library(handler_lungate MODULE
  directory.c handler.c log.c lun.c watchdog.c
  dbus/bus.c
  lio/access.c lio/attributes.c lio/configfs.c
  ring/ring.c)
target_link_libraries(handler_lungate PRIVATE lungate-scsi lungate-allocator ${CMAKE_DL_LIBS})
set_target_properties(handler_lungate lungate-scsi PROPERTIES C_VISIBILITY_PRESET hidden)
set_target_properties(handler_lungate PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tcmu-runner)
# Under a prefix of its own, the daemon loads it through a link, and $ORIGIN is the link's folder.
set_property(TARGET handler_lungate APPEND PROPERTY INSTALL_RPATH ${CMAKE_INSTALL_FULL_LIBDIR}/lungate)
install(TARGETS handler_lungate LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/tcmu-runner
        COMPONENT handler)
