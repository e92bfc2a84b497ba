#include "block/tool/progress.h"

#include "block/base/loop.h"
#include "block/base/units.h"

#include <stdio.h>
#include <unistd.h>

#define REDRAW_INTERVAL (100 * LG_MILLISECOND)
#define CELLS "####################"
#define ERASE_REST "\033[K"

static atomic_bool visible;
static struct {
    const char *activity;
    uint64_t total;
    int64_t start_time;
    int64_t next_time;
} bar;

void progress_begin(const char *activity, uint64_t total)
{
    bar.activity = activity;
    bar.total = total;
    bar.start_time = bar.next_time = lg_now();
    visible = isatty(STDERR_FILENO);
    progress_show(0);
}

void progress_show(uint64_t done)
{
    int64_t now = lg_now();

    if (!visible || (now < bar.next_time && done < bar.total))
        return;
    bar.next_time = now + REDRAW_INTERVAL;

    int width = sizeof(CELLS) - 1;
    double share = (double)done / (double)bar.total;
    double seconds = (double)MAX(now - bar.start_time, 1) / LG_SECOND;
    g_autofree char *total = lg_format_size(bar.total);
    g_autofree char *rate = lg_format_size((uint64_t)((double)done / seconds));

    fprintf(stderr, "\r%s [%-*.*s] %3d%% of %s, %s/s" ERASE_REST, bar.activity, width,
            (int)(share * width), CELLS, (int)(share * 100), total, rate);
}

void progress_end(void)
{
    if (atomic_exchange(&visible, false))
        fputs("\r" ERASE_REST, stderr);
}
