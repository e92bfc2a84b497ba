#include "tests/sim/gateway.h"

#include "tests/sim/fiber.h"

/* These are the handler's and the disk's. */
#define WATCHDOG_LIMIT (10 * SECOND)
#define CLOSE_PATIENCE (5 * SECOND)
#define TICK (100 * MS)
#define SETTINGS_INTERVAL (2 * SECOND)
#define LEASE (3 * SECOND)
/* A machine that runs hands its sockets' contents to the ring within this. */
#define SOCKET_DELAY SECOND
#define SCHEDULING_DELAY 300

struct process {
    struct lg_host host;
    struct gateway *gateway;
    unsigned boot;
    struct client client;
    struct lg_cache_budget budget;
    struct lg_disk *disk;

    struct lg_task *posted, **posted_end, *offloaded;
    struct event turn, job, kill;
    bool knows_settings;
    bool watchdog_armed;
    int64_t thaw_time;          /* on its own clock */
    int64_t lost_time;          /* while its clock was stopped */
    struct lg_gateway settings; /* as last read */
    uint16_t announced;
};

struct gateway gateways[MAX_GATEWAYS];
static unsigned processes, export_changes;

static const char *const condition_names[] = {"process frozen", "machine frozen",
                                              "crashed",        "powered off",
                                              "stopped",        "drained",
                                              "cut from store", "cut from data",
                                              "cut from hosts", "cut from the first host",
                                              "outdated",       "slow engine",
                                              "flaky engine"};

static const char *const role_names[] = {"none",     "reader", "standby",
                                         "claiming", "owner",  "yielding"};

/* The block layer's host */

static struct process *process_of(struct lg_host *host)
{
    return lg_container_of(host, struct process, host);
}

static int64_t now(struct lg_host *host)
{
    const struct process *process = process_of(host);
    const struct gateway *gateway = process->gateway;

    return gateway->clock_offset +
           (true_time - process->lost_time) * (1000 + gateway->drift) / 1000;
}

static void wake(struct process *process)
{
    if (process)
        hasten(&process->turn, between(0, SCHEDULING_DELAY));
}

static void post(struct lg_host *host, struct lg_task *task)
{
    struct process *process = process_of(host);

    task->next = NULL;
    *process->posted_end = task;
    process->posted_end = &task->next;
    wake(process);
}

static void offload(struct lg_host *host, struct lg_task *task)
{
    struct process *process = process_of(host);

    require(!process->offloaded, "two jobs at once");
    process->offloaded = task;
    schedule(&process->job, between(0, SCHEDULING_DELAY));
}

static char *read_changes(struct lg_host *host)
{
    return g_strdup_printf("a=%u", process_of(host)->gateway->is[OUTDATED] ? 0 : export_changes);
}

static void log_line(struct lg_host *host, enum lg_log_level level G_GNUC_UNUSED, const char *line)
{
    trace("g%u: LOG %s", process_of(host)->gateway->index, line);
}

static void start_job(struct event *event)
{
    struct process *process = lg_container_of(event, struct process, job);

    if (!process->client.frozen && process->offloaded)
        fiber_start(g_steal_pointer(&process->offloaded));
}

/* The daemon */

static void enter_ring(struct gateway *gateway, struct command *command)
{
    g_queue_push_tail_link(&gateway->ring, &command->link);
    wake(gateway->process);
}

static void answer(struct lg_request *request, int result)
{
    struct command *command = lg_container_of(request, struct command, request);
    struct process *process = g_steal_pointer(&command->process);

    require(process, "a request was answered twice");
    if (process->boot != process->gateway->boots) {
        command->ended(command, COMMAND_LOST);
    } else if (process->client.dead) {
        /* The kernel still has it, and the next daemon finds it. */
        enter_ring(process->gateway, command);
    } else {
        int64_t delay = now(&process->host) - MAX(request->deadline, process->thaw_time);

        require(delay <= TICK + MS, "g%u answered %d ms after the deadline",
                process->gateway->index, (int)(delay / MS));
        command->ended(command, result);
    }
}

