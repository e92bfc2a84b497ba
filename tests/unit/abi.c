/* Our declarations of the daemon's interface, against the distribution's own headers. */
#include <pthread.h>

#include "libtcmu.h"
#include "tcmu-runner.h"
#include "tcmur_device.h"

/* A function that we declare differently from those headers stops the build here. */
#define RUNNER_ABI_TEST
#include "handler/tcmu.h"

#include "tests/unit/check.h"

#define SAME_PLACE(ours, our_field, theirs, their_field)                                           \
    assert_int_equal(offsetof(struct ours, our_field), offsetof(struct theirs, their_field))
#define SAME_HANDLER_FIELD(field) SAME_PLACE(runner_handler, field, tcmur_handler, field)

static void handler_has_the_daemons_layout(void **state)
{
    (void)state;
    assert_int_equal(sizeof(struct runner_handler), sizeof(struct tcmur_handler));
    SAME_HANDLER_FIELD(name);
    SAME_HANDLER_FIELD(subtype);
    SAME_HANDLER_FIELD(cfg_desc);
    SAME_HANDLER_FIELD(check_config);
    SAME_HANDLER_FIELD(reconfig);
    SAME_HANDLER_FIELD(open);
    SAME_HANDLER_FIELD(close);
    SAME_HANDLER_FIELD(nr_threads);
    SAME_HANDLER_FIELD(handle_cmd);
    SAME_HANDLER_FIELD(update_logdir);
    SAME_HANDLER_FIELD(init);
    SAME_HANDLER_FIELD(destroy);
    SAME_PLACE(runner_handler, is_dbus_handler, tcmur_handler, _is_dbus_handler);
}

static void change_has_the_daemons_layout(void **state)
{
    (void)state;
    assert_int_equal(sizeof(struct runner_change), sizeof(struct tcmulib_cfg_info));
    SAME_PLACE(runner_change, size, tcmulib_cfg_info, data.dev_size);
    SAME_PLACE(runner_change, cfgstring, tcmulib_cfg_info, data.dev_cfgstring);
    SAME_PLACE(runner_change, write_cache, tcmulib_cfg_info, data.write_cache);
    assert_int_equal(RUNNER_CHANGE_ADDRESS, TCMULIB_CFG_DEV_CFGSTR);
    assert_int_equal(RUNNER_CHANGE_SIZE, TCMULIB_CFG_DEV_SIZE);
    assert_int_equal(RUNNER_CHANGE_WRITE_CACHE, TCMULIB_CFG_WRITE_CACHE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(handler_has_the_daemons_layout),
        cmocka_unit_test(change_has_the_daemons_layout),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
