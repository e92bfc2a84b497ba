set(LUNGATE_UNIT_DIR lib/systemd/system CACHE PATH "Where systemd units go, under the prefix")

install(FILES tcmu-runner.conf DESTINATION ${LUNGATE_UNIT_DIR}/tcmu-runner.service.d
        RENAME lungate.conf)
install(FILES lungate-apply.service lungate-apply.timer lungate-unsave.service
        DESTINATION ${LUNGATE_UNIT_DIR})
