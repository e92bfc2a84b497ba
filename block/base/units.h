/* Sizes, as people type and read them. Any thread. */
#pragma once

#include "block/base/error.h"

#include <stdint.h>

/*
 * Takes bytes, or a number with K, M, G, T, P or E, alone or followed by i or iB: all powers of
 * 1024. Refuses with -EINVAL what has two meanings (10GB), is no whole number of bytes, or is
 * beyond INT64_MAX. Zero is a size.
 */
int lg_parse_size(const char *text, uint64_t *size, GError **error);

/* Rounded, as in "1.5 TiB". For g_free(). */
char *lg_format_size(uint64_t size);
