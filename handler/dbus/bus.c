#include "handler/dbus/bus.h"

#include "handler/log.h"
#include "handler/lun.h"

#include <gio/gio.h>
#include <string.h>

#define OBJECT "/org/lungate/Gateway1"
#define INTERFACE "org.lungate.Gateway1"

static const char description[] =
    "<node><interface name='" INTERFACE "'>"
    "<method name='Status'>"
    "<arg name='gateway' type='a{sv}' direction='out'/>"
    "<arg name='luns' type='aa{sv}' direction='out'/></method>"
    "<method name='Release'><arg name='lun' type='s' direction='in'/></method>"
    "<method name='Resume'><arg name='lun' type='s' direction='in'/></method>"
    "<method name='Takeover'><arg name='lun' type='s' direction='in'/>"
    "<arg name='confirmed' type='b' direction='in'/></method>"
    "</interface></node>";

/* Names come from configfs and from records, which may hold any bytes. */
static void put_text(GVariantDict *dictionary, const char *key, const char *text)
{
    g_variant_dict_insert_value(dictionary, key,
                                g_variant_new_take_string(g_utf8_make_valid(text, -1)));
}

static void put_histogram(GVariantDict *dictionary, const char *key,
                          const struct lg_histogram *histogram)
{
    g_autofree char *total_key = g_strconcat(key, "_total_us", NULL);

    g_variant_dict_insert_value(dictionary, key,
                                g_variant_new_fixed_array(G_VARIANT_TYPE_UINT64, histogram->counts,
                                                          LG_HISTOGRAM_BUCKETS, sizeof(uint64_t)));
    g_variant_dict_insert(dictionary, total_key, "t", histogram->total_time);
}

static void put_stats(GVariantDict *dictionary, const struct lg_stats *stats)
{
#define PUT(field) g_variant_dict_insert(dictionary, #field, "t", stats->field)
    PUT(reads);
    PUT(read_bytes);
    PUT(writes);
    PUT(written_bytes);
    PUT(zeroings);
    PUT(zeroed_bytes);
    PUT(flushes);
    PUT(errors);
    PUT(batches);
    PUT(batched_requests);
    PUT(cache_hits);
    PUT(cache_bytes);
    PUT(readahead_bytes);
    PUT(wasted_readahead_bytes);
    PUT(takeovers);
#undef PUT
    put_histogram(dictionary, "queue_time", &stats->queue_time);
    put_histogram(dictionary, "engine_time", &stats->engine_time);
}

static GVariant *describe_lun(struct lun *lun)
{
    static const char *const roles[] = {
        [LG_ROLE_NONE] = "disconnected", [LG_ROLE_READER] = "reader",
        [LG_ROLE_STANDBY] = "standby",   [LG_ROLE_CLAIMING] = "claiming",
        [LG_ROLE_OWNER] = "owner",       [LG_ROLE_YIELDING] = "yielding",
    };
    struct lun_report report;
    GVariantDict entry;

    lun_report(lun, &report);
    g_variant_dict_init(&entry, NULL);
    put_text(&entry, "name", lun_name(lun));
    put_text(&entry, "address", lun_address(lun)->text);
    put_text(&entry, "serial", report.self.serial);
    put_text(&entry, "state",
             !report.result             ? "ready"
             : report.result == -ENODEV ? "needs-operator"
                                        : "not-ready");
    put_text(&entry, "trouble", report.trouble);
    put_text(&entry, "last_error", report.last_error);
    put_text(&entry, "role", roles[report.role]);
    put_text(&entry, "owner", report.owner);
    g_variant_dict_insert(&entry, "generation", "t", report.generation);
    g_variant_dict_insert(&entry, "owner_group", "u", (unsigned)report.owner_group);
    g_variant_dict_insert(&entry, "group", "u", (unsigned)report.self.group);
    g_variant_dict_insert(&entry, "preferred", "b", report.self.preferred);
    g_variant_dict_insert(&entry, "reservations", "b", report.self.pinned);
    g_variant_dict_insert(&entry, "fenced", "b", report.fenced);
    g_variant_dict_insert(&entry, "drained", "b", report.drained);
    g_variant_dict_insert(&entry, "size", "t", report.size);
    g_variant_dict_insert(&entry, "volume_size", "t", report.volume_size);
    put_stats(&entry, &report.stats);
    return g_variant_dict_end(&entry);
}

