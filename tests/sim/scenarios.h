/* Races that are staged step by step, and then judged by the same checks as a seed's. */
#pragma once

/* Runs those whose name matches the glob, and returns how many that was. */
unsigned scenarios_run(const char *pattern);
