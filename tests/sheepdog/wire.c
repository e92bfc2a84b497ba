/* Whatever a node sends, what the parsers accept is safe to use. */
#include "block/engines/sheepdog/wire.h"
#include "tests/unit/check.h"

#include <string.h>

#define ROUNDS 20000

/* Mostly zeros, or else hardly any input would get past the first check. */
static void scramble(GRand *random, void *data, size_t length)
{
    int density = g_rand_int_range(random, 1, 8);

    for (size_t i = 0; i < length; i++)
        ((uint8_t *)data)[i] =
            g_rand_int_range(random, 0, density) ? 0 : g_rand_int_range(random, 1, 256);
}

static void an_accepted_inode_fits_its_index(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    unsigned accepted = 0;

    for (unsigned round = 0; round < ROUNDS; round++) {
        g_autoptr(GError) error = NULL;
        struct sd_inode inode;

        scramble(random, &inode, sizeof(inode));
        inode.object_shift %= 70;
        if (sd_parse_inode(&inode, inode.vid, &error) || sd_check_layout(&inode, &error)) {
            assert_non_null(error);
            continue;
        }
        accepted++;
        assert_true(strlen(inode.names.vdi) < SD_NAME_SIZE);
        assert_true(strlen(inode.names.tag) < SD_NAME_SIZE);
        assert_true(sd_object_count(&inode) <= SD_MAX_OBJECTS);
        assert_true(sd_object_count(&inode) * sd_object_size(&inode) - inode.size <
                    sd_object_size(&inode));
        assert_int_equal(sd_parse_inode(&inode, inode.vid + 1, NULL), -EIO);
    }
    assert_in_range(accepted, 20, ROUNDS - 1);
}

static void an_accepted_attribute_is_within_its_object(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    unsigned accepted = 0;

    for (unsigned round = 0; round < ROUNDS / 10; round++) {
        g_autofree struct sd_attribute *attribute = g_new(struct sd_attribute, 1);
        g_autofree char *value = NULL;
        g_autoptr(GError) error = NULL;

        scramble(random, attribute, sizeof(*attribute));
        attribute->length %= 2 * SD_VALUE_MAX;
        if (!sd_parse_attribute(attribute, &value, &error)) {
            accepted++;
            assert_true(strlen(value) <= MIN(attribute->length, SD_VALUE_MAX));
        }
    }
    assert_in_range(accepted, 20, ROUNDS / 10 - 1);
}

static void a_reply_must_fit_its_request(void **state G_GNUC_UNUSED)
{
    struct sd_request request = {.opcode = SD_READ_OBJECT, .id = 7, .length = 512};
    struct sd_reply good = {.opcode = SD_READ_OBJECT, .id = 7, .length = 512}, bad[3];

    assert_true(sd_reply_fits(&good, &request));
    bad[0] = bad[1] = bad[2] = good;
    bad[0].opcode++;
    bad[1].id++;
    bad[2].length++;
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_false(sd_reply_fits(&bad[i], &request));
    /* It would overwrite the data that was sent. */
    request.flags = SD_SENDS_DATA;
    assert_false(sd_reply_fits(&good, &request));
}

static void only_zero_is_success(void **state G_GNUC_UNUSED)
{
    for (uint32_t result = 0; result < 0x300; result++) {
        const char *words = NULL;

        assert_int_equal(sd_result_errno(result, &words) < 0, result != 0);
        assert_non_null(words);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_accepted_inode_fits_its_index),
        cmocka_unit_test(an_accepted_attribute_is_within_its_object),
        cmocka_unit_test(a_reply_must_fit_its_request),
        cmocka_unit_test(only_zero_is_success),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
