#include "handler/configfs.h"

#include <fcntl.h>
#include <glib.h>
#include <string.h>
#include <unistd.h>

/* An attribute is one page at most, whatever size it claims. Empty if it cannot be read. */
static char *read_attribute(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    char text[4096];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, sizeof(text));

    if (fd >= 0)
        close(fd);
    return g_strchomp(g_strndup(text, MAX(length, 0)));
}

char *configfs_folder(struct tcmu_device *device)
{
    g_autofree char *uio = g_build_filename("/sys/class/uio", tcmu_dev_get_uio_name(device), NULL);
    g_autofree char *name = read_attribute(uio, "name");
    /* tcm-user/HBA/BACKSTORE/CFGSTRING */
    g_auto(GStrv) parts = g_strsplit(name, "/", 4);

    if (g_strv_length(parts) != 4)
        return NULL;
    return g_strdup_printf("/sys/kernel/config/target/core/user_%s/%s", parts[1], parts[2]);
}

char *configfs_serial(const char *folder)
{
    g_autofree char *line = read_attribute(folder, "wwn/vpd_unit_serial");
    const char *label_end = strstr(line, ": ");

    return g_strdup(label_end ? label_end + 2 : "");
}
