/* Read-only memory that one user's processes find by a number and a size. It has no file, and goes
 * with its last mapping. Every address here is released with berth_os_pages_unmap. */
#ifndef BERTH_OS_SEGMENT_H
#define BERTH_OS_SEGMENT_H

#include "os/file.h"

/* Maps the next published segment that may be the one meant: the caller checks its content. On
 * Windows that includes those which are still being written. `cursor` starts at 0. */
bool berth_os_segment_find(uint32_t number, size_t size, int *cursor, void **address);

/* Maps a new, zeroed segment for writing. One caller at a time gets a number, until it publishes or
 * abandons the segment, or dies; the others get BERTH_TIMEOUT at once. */
berth_status berth_os_segment_claim(uint32_t number, size_t size, berth_handle *claim,
                                    void **address);
/* Gives the segment its pages at once, huge ones where the system has them. */
void berth_os_segment_populate(void *address, size_t size);
void berth_os_segment_publish(berth_handle claim);
void berth_os_segment_abandon(berth_handle claim);

/* Removes the segments whose writers died. */
void berth_os_segments_sweep(void);

/* Zeroed pages of this process alone, huge ones where the system has them. */
berth_status berth_os_pages_allocate_huge(size_t size, void **address);
berth_status berth_os_pages_make_read_only(void *address, size_t size);

#endif
