#include "handler/attributes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char *read_attribute(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    char text[4096]; /* one page at most, whatever size it claims */
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof(text));

    if (fd >= 0)
        close(fd);
    /* Lists have a null after each line. */
    for (ssize_t i = 0; i < length; i++)
        text[i] = text[i] ?: '\n';
    return length < 0 ? NULL : g_strchomp(g_strndup(text, length));
}

long read_number(const char *folder, const char *name, long unreadable)
{
    g_autofree char *text = read_attribute(folder, name);

    return text ? strtol(text, NULL, 10) : unreadable;
}

char **read_lines(const char *folder, const char *name)
{
    g_autofree char *text = read_attribute(folder, name);

    return g_strsplit(text ?: "", "\n", -1);
}

GPtrArray *list_folder(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autoptr(GDir) entries = g_dir_open(path, 0, NULL);
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);

    for (const char *entry; entries && (entry = g_dir_read_name(entries));)
        g_ptr_array_add(paths, g_build_filename(path, entry, NULL));
    return paths;
}

char *portal_group_of(const char *member, uint16_t *tag)
{
    g_auto(GStrv) parts = g_strsplit(member, "/", -1);

    if (g_strv_length(parts) != 4 || !g_str_has_prefix(parts[2], "tpgt_"))
        return NULL;

    g_autofree char *fabric = g_ascii_strdown(parts[0], -1);

    *tag = strtoul(parts[2] + strlen("tpgt_"), NULL, 10);
    return g_build_filename(TARGET, fabric, parts[1], parts[2], NULL);
}