static GVariant *status(const struct lg_cache_budget *budget)
{
    GVariantDict gateway;
    GVariantBuilder luns;

    g_variant_dict_init(&gateway, NULL);
    put_text(&gateway, "version", LUNGATE_VERSION);
    g_variant_dict_insert(&gateway, "cache_budget", "t", budget->limit);
    g_variant_dict_insert(&gateway, "cache_bytes", "t", (uint64_t)budget->used);
    g_variant_builder_init(&luns, G_VARIANT_TYPE("aa{sv}"));
    for (const GList *link = lun_list(); link; link = link->next)
        g_variant_builder_add_value(&luns, describe_lun(link->data));
    return g_variant_new("(@a{sv}aa{sv})", g_variant_dict_end(&gateway), &luns);
}

static struct lun *find_lun(const char *name)
{
    for (const GList *link = lun_list(); link; link = link->next) {
        if (strcmp(lun_name(link->data), name) == 0)
            return link->data;
    }
    return NULL;
}

static void obey(GDBusMethodInvocation *call)
{
    const char *method = g_dbus_method_invocation_get_method_name(call);
    GVariant *arguments = g_dbus_method_invocation_get_parameters(call);
    const char *name;
    gboolean confirmed = FALSE;

    g_variant_get_child(arguments, 0, "&s", &name);

    struct lun *lun = find_lun(name);

    if (!lun) {
        g_dbus_method_invocation_return_error(call, G_DBUS_ERROR, G_DBUS_ERROR_INVALID_ARGS,
                                              "there is no Lungate backstore named %s", name);
        return;
    }
    if (strcmp(method, "Takeover") == 0) {
        g_variant_get_child(arguments, 1, "b", &confirmed);
        lun_take_over(lun, confirmed);
    } else {
        lun_set_drained(lun, strcmp(method, "Release") == 0);
    }
    log_message(LG_LOG_NOTICE, name, "an operator has asked for %s%s", method,
                confirmed ? ", confirmed" : "");
    g_dbus_method_invocation_return_value(call, NULL);
}

static void caller_identified(GObject *bus, GAsyncResult *result, void *call)
{
    g_autoptr(GVariant) reply = g_dbus_connection_call_finish(G_DBUS_CONNECTION(bus), result, NULL);
    guint32 user = UINT32_MAX;

    if (reply)
        g_variant_get(reply, "(u)", &user);
    if (user == 0)
        obey(call);
    else
        g_dbus_method_invocation_return_error_literal(
            call, G_DBUS_ERROR, G_DBUS_ERROR_ACCESS_DENIED, "only root may move a LUN");
}

/* tcmu-runner's own bus policy lets every user call it, so the check is made here. */
static void called(GDBusConnection *bus, const char *sender, const char *object G_GNUC_UNUSED,
                   const char *interface G_GNUC_UNUSED, const char *method,
                   GVariant *arguments G_GNUC_UNUSED, GDBusMethodInvocation *call, void *budget)
{
    if (strcmp(method, "Status") == 0)
        g_dbus_method_invocation_return_value(call, status(budget));
    else
        g_dbus_connection_call(bus, "org.freedesktop.DBus", "/org/freedesktop/DBus",
                               "org.freedesktop.DBus", "GetConnectionUnixUser",
                               g_variant_new("(s)", sender), G_VARIANT_TYPE("(u)"),
                               G_DBUS_CALL_FLAGS_NONE, -1, NULL, caller_identified, call);
}

static void connected(GObject *source G_GNUC_UNUSED, GAsyncResult *result, void *budget)
{
    static const GDBusInterfaceVTable methods = {.method_call = called};
    static GDBusConnection *bus;
    g_autoptr(GDBusNodeInfo) node = g_dbus_node_info_new_for_xml(description, NULL);

    bus = g_bus_get_finish(result, NULL);
    if (bus)
        g_dbus_connection_register_object(bus, OBJECT, node->interfaces[0], &methods, budget, NULL,
                                          NULL);
}

void bus_start(const struct lg_cache_budget *budget)
{
    g_bus_get(G_BUS_TYPE_SYSTEM, NULL, connected, (void *)budget);
}
