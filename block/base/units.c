#include "block/base/units.h"

#include <string.h>

#define DIGITS "0123456789"
/* Few enough that all of them, times the largest unit, fit in 128 bits. */
#define MAX_DIGITS 20

static const char prefixes[] = "KMGTPE";

static int refuse(const char *text, GError **error)
{
    return lg_fail(error, EINVAL, "'%s' is not a size; write it like 10G, 1.5TiB or 1048576", text);
}

static int parse_unit(const char *text, const char *unit, unsigned *shift, GError **error)
{
    *shift = 0;
    if (!*unit || strcmp(unit, "B") == 0 || strcmp(unit, "bytes") == 0)
        return 0;

    const char *prefix = strchr(prefixes, g_ascii_toupper(*unit));
    const char *rest = unit + 1;

    if (!prefix)
        return refuse(text, error);
    if (g_ascii_strcasecmp(rest, "B") == 0)
        return lg_fail(error, EINVAL,
                       "'%s' is ambiguous, since %cB may count in 1000s or in 1024s; write %ciB, "
                       "or give bytes",
                       text, *prefix, *prefix);
    if (*rest && g_ascii_strcasecmp(rest, "i") != 0 && g_ascii_strcasecmp(rest, "iB") != 0)
        return refuse(text, error);
    *shift = 10 * (prefix - prefixes + 1);
    return 0;
}

int lg_parse_size(const char *text, uint64_t *size, GError **error)
{
    size_t whole = strspn(text, DIGITS);
    size_t decimals = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
    const char *end = text + whole + (decimals ? 1 + decimals : 0);
    unsigned __int128 value = 0, divisor = 1;
    unsigned shift;

    if (!whole)
        return refuse(text, error);
    if (parse_unit(text, end + (*end == ' '), &shift, error))
        return -EINVAL;
    if (whole + decimals > MAX_DIGITS)
        return lg_fail(error, EINVAL, "'%s' has too many digits", text);
    for (const char *c = text; c < end; c++) {
        if (*c != '.')
            value = value * 10 + (*c - '0');
    }
    for (size_t i = 0; i < decimals; i++)
        divisor *= 10;
    value <<= shift;
    /* In much of the world, 512.000 is a large number. */
    if (value % divisor || (decimals && !shift))
        return lg_fail(error, EINVAL, "'%s' is not a whole number of bytes; use a smaller unit",
                       text);
    if (value / divisor > INT64_MAX)
        return lg_fail(error, EINVAL, "'%s' is too large; a size must be under 8 EiB", text);
    *size = value / divisor;
    return 0;
}

char *lg_format_size(uint64_t size)
{
    const char *prefix = prefixes;
    double value = (double)size / 1024;

    if (size < 1024)
        return g_strdup_printf("%u B", (unsigned)size);
    for (; value >= 1024; prefix++)
        value /= 1024;
    return g_strdup_printf("%.4g %ciB", value, *prefix);
}
