/* What the cache keeps, and how it shares the budget. */
#include "block/io/cache.h"

#include "tests/unit/check.h"

#include <string.h>

#define PAGE 4096

static struct lg_range page_range(uint64_t page)
{
    return (struct lg_range){page * PAGE, PAGE};
}

/* Reads as a disk would, and returns how many of the pages were there. */
static unsigned read_pages(struct lg_cache *cache, uint64_t first, unsigned count)
{
    char data[PAGE] = "";
    struct lg_vector vector = {&(struct iovec){data, PAGE}, 1};
    unsigned hits = 0;

    for (uint64_t page = first; page < first + count; page++) {
        if (lg_cache_holds(cache, page_range(page))) {
            lg_cache_read(cache, page_range(page), vector);
            hits++;
        } else {
            lg_cache_store(cache, page_range(page), data, LG_CACHE_READ);
        }
        assert_true(cache->budget->used <= cache->budget->limit);
    }
    return hits;
}

static void a_scan_leaves_the_hot_set_alone(void **state G_GNUC_UNUSED)
{
    struct lg_cache_budget budget = {.limit = 4 * LG_MIB};
    struct lg_cache cache;
    char data[PAGE] = "";

    lg_cache_init(&cache, &budget, UINT64_MAX);
    assert_int_equal(budget.used, 0);
    read_pages(&cache, 0, 500);
    read_pages(&cache, 0, 500);
    assert_int_equal(read_pages(&cache, 1000, 20000), 0);
    for (uint64_t page = 30000; page < 50000; page++)
        lg_cache_store(&cache, page_range(page), data, LG_CACHE_WRITE);
    assert_int_equal(read_pages(&cache, 0, 500), 500);
    lg_cache_empty(&cache);
    assert_int_equal(budget.used, 0);
}

static void a_new_hot_set_replaces_the_old(void **state G_GNUC_UNUSED)
{
    struct lg_cache_budget budget = {.limit = 4 * LG_MIB};
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct lg_cache cache;

    lg_cache_init(&cache, &budget, UINT64_MAX);
    for (uint64_t first = 0; first <= 10000; first += 10000) {
        for (int i = 0; i < 30000; i++)
            read_pages(&cache, first + g_rand_int_range(random, 0, 900), 1);
        assert_in_range(read_pages(&cache, first, 900), 850, 900);
    }
    lg_cache_empty(&cache);
}

static void only_whole_sectors_become_valid(void **state G_GNUC_UNUSED)
{
    struct lg_cache_budget budget = {.limit = LG_MIB};
    struct lg_cache cache;
    char data[PAGE] = "";

    lg_cache_init(&cache, &budget, UINT64_MAX);
    lg_cache_store(&cache, (struct lg_range){100, 1500}, data, LG_CACHE_WRITE);
    assert_true(lg_cache_holds(&cache, (struct lg_range){512, 1024}));
    assert_false(lg_cache_holds(&cache, (struct lg_range){511, 2}));
    assert_false(lg_cache_holds(&cache, (struct lg_range){1536, 1}));
    lg_cache_forget(&cache, (struct lg_range){1023, 1});
    assert_false(lg_cache_holds(&cache, (struct lg_range){512, 1}));
    assert_true(lg_cache_holds(&cache, (struct lg_range){1024, 512}));
    lg_cache_empty(&cache);
}

static void a_late_comer_gets_its_share_and_a_limit_holds(void **state G_GNUC_UNUSED)
{
    struct lg_cache_budget budget = {.limit = 8 * LG_MIB};
    struct lg_cache early, late, limited;

    lg_cache_init(&early, &budget, UINT64_MAX);
    lg_cache_init(&late, &budget, UINT64_MAX);
    lg_cache_init(&limited, &budget, LG_MIB);
    read_pages(&limited, 0, 5000);
    assert_in_range(lg_cache_bytes(&limited), LG_MIB - 2 * PAGE, LG_MIB);
    lg_cache_empty(&limited);

    read_pages(&early, 0, 5000);
    for (int round = 0; round < 5; round++) {
        read_pages(&late, 0, 5000);
        lg_cache_share(&early);
        lg_cache_share(&late);
    }
    assert_in_range(lg_cache_bytes(&early), 3900 * LG_KIB, 4100 * LG_KIB);
    assert_in_range(lg_cache_bytes(&late), 3900 * LG_KIB, 4200 * LG_KIB);
    lg_cache_empty(&early);
    lg_cache_empty(&late);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scan_leaves_the_hot_set_alone),
        cmocka_unit_test(a_new_hot_set_replaces_the_old),
        cmocka_unit_test(only_whole_sectors_become_valid),
        cmocka_unit_test(a_late_comer_gets_its_share_and_a_limit_holds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
