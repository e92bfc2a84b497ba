#include "handler/lio/attributes.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Thread_local int read_error;

static void note_failure(void)
{
    if (errno != ENOENT && errno != ENOTDIR)
        read_error = errno;
}

int take_read_error(void)
{
    int error = read_error;

    read_error = 0;
    return error;
}

char *read_attribute(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    char text[4096]; /* one page at most, whatever size it claims */
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof(text));

    if (length < 0)
        note_failure();
    if (fd >= 0)
        close(fd);
    /* Lists have a null after each line. */
    for (ssize_t i = 0; i < length; i++)
        text[i] = text[i] ?: '\n';
    return length < 0 ? NULL : g_strchomp(g_strndup(text, length));
}

long read_number(const char *folder, const char *name, long missing)
{
    g_autofree char *text = read_attribute(folder, name);

    return text ? strtol(text, NULL, 10) : missing;
}

char **read_lines(const char *folder, const char *name)
{
    g_autofree char *text = read_attribute(folder, name);

    return g_strsplit(text ?: "", "\n", -1);
}

static int is_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

GPtrArray *list_folder(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_entry, NULL);

    if (count < 0)
        note_failure();
    for (int i = 0; i < count; i++) {
        g_ptr_array_add(paths, g_build_filename(path, entries[i]->d_name, NULL));
        free(entries[i]);
    }
    free(entries);
    return paths;
}

bool exists(const char *path)
{
    if (access(path, F_OK) == 0)
        return true;
    note_failure();
    return false;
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