static void serve_ring(struct process *process)
{
    for (struct command *command; (command = lg_list_pop(&process->gateway->ring));) {
        command->process = process;
        command->request.deadline = now(&process->host) + setup.command_time;
        command->request.done = answer;
        lg_disk_submit(process->disk, &command->request);
    }
}

static void watch_status(struct process *process)
{
    struct gateway *gateway = process->gateway;
    struct lg_disk_status status = lg_disk_status(process->disk);

    process->watchdog_armed = status.blocks_takeover;
    if (status.optimized_group && status.optimized_group != process->announced)
        gateway->news++;
    process->announced = status.optimized_group;
    if (status.role == gateway->role)
        return;
    trace("g%u: ROLE %s", gateway->index, role_names[status.role]);
    gateway->role = status.role;
    if (status.role == LG_ROLE_OWNER) {
        gateway->terms++;
        store_note_serving(gateway->index);
    }
}

static void follow_conditions(struct gateway *gateway);

/* What is left of the daemon is closed down with an engine that does nothing, to free it. */
static void end_process(struct process *process)
{
    trace("g%u: the daemon ends", process->gateway->index);
    process->gateway->process = NULL;
    process->gateway->role = LG_ROLE_NONE;
    process->client.dead = true;
    process->client.frozen = false;
    engine_notice(&process->client);
    cancel(&process->kill);
    lg_disk_close(process->disk);
    wake(process);
    schedule(&process->job, 0);
}

static void kill_process(struct event *event)
{
    struct process *process = lg_container_of(event, struct process, kill);

    /* A paused machine's timer goes off when it resumes. */
    if (process->gateway->is[MACHINE_FROZEN]) {
        schedule(event, SECOND);
        return;
    }
    process->gateway->is[PROCESS_FROZEN] = false;
    end_process(process);
    follow_conditions(process->gateway);
}

static void free_process(struct process *process)
{
    if (!process->client.dead) {
        end_process(process);
        follow_conditions(process->gateway);
    }
    cancel(&process->turn);
    lg_disk_free(process->disk);
    require(!process->budget.used, "the cache's budget was not given back");
    processes--;
}

static void take_turn(struct event *event)
{
    struct process *process = lg_container_of(event, struct process, turn);
    struct gateway *gateway = process->gateway;

    if (process->client.frozen)
        return;
    for (struct lg_task *task; (task = process->posted); task->run(task)) {
        process->posted = task->next;
        if (!process->posted)
            process->posted_end = &process->posted;
    }
    if (!lg_disk_is_closing(process->disk)) {
        /* The handler is slow to see logins, which must not be what saves it after a pause. */
        if (!process->lost_time || true_time > gateway->thaw_time + SETTINGS_INTERVAL)
            process->settings = gateway->settings;
        if (process->knows_settings) {
            lg_disk_set_gateway(process->disk, &process->settings);
            lg_disk_set_drained(process->disk, gateway->is[DRAINED]);
        }
        process->knows_settings = true;
        serve_ring(process);
    }

    int64_t due = lg_disk_run(process->disk);

    if (lg_disk_is_closed(process->disk)) {
        free_process(process);
        return;
    }
    if (!process->client.dead)
        watch_status(process);
    if (due != LG_NEVER)
        hasten(event, (due - now(&process->host)) * 1000 / (1000 + gateway->drift) + 2);
}

