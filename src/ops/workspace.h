/* The scratch memory of a session's runs on the CPU. Each region that is running has a workspace to
 * itself, which is then kept for the next region, whichever that is. */
#ifndef BERTH_OPS_WORKSPACE_H
#define BERTH_OPS_WORKSPACE_H

#include "base/status.h"
#include "core/spare.h"

#include <stdbool.h>

typedef struct berth_workspaces berth_workspaces;

typedef struct berth_workspace {
    char *bytes;
    size_t capacity, used;
    struct berth_workspace_slot *slot; /* NULL if the pool has no room to keep it */
} berth_workspace;

berth_status berth_workspaces_create(berth_workspaces **pool);
/* Both accept NULL. */
void berth_workspaces_retain(berth_workspaces *pool);
void berth_workspaces_release(berth_workspaces *pool);

/* None of the rest takes a lock. */

/* Pages that no run touches cost no memory. */
berth_status berth_workspace_take(berth_workspaces *pool, size_t bytes, berth_workspace *workspace);
void berth_workspace_return(berth_workspaces *pool, const berth_workspace *workspace);

/* Whether it has ever had a workspace that trimming would free. */
bool berth_workspaces_have_grown(const berth_workspaces *pool);
/* Returns whether it freed any. After BERTH_END_OF_TIME, those in use are freed as they come back,
 * until berth_workspaces_keep. */
bool berth_workspaces_trim(berth_workspaces *pool, uint64_t before_ns);
void berth_workspaces_keep(berth_workspaces *pool);

#endif
