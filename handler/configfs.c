#include "handler/configfs.h"

#include "handler/attributes.h"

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

static uint64_t host_bit(const char *initiator)
{
    g_autofree char *name = g_ascii_strdown(initiator, -1);

    return (uint64_t)1 << (g_str_hash(name) * 0x9e3779b1U >> 26);
}

static uint64_t logged_in_hosts(const char *portal_group)
{
    g_autoptr(GPtrArray) acls = list_folder(portal_group, "acls");
    g_auto(GStrv) guests = read_lines(portal_group, "dynamic_sessions");
    uint64_t hosts = 0;

    for (unsigned i = 0; i < acls->len; i++) {
        g_autofree char *info = read_attribute(acls->pdata[i], "info");

        if (info && strstr(info, "TARG_SESS_STATE_LOGGED_IN"))
            hosts |= host_bit(strrchr(acls->pdata[i], '/') + 1);
    }
    for (char **guest = guests; *guest; guest++)
        hosts |= **guest ? host_bit(*guest) : 0;
    return hosts;
}

/* Every gateway has every gateway's group, and only its own has a portal group that is enabled. */
static void read_group(const char *folder, bool with_hosts, struct settings *settings)
{
    struct scsi_identity *identity = &settings->identity;
    struct scsi_port_group group = {.id = read_number(folder, "tg_pt_gp_id", 0)};

    /* Group 0 is the kernel's default, which stands for having none. */
    if (!group.id || identity->group_count == SCSI_MAX_PORT_GROUPS)
        return;

    g_auto(GStrv) members = read_lines(folder, "members");

    settings->gateway.group = settings->gateway.group ?: LG_NO_OPEN_GROUP;
    for (char **member = members; *member; member++) {
        uint16_t tag;
        g_autofree char *portal_group = portal_group_of(*member, &tag);

        if (!portal_group)
            continue;
        /* The kernel's port numbers differ between gateways, and the tags do not. */
        group.port = group.port ?: MAX(tag, 1);
        if (read_number(portal_group, "enable", 1)) {
            identity->local = group;
            g_strlcpy(settings->group_name, strrchr(folder, '/') + 1, sizeof(settings->group_name));
            settings->gateway.group = group.id;
            settings->gateway.preferred = read_number(folder, "preferred", 0);
            settings->gateway.hosts |= with_hosts ? logged_in_hosts(portal_group) : 0;
        }
    }
    if (group.port)
        identity->groups[identity->group_count++] = group;
}

static int compare_groups(const void *a, const void *b)
{
    return ((const struct scsi_port_group *)a)->id - ((const struct scsi_port_group *)b)->id;
}

bool configfs_read_settings(const char *folder, bool with_hosts, struct settings *settings)
{
    struct lg_gateway *gateway = &settings->gateway;
    struct scsi_identity *identity = &settings->identity;
    g_autoptr(GPtrArray) groups = list_folder(folder, "alua");
    g_autofree char *machine = read_attribute("/etc", "machine-id");
    char host[HOST_NAME_MAX + 1] = "";

    *settings = (struct settings){0};
    for (unsigned i = 0; i < groups->len; i++)
        read_group(groups->pdata[i], with_hosts, settings);
    qsort(identity->groups, identity->group_count, sizeof(identity->groups[0]), compare_groups);

    gethostname(host, sizeof(host) - 1);
    g_strlcpy(gateway->machine, machine && *machine ? machine : host, sizeof(gateway->machine));
    g_snprintf(gateway->name, sizeof(gateway->name), "%s%s", host, strrchr(folder, '/'));
    gateway->pinned = read_number(folder, "attrib/emulate_pr", 1) != 0;
    gateway->sole = identity->group_count == 1;
    identity->reservations = gateway->pinned && read_number(folder, "attrib/pgr_support", 1);
    settings->drained = identity->group_count > 1 && access(DRAIN_FILE, F_OK) == 0;
    settings->kernel_timeout = read_number(folder, "attrib/cmd_time_out", 30) * LG_SECOND;

    /* Last, so that it also shows that the backstore was there for all the rest. */
    g_autofree char *line = read_attribute(folder, "wwn/vpd_unit_serial");
    const char *label_end = line ? strstr(line, ": ") : NULL;

    g_strlcpy(gateway->serial, label_end ? label_end + 2 : "", sizeof(gateway->serial));
    g_strlcpy(identity->serial, gateway->serial, sizeof(identity->serial));
    return line != NULL;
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