static void start_process(struct event *event)
{
    struct gateway *gateway = lg_container_of(event, struct gateway, start);
    struct process *process = run_alloc(sizeof(*process));

    trace("g%u: the daemon starts", gateway->index);
    *process = (struct process){
        .host = {.now = now,
                 .post = post,
                 .offload = offload,
                 .read_changes = read_changes,
                 .log = log_line},
        .gateway = gateway,
        .boot = gateway->boots,
        .client = {.address = setup.address, .gateway = gateway->index},
        .budget.limit = setup.cache_budget,
        .posted_end = &process->posted,
        .turn.fire = take_turn,
        .job.fire = start_job,
        .kill.fire = kill_process,
        .settings = gateway->settings,
        .knows_settings = !one_in(4),
    };
    process->disk =
        lg_disk_new(&process->host, &(struct lg_disk_config){.address = &process->client.address,
                                                             .engine = engine_for_setup(),
                                                             .size = gateway->size,
                                                             .is_lun = true,
                                                             .budget = &process->budget});
    gateway->process = process;
    processes++;
    follow_conditions(gateway);
}

/* The machine */

static void follow_freeze(struct process *process, bool frozen)
{
    if (frozen == process->client.frozen)
        return;
    process->client.frozen = frozen;
    if (frozen && process->watchdog_armed)
        hasten(&process->kill, WATCHDOG_LIMIT);
    if (frozen)
        return;
    /* After a machine's pause, the watchdog's thread and its overdue timer race. */
    if (!lg_disk_is_closing(process->disk) &&
        (process->kill.time > true_time + SECOND || one_in(2)))
        cancel(&process->kill);
    process->thaw_time = now(&process->host);
    schedule(&process->job, between(0, SCHEDULING_DELAY));
}

static void follow_conditions(struct gateway *gateway)
{
    const bool *is = gateway->is;
    struct process *process = gateway->process;

    if (process) {
        follow_freeze(process, is[PROCESS_FROZEN] || is[MACHINE_FROZEN]);
        process->client.cut_off = is[CUT_FROM_STORE] || is[MACHINE_FROZEN] || is[POWERED_OFF];
        process->client.cut_from_data = is[CUT_FROM_DATA];
        process->client.slow = is[SLOW_ENGINE];
        process->client.flaky = is[FLAKY_ENGINE];
        engine_notice(&process->client);
        wake(process);
    }
    if (process && (is[CRASHED] || is[POWERED_OFF])) {
        end_process(process);
    } else if (process && is[STOPPED] && !process->client.frozen) {
        lg_disk_close(process->disk);
        hasten(&process->kill, CLOSE_PATIENCE);
    }
    if (gateway->process || is[CRASHED] || is[POWERED_OFF] || is[STOPPED] || is[MACHINE_FROZEN])
        cancel(&gateway->start);
    else if (!gateway->start.slot)
        schedule(&gateway->start, spread(MS, SECOND));
}

static void read_socket(struct event *event)
{
    struct gateway *gateway = lg_container_of(event, struct gateway, read_socket);

    if (gateway->is[MACHINE_FROZEN] || !gateway->socket.length)
        return;
    enter_ring(gateway, lg_list_pop(&gateway->socket));
    schedule(event, between(0, MAX(gateway->socket_empty_time - true_time, 0)) / between(1, 4));
}

static void lose_commands(GQueue *commands)
{
    for (struct command *command; (command = lg_list_pop(commands));)
        command->ended(command, COMMAND_LOST);
}

void gateway_set(struct gateway *gateway, enum condition condition, bool value)
{
    if (gateway->is[condition] == value)
        return;
    trace("g%u: FAULT %s %s", gateway->index,
          value ? "begins:" : "ends:", condition_names[condition]);
    gateway->is[condition] = value;
    if (condition == POWERED_OFF && value) {
        gateway->boots++;
        lose_commands(&gateway->socket);
        lose_commands(&gateway->ring);
    }
    if (condition == OUTDATED && value)
        g_snprintf(store_record("export"), LG_RECORD_MAX,
                   "version=1\nserial=s\nchanges=a=%u\nretired=0\n", ++export_changes);
    /* The time that a machine has run since an earlier freeze has gone to emptying its sockets. */
    if (condition == MACHINE_FROZEN && value) {
        gateway->freeze_time = true_time;
        gateway->socket_time_left = gateway->socket.length
                                        ? MAX(gateway->socket_empty_time - true_time, 0)
                                        : between(0, SOCKET_DELAY);
    } else if (condition == MACHINE_FROZEN) {
        gateway->thaw_time = true_time;
        if (setup.hidden_pauses && gateway->process) {
            gateway->process->lost_time += true_time - gateway->freeze_time;
            gateway->socket_time_left = 0;
        }
        gateway->socket_empty_time = true_time + gateway->socket_time_left;
        schedule(&gateway->read_socket, between(0, gateway->socket_empty_time - true_time));
    }
    follow_conditions(gateway);
}

