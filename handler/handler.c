/* What tcmu-runner sees of Lungate. */
#include "block/base/units.h"
#include "handler/dbus/bus.h"
#include "handler/log.h"
#include "handler/lun.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define SUBTYPE "lungate"
#define BUDGET_VARIABLE "LUNGATE_CACHE_BUDGET"

static struct lg_cache_budget budget = {.limit = 256 * LG_MIB};

static struct lg_address *parse_cfgstring(const char *cfgstring, GError **error)
{
    if (!g_str_has_prefix(cfgstring, SUBTYPE "/")) {
        lg_fail(error, EINVAL, "the configuration string must begin with " SUBTYPE "/");
        return NULL;
    }
    return lg_address_parse(cfgstring + strlen(SUBTYPE "/"), error);
}

/* Any local user can call this over D-Bus, so it looks at the syntax and nothing else. */
static bool check_config(const char *cfgstring, char **reason)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(lg_address) address = parse_cfgstring(cfgstring, &error);

    if (!address)
        *reason = strdup(error->message);
    return address != NULL;
}

static int open_device(struct tcmu_device *device, bool reopen G_GNUC_UNUSED)
{
    g_autoptr(GError) error = NULL;
    const char *cfgstring = tcmu_dev_get_cfgstring(device);
    struct lg_address *address = parse_cfgstring(cfgstring, &error);
    struct lun *lun = address ? lun_open(device, address, &budget, &error) : NULL;

    if (!lun) {
        log_message(LG_LOG_ERROR, NULL, "cannot serve %s: %s", cfgstring, error->message);
        return -error->code;
    }
    tcmur_dev_set_private(device, lun);
    return 0;
}

static void close_device(struct tcmu_device *device)
{
    lun_close(tcmur_dev_get_private(device));
}

/* Restoring a saved configuration sets every value again, so an unchanged one must pass. */
static int reconfigure(struct tcmu_device *device, struct runner_change *change)
{
    const char *cfgstring = tcmu_dev_get_cfgstring(device);

    switch (change->type) {
    case RUNNER_CHANGE_SIZE:
        return lun_resize(tcmur_dev_get_private(device), change->size);
    case RUNNER_CHANGE_ADDRESS:
        if (strcmp(change->cfgstring, cfgstring) == 0)
            return 0;
        log_message(LG_LOG_ERROR, NULL, "%s: to change an address, create the backstore anew",
                    cfgstring);
        return -EOPNOTSUPP;
    case RUNNER_CHANGE_WRITE_CACHE:
        if (!change->write_cache || lun_address(tcmur_dev_get_private(device))->write_back)
            return 0;
        log_message(LG_LOG_ERROR, NULL,
                    "%s: for a write cache, add ;durability=flush to the address", cfgstring);
        return -EOPNOTSUPP;
    }
    return -EOPNOTSUPP;
}

/* ring_take() keeps the daemon off the ring. With two readers, commands would run twice. */
static int handle_cmd(struct tcmu_device *device G_GNUC_UNUSED,
                      struct tcmur_cmd *command G_GNUC_UNUSED)
{
    log_message(LG_LOG_ERROR, NULL, "this tcmu-runner reads rings in a way that is not supported");
    abort();
}

/* A mistake here must not take every LUN away. */
static void read_budget(void)
{
    const char *text = getenv(BUDGET_VARIABLE);
    g_autoptr(GError) error = NULL;
    uint64_t limit;

    if (text && lg_parse_size(text, &limit, &error))
        log_message(LG_LOG_ERROR, NULL, BUDGET_VARIABLE " is ignored: %s", error->message);
    else if (text)
        budget.limit = limit;
}

int handler_init(void)
{
    static struct runner_handler handler = {
        .name = "Lungate",
        .subtype = SUBTYPE,
        .cfg_desc = lg_address_help,
        .check_config = check_config,
        .reconfig = reconfigure,
        .open = open_device,
        .close = close_device,
        .handle_cmd = handle_cmd,
        .destroy = log_close,
    };

    /* The handler structure has no version, and 1.5.4 changed it as it dropped this symbol. */
    if (dlsym(RTLD_DEFAULT, "tcmur_handle_caw") || !tcmu_dev_get_memory_info) {
        log_message(LG_LOG_ERROR, NULL,
                    "this tcmu-runner is too old; Lungate needs 1.5.4 or later");
        return -1;
    }
    read_budget();
    bus_start(&budget);
    return tcmur_register_handler(&handler);
}
