#include "block/engines/address.h"

#include "tests/unit/check.h"

#include <string.h>

static void file_paths_start_at_the_root(void **state G_GNUC_UNUSED)
{
    const char *spellings[] = {"file/var/a%20b%2Cc.img", "file//var/a%20b%2cc.img;"};

    for (size_t i = 0; i < G_N_ELEMENTS(spellings); i++) {
        g_autoptr(lg_address) address = lg_address_parse(spellings[i], NULL);

        assert_string_equal(address->engine, "file");
        assert_string_equal(address->path, "/var/a b,c.img");
        assert_false(address->readonly);
    }
}

static void gluster_servers_carry_ports_and_ipv6(void **state G_GNUC_UNUSED)
{
    g_autoptr(lg_address) address = lg_address_parse(
        "gluster/vol@s1+s2%3A24010+[2001%3Adb8%3A%3A1]%3A7+2001%3Adb8%3A%3A2/d/a@b+c;readonly",
        NULL);
    const struct lg_server expected[] = {
        {"s1", 24007}, {"s2", 24010}, {"2001:db8::1", 7}, {"2001:db8::2", 24007}};

    assert_string_equal(address->volume, "vol");
    assert_string_equal(address->path, "/d/a@b+c");
    assert_true(address->readonly);
    assert_int_equal(address->server_count, G_N_ELEMENTS(expected));
    for (size_t i = 0; i < G_N_ELEMENTS(expected); i++) {
        assert_string_equal(address->servers[i].host, expected[i].host);
        assert_int_equal(address->servers[i].port, expected[i].port);
    }
}

static void rbd_takes_a_namespace_and_credentials(void **state G_GNUC_UNUSED)
{
    g_autoptr(lg_address) plain = lg_address_parse("rbd/pool/image", NULL);
    g_autoptr(lg_address) full =
        lg_address_parse("rbd/pool/ns/image;id=client.gw;conf=/a%20b;keyring=/k;snapshot=s", NULL);

    assert_string_equal(plain->pool, "pool");
    assert_null(plain->pool_namespace);
    assert_string_equal(plain->volume, "image");
    assert_string_equal(full->pool_namespace, "ns");
    assert_string_equal(full->volume, "image");
    assert_string_equal(full->client_ids[0], "gw");
    assert_string_equal(full->conf, "/a b");
    assert_string_equal(full->keyring, "/k");
    assert_string_equal(full->snapshot, "s");
    assert_true(full->readonly);
}

static void rbd_takes_a_client_for_each_gateway(void **state G_GNUC_UNUSED)
{
    g_autoptr(lg_address) several = lg_address_parse("rbd/p/i;ids=client.a+b%2Bc", NULL);
    g_autoptr(lg_address) one = lg_address_parse("rbd/p/i;id=b+c", NULL);

    assert_true(
        g_strv_equal((const char *const *)several->client_ids, (const char *[]){"a", "b+c", NULL}));
    assert_true(g_strv_equal((const char *const *)one->client_ids, (const char *[]){"b+c", NULL}));
}

static void sheepdog_lists_its_nodes(void **state G_GNUC_UNUSED)
{
    g_autoptr(lg_address) address = lg_address_parse("sheepdog/db1@n1+n2%3A7001", NULL);

    assert_string_equal(address->volume, "db1");
    assert_int_equal(address->servers[0].port, 7000);
    assert_int_equal(address->servers[1].port, 7001);
}

static void options_change_the_safe_defaults(void **state G_GNUC_UNUSED)
{
    g_autoptr(lg_address) plain = lg_address_parse("file/a", NULL);
    g_autoptr(lg_address) tuned = lg_address_parse(
        "file/a;cache=256M;readahead=off;iops=5000;bandwidth=100M;durability=flush", NULL);

    assert_true(plain->readahead && plain->merge && plain->cache_limit == UINT64_MAX);
    assert_false(plain->write_back || plain->iops || plain->bandwidth);
    assert_int_equal(tuned->cache_limit, 256 << 20);
    assert_int_equal(tuned->iops, 5000);
    assert_int_equal(tuned->bandwidth, 100 << 20);
    assert_true(tuned->write_back && !tuned->readahead);
}

