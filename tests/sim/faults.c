#include "tests/sim/faults.h"

#include "tests/sim/workload.h"

#include <string.h>

static struct remedy {
    struct event event;
    struct gateway *gateway;
    enum condition condition;
} remedies[MAX_GATEWAYS][CONDITIONS];

static struct event next_fault, strike, operator_round;
static int64_t longest_calm, longest_fault;
/* Each run leaves some conditions out, so that the others meet more often. */
static unsigned allowed_conditions;
static struct gateway *victim;
/* Those whose faults never end. */
static bool is_casualty[MAX_GATEWAYS];
static unsigned steps_left;

static struct gateway *any_gateway(void)
{
    return &gateways[between(0, setup.gateways - 1)];
}

static void apply_remedy(struct event *event)
{
    struct remedy *remedy = lg_container_of(event, struct remedy, event);

    gateway_set(remedy->gateway, remedy->condition, false);
}

static void afflict(struct gateway *gateway, enum condition condition, int64_t duration)
{
    struct remedy *remedy = &remedies[gateway->index][condition];

    remedy->event.fire = apply_remedy;
    remedy->gateway = gateway;
    remedy->condition = condition;
    gateway_set(gateway, condition, true);
    schedule(&remedy->event, duration);
}

static void move_the_lun(void)
{
    struct gateway *gateway = any_gateway();
    struct lg_disk *disk = gateway_disk(gateway);

    if (disk && one_in(3)) {
        trace("g%u: FAULT an operator asks for the LUN", gateway->index);
        lg_disk_take_over(disk, false);
    } else {
        host_mislead(&hosts[between(0, setup.hosts - 1)], gateway);
    }
}

static void afflict_victim(void)
{
    enum condition condition;

    do
        condition = between(0, CONDITIONS - 1);
    while (!(allowed_conditions & 1U << condition));
    afflict(victim, condition,
            one_in(2) ? spread(10 * MS, 4 * SECOND) : between(4 * SECOND, longest_fault));
    if ((condition == CUT_FROM_STORE || condition == SLOW_ENGINE) && one_in(2)) {
        gateway_reset_connection(victim);
        /* So that another gateway takes over while this one still trusts its lease. */
        move_the_lun();
        workload_surge();
    }
}

static void order_growth(struct lg_disk *disk)
{
    trace("g%u: FAULT the LUN grows", victim->index);
    store_grow(between(store_sectors(), MAX_SECTORS));
    victim->size = store_sectors() * SECTOR;
    lg_disk_grow(disk, victim->size);
}

static void strike_now(struct event *event G_GNUC_UNUSED)
{
    unsigned choice = between(0, 23);

    engine_step_hook = NULL;
    if (choice == 0) {
        trace("store: FAULT power loss");
        store_lose_power();
    } else if (choice == 1) {
        for (unsigned i = 0, duration = spread(10 * MS, 15 * SECOND); i < setup.gateways; i++)
            afflict(&gateways[i], CUT_FROM_STORE, duration);
    } else if (choice == 2) {
        gateway_reset_connection(victim);
    } else if (choice == 3 && gateway_disk(victim)) {
        order_growth(gateway_disk(victim));
    } else if (choice > 7) {
        afflict_victim();
    }
    if ((choice > 3 && choice <= 7) || one_in(3))
        move_the_lun();
    schedule(&next_fault, spread(longest_calm / 32, longest_calm));
}

/* A fault that came at any moment would nearly always find its gateway idle. */
static void count_step(unsigned gateway, const char *step)
{
    bool turning_point = strcmp(step, "set_record") == 0 || strcmp(step, "evict") == 0;

    if (!--steps_left || (turning_point && one_in(4))) {
        victim = &gateways[gateway];
        engine_step_hook = NULL;
        schedule(&strike, 0);
    }
}

static void prepare_fault(struct event *event G_GNUC_UNUSED)
{
    victim = any_gateway();
    if (one_in(4)) {
        schedule(&strike, 0);
        return;
    }
    steps_left = spread(1, 48);
    engine_step_hook = count_step;
    schedule(&strike, 2 * SECOND);
    if (one_in(2))
        workload_surge();
}

/* The operator */

/* What an operator may vouch for: the owner that this gateway names has no daemon. */
static bool vouch(struct gateway *asker, const struct lg_gateway *owner)
{
    /* A lock with no owner behind it was left between two steps of a claim or a release. */
    if (!owner)
        return store_holder() && store_holder()->silent_since != LG_NEVER &&
               !strstr(store_record("owner"), "\nheld=1\n");

    struct gateway *suspect = &gateways[owner->group ? owner->group - 1 : 0];

    if (suspect == asker)
        return false;
    if (is_casualty[suspect->index])
        gateway_set(suspect, POWERED_OFF, true);
    if (!suspect->process)
        store_note_gone(suspect->index);
    return !suspect->process;
}

static void look_for_trouble(struct event *event)
{
    struct gateway *gateway = any_gateway();
    struct lg_disk *disk = gateway_disk(gateway);
    struct lg_disk_status status = disk ? lg_disk_status(disk) : (struct lg_disk_status){0};

    if (status.result == -ENODEV && (!setup.pinned || !status.owner) &&
        vouch(gateway, status.owner)) {
        trace("g%u: OPERATOR confirms a takeover", gateway->index);
        lg_disk_take_over(disk, true);
    }
    schedule(event, between(0, 2 * SECOND));
}

void faults_start(int64_t longest)
{
    longest_fault = longest;
    next_fault.fire = prepare_fault;
    strike.fire = strike_now;
    operator_round.fire = look_for_trouble;
    victim = NULL;
    memset(is_casualty, 0, sizeof(is_casualty));
    longest_calm = spread(3 * SECOND, 12 * SECOND);
    allowed_conditions = between(1, (1 << CONDITIONS) - 1);
    schedule(&next_fault, between(0, 3 * SECOND));
    if (!setup.abilities.fenced)
        schedule(&operator_round, 0);
}

/* At least one gateway is spared. */
static void choose_casualties(void)
{
    for (unsigned count = setup.gateways - 1; count && one_in(3); count--) {
        is_casualty[victim->index] = true;
        if (one_in(2))
            gateway_set(victim, between(0, SLOW_ENGINE - 1), true);
        victim = any_gateway();
    }
}

void faults_end(void)
{
    trace("the faults end");
    engine_step_hook = NULL;
    cancel(&next_fault);
    cancel(&strike);
    if (!setup.pinned && victim)
        choose_casualties();
    for (struct gateway *gateway = gateways; gateway < gateways + setup.gateways; gateway++) {
        for (enum condition condition = 0; condition < CONDITIONS; condition++) {
            cancel(&remedies[gateway->index][condition].event);
            if (!is_casualty[gateway->index] || condition >= SLOW_ENGINE)
                gateway_set(gateway, condition, false);
        }
    }
}

bool faults_last_at(const struct gateway *gateway)
{
    for (enum condition condition = STOPPED; condition < CONDITIONS; condition++) {
        if (gateway->is[condition])
            return true;
    }
    return false;
}

bool faults_let_it_settle(void)
{
    for (unsigned i = 0; i < setup.gateways; i++) {
        const bool *is = gateways[i].is;

        if ((is[CUT_FROM_DATA] && i == setup.preferred) ||
            (is[CUT_FROM_FIRST_HOST] && setup.hosts > 1))
            return false;
    }
    return true;
}