static bool is_cut_from(const struct gateway *gateway, unsigned host)
{
    return gateway->is[POWERED_OFF] || gateway->is[CUT_FROM_HOSTS] ||
           (gateway->is[CUT_FROM_FIRST_HOST] && host == 0);
}

void gateway_receive(struct gateway *gateway, unsigned host, struct command *command)
{
    command->link = (GList){.data = command};
    if (is_cut_from(gateway, host))
        command->ended(command, COMMAND_LOST);
    else if (gateway->is[MACHINE_FROZEN] || gateway->socket.length)
        g_queue_push_tail_link(&gateway->socket, &command->link);
    else
        enter_ring(gateway, command);
}

void gateway_set_login(struct gateway *gateway, unsigned host, bool logged_in)
{
    gateway->settings.hosts = (gateway->settings.hosts & ~(1U << host)) | logged_in << host;
    gateway->settings.host_count = __builtin_popcountll(gateway->settings.hosts);
}

bool gateway_is_reachable(const struct gateway *gateway, unsigned host)
{
    return !is_cut_from(gateway, host) && !gateway->is[MACHINE_FROZEN];
}

bool gateway_trusts_a_stopped_clock(const struct gateway *gateway)
{
    const struct process *process = gateway->process;

    return setup.hidden_pauses && process && process->settings.host_count <= 1 &&
           (gateway->is[MACHINE_FROZEN] ||
            (process->lost_time && true_time < gateway->thaw_time + LEASE + LEASE / 10));
}

struct lg_disk *gateway_disk(struct gateway *gateway)
{
    struct process *process = gateway->process;

    if (!process || process->client.frozen)
        return NULL;
    wake(process);
    return process->disk;
}

uint16_t gateway_report_groups(const struct gateway *gateway)
{
    lg_disk_check_owner(gateway->process->disk);
    return lg_disk_status(gateway->process->disk).optimized_group;
}

void gateway_lose_next_flush(struct gateway *gateway)
{
    gateway->process->client.loses_next_flush = true;
}

void gateway_delay_operations(struct gateway *gateway, int64_t delay)
{
    engine_delay_operations(&gateway->process->client, delay);
}

void gateway_reset_connection(struct gateway *gateway)
{
    trace("g%u: FAULT the store drops its connection", gateway->index);
    if (gateway->process)
        engine_reset(&gateway->process->client);
}

void gateways_start(void)
{
    export_changes = 0;
    for (unsigned i = 0; i < setup.gateways; i++) {
        struct gateway *gateway = &gateways[i];

        *gateway = (struct gateway){
            .index = i,
            .settings = {.serial = "s",
                         .machine = {'m', '0' + i},
                         .name = {'g', '0' + i, '/', 'l', 'u', 'n'},
                         .group = setup.gateways > 1 ? i + 1 : 0,
                         .preferred = i == setup.preferred,
                         .pinned = setup.pinned},
            .size = FIRST_SECTORS * SECTOR,
            .read_socket.fire = read_socket,
            .start.fire = start_process,
        };
        for (unsigned j = 0; j < setup.gateways; j++) {
            if (j != i)
                gateway->settings.peers[gateway->settings.peer_count++] = j + 1;
        }
        gateway->clock_offset = spread(SECOND, 100000 * SECOND);
        gateway->drift = between(-40, 40);
        follow_conditions(gateway);
    }
}

bool gateways_have_ended(void)
{
    return !processes;
}