static void assert_refused(const char *text, const char *explanation)
{
    g_autoptr(GError) error = NULL;

    assert_null(lg_address_parse(text, &error));
    if (!strstr(error->message, explanation))
        fail_msg("'%s' gave '%s', which lacks '%s'", text, error->message, explanation);
}

static void refusals_name_the_field_and_the_fix(void **state G_GNUC_UNUSED)
{
    assert_refused("", "unknown engine");
    assert_refused("glfs/vol@h/p", "unknown engine 'glfs'; use file/PATH or gluster/");
    assert_refused("file", "PATH is missing; the form is file/PATH");
    assert_refused("file/dir/", "must name a file");
    assert_refused("file/a b", "write it as %20");
    assert_refused("file/a,b", "write it as %2C");
    assert_refused("file/100%", "PATH has a bad percent-escape");
    assert_refused("file/a%00b", "PATH has a bad percent-escape");
    assert_refused("file/a%0Ab", "control character");
    assert_refused("file/a%FFb", "not UTF-8");
    assert_refused("gluster/@h/p", "VOLUME is missing");
    assert_refused("gluster/vol/p", "@HOST is missing");
    assert_refused("gluster/vol@a++b/p", "HOST is missing");
    assert_refused("gluster/vol@h", "PATH is missing");
    assert_refused("gluster/vol@h:24007/p", "write it as %3A");
    assert_refused("gluster/vol@h%3A70000/p", "HOST 'h%3A70000'");
    assert_refused("gluster/vol@h%3A0/p", "HOST 'h%3A0'");
    assert_refused("rbd/pool", "IMAGE is missing");
    assert_refused("rbd/pool//image", "NAMESPACE is missing");
    assert_refused("rbd/a/b/c/d", "too many slashes");
    assert_refused("rbd/pool/image@snap", ";snapshot=NAME");
    assert_refused("rbd/pool/image;conf=ceph.conf", "must begin with /");
    assert_refused("rbd/p/i;ids", "as in ;ids=gw1+gw2");
    assert_refused("rbd/p/i;ids=a++b", "a NAME of ;ids=NAME+NAME is missing");
    assert_refused("rbd/p/i;id=a;ids=b+c", "both given");
    assert_refused("file/a;id=admin", "unknown option 'id'");
    assert_refused("sheepdog/db1", "@HOST is missing");
    assert_refused("file/a;cache=256", "in bytes and must be 64K or more");
    assert_refused("file/a;bandwidth=fast", "option bandwidth");
    assert_refused("file/a;iops=-1", "whole number");
    assert_refused("file/a;readahead", "write ;readahead=off or ;readahead=on");
    assert_refused("rbd/p/i;durability=flush", "every rbd write is durable");
    assert_refused("file/a;readonly=no", "takes no value");
    assert_refused("file/a;readonly;readonly", "given twice");
    assert_refused("file/a;ro", "unknown option 'ro'; a file address takes ;readonly");
    assert_refused("file/a;tcmur_cmd_time_out=43", "remove it");
}

static void the_limit_is_below_where_the_kernel_cuts(void **state G_GNUC_UNUSED)
{
    g_autofree char *name = g_strnfill(255 - strlen("lungate/file/"), 'a');
    g_autofree char *text = g_strconcat("file/", name, NULL);

    assert_refused(text, "too long");
    text[strlen(text) - 1] = '\0';

    g_autoptr(lg_address) longest = lg_address_parse(text, NULL);

    assert_non_null(longest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(file_paths_start_at_the_root),
        cmocka_unit_test(gluster_servers_carry_ports_and_ipv6),
        cmocka_unit_test(rbd_takes_a_namespace_and_credentials),
        cmocka_unit_test(rbd_takes_a_client_for_each_gateway),
        cmocka_unit_test(sheepdog_lists_its_nodes),
        cmocka_unit_test(options_change_the_safe_defaults),
        cmocka_unit_test(refusals_name_the_field_and_the_fix),
        cmocka_unit_test(the_limit_is_below_where_the_kernel_cuts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
