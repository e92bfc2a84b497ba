#include "handler/lio/configfs.h"

#include "handler/lio/attributes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char *configfs_folder(struct tcmu_device *device)
{
    g_autofree char *uio = g_build_filename("/sys/class/uio", tcmu_dev_get_uio_name(device), NULL);
    g_autofree char *name = read_attribute(uio, "name");
    /* tcm-user/HBA/BACKSTORE/CFGSTRING */
    g_auto(GStrv) parts = g_strsplit(name ?: "", "/", 4);

    if (g_strv_length(parts) != 4)
        return NULL;
    return g_strdup_printf(TARGET "/core/user_%s/%s", parts[1], parts[2]);
}

static void add_host(struct lg_gateway *gateway, const char *initiator)
{
    g_autofree char *name = g_ascii_strdown(initiator, -1);

    gateway->hosts |= (uint64_t)1 << (g_str_hash(name) * 0x9e3779b1U >> 26);
    gateway->host_count++;
}

static void add_logged_in_hosts(struct lg_gateway *gateway, const char *portal_group)
{
    g_autoptr(GPtrArray) acls = list_folder(portal_group, "acls");
    g_auto(GStrv) guests = read_lines(portal_group, "dynamic_sessions");

    for (unsigned i = 0; i < acls->len; i++) {
        g_autofree char *info = read_attribute(acls->pdata[i], "info");

        if (info && strstr(info, "TARG_SESS_STATE_LOGGED_IN"))
            add_host(gateway, strrchr(acls->pdata[i], '/') + 1);
    }
    /* A host with two sessions is listed twice. */
    for (char **guest = guests; *guest; guest++) {
        if (**guest && !g_strv_contains((const char *const *)guest + 1, *guest))
            add_host(gateway, *guest);
    }
}

/* Every gateway has every gateway's group, and only its own has a portal group that is enabled. */
static void read_group(const char *folder, bool with_hosts, struct settings *settings)
{
    struct scsi_identity *identity = &settings->identity;
    struct scsi_port_group group = {.id = read_number(folder, "tg_pt_gp_id", 0)};

    if (group.id && identity->group_count == SCSI_MAX_PORT_GROUPS)
        return;

    g_auto(GStrv) members = read_lines(folder, "members");

    /* Group 0 is the kernel's default, which stands for having none. */
    if (group.id && !settings->gateway.group)
        settings->gateway.group = LG_NO_OPEN_GROUP;
    for (char **member = members; *member; member++) {
        uint16_t tag;
        g_autofree char *portal_group = portal_group_of(*member, &tag);

        if (!portal_group)
            continue;
        /* The kernel's port numbers differ between gateways, and the tags do not. */
        group.port = group.port ?: MAX(tag, 1);
        /* Some fabrics lack this attribute, and so does a portal group that has just gone. */
        if (!read_number(portal_group, "enable", 1) || !exists(portal_group))
            continue;
        if (with_hosts)
            add_logged_in_hosts(&settings->gateway, portal_group);
        if (group.id) {
            identity->local = group;
            g_strlcpy(settings->group_name, strrchr(folder, '/') + 1, sizeof(settings->group_name));
            settings->gateway.group = group.id;
            settings->gateway.preferred = read_number(folder, "preferred", 0);
        }
    }
    if (group.id && group.port)
        identity->groups[identity->group_count++] = group;
}

static int compare_groups(const void *a, const void *b)
{
    return ((const struct scsi_port_group *)a)->id - ((const struct scsi_port_group *)b)->id;
}

int configfs_read_settings(const char *folder, bool with_hosts, struct settings *settings)
{
    take_read_error();

    struct lg_gateway *gateway = &settings->gateway;
    struct scsi_identity *identity = &settings->identity;
    g_autoptr(GPtrArray) groups = list_folder(folder, "alua");
    g_autofree char *machine = read_attribute("/etc", "machine-id");
    char host[HOST_NAME_MAX + 1] = "";

    *settings = (struct settings){0};
    for (unsigned i = 0; i < groups->len; i++)
        read_group(groups->pdata[i], with_hosts, settings);
    qsort(identity->groups, identity->group_count, sizeof(identity->groups[0]), compare_groups);
    for (unsigned i = 0; i < identity->group_count && gateway->peer_count < LG_MAX_PEERS; i++) {
        if (identity->groups[i].id != identity->local.id)
            gateway->peers[gateway->peer_count++] = identity->groups[i].id;
    }

    gethostname(host, sizeof(host) - 1);
    g_strlcpy(gateway->machine, machine && *machine ? machine : host, sizeof(gateway->machine));
    g_snprintf(gateway->name, sizeof(gateway->name), "%s%s", host, strrchr(folder, '/'));
    gateway->pinned = read_number(folder, "attrib/emulate_pr", 1) != 0;
    gateway->sole = identity->group_count == 1;
    identity->reservations = gateway->pinned && read_number(folder, "attrib/pgr_support", 1);
    settings->drained = identity->group_count > 1 && exists(DRAIN_FILE);
    settings->kernel_timeout = read_number(folder, "attrib/cmd_time_out", 30) * LG_SECOND;

    /* Last, so that it also shows that the backstore was there for all the rest. */
    g_autofree char *line = read_attribute(folder, "wwn/vpd_unit_serial");
    const char *label_end = line ? strstr(line, ": ") : NULL;

    g_strlcpy(gateway->serial, label_end ? label_end + 2 : "", sizeof(gateway->serial));
    g_strlcpy(identity->serial, gateway->serial, sizeof(identity->serial));
    return -(take_read_error() ?: line ? 0 : ENOENT);
}

char *configfs_read_changes(const char *folder)
{
    static const char label[] = "lungate-changes ";

    take_read_error();

    g_autofree char *alias = read_attribute(folder, "alias");

    if (take_read_error())
        return NULL;
    return g_strdup(alias && g_str_has_prefix(alias, label) ? alias + strlen(label) : "");
}

int configfs_announce_state(const char *folder, const char *group_name, bool optimized)
{
    g_autofree char *path = g_build_filename(folder, "alua", group_name, "alua_access_state", NULL);
    /* LIO tells hosts only of a change, so the other state goes first. 0 is optimized. */
    const char *states = optimized ? "10" : "01";
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    if (fd < 0)
        return -errno;

    int result = pwrite(fd, states, 1, 0) < 0 || pwrite(fd, states + 1, 1, 0) < 0 ? -errno : 0;

    close(fd);
    return result;
}
