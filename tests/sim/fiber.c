/* A stack is entered once with ucontext, and then by _longjmp, which makes no system call. */
#include "tests/sim/fiber.h"

#include <glib.h>
#include <setjmp.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(fake_stack, bottom, size) (void)(fake_stack)
#define __sanitizer_finish_switch_fiber(fake_stack, bottom, size) (void)(fake_stack)
#endif

#define STACK_SIZE ((size_t)256 << 10)

struct fiber {
    jmp_buf place;
    const void *stack;
    size_t stack_size;
    struct lg_task *task;
    struct fiber *next_idle;
};

static struct fiber scheduler, *running, *idle;

static void arrive(void *fake_stack)
{
    __sanitizer_finish_switch_fiber(fake_stack, running ? &scheduler.stack : NULL,
                                    running ? &scheduler.stack_size : NULL);
}

/* `entry` is for a fiber that has never run. */
static void jump(struct fiber *from, struct fiber *to, const ucontext_t *entry)
{
    void *fake_stack = NULL;

    running = to == &scheduler ? NULL : to;
    __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_size);
    if (!_setjmp(from->place)) {
        if (entry)
            setcontext(entry);
        _longjmp(to->place, 1);
    }
    arrive(fake_stack);
}

static void run_tasks(void)
{
    arrive(NULL);
    for (struct fiber *self = running;; jump(self, &scheduler, NULL)) {
        self->task->run(self->task);
        self->next_idle = idle;
        idle = self;
    }
}

static void start_new(struct lg_task *task)
{
    struct fiber *fiber = g_new0(struct fiber, 1);
    ucontext_t entry;

    getcontext(&entry);
    fiber->task = task;
    fiber->stack = entry.uc_stack.ss_sp = g_malloc(STACK_SIZE);
    fiber->stack_size = entry.uc_stack.ss_size = STACK_SIZE;
    makecontext(&entry, run_tasks, 0);
    jump(&scheduler, fiber, &entry);
}

void fiber_start(struct lg_task *task)
{
    struct fiber *fiber = idle;

    if (!fiber) {
        start_new(task);
        return;
    }
    idle = fiber->next_idle;
    fiber->task = task;
    fiber_resume(fiber);
}

void fiber_resume(struct fiber *fiber)
{
    jump(&scheduler, fiber, NULL);
}

void fiber_wait(struct fiber **self)
{
    *self = running;
    jump(running, &scheduler, NULL);
}
