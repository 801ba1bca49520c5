/* What the renderer uses of VK_NV_external_compute_queue, for Vulkan headers that lack it. */
#ifndef BERTH_EXAMPLES_VULKAN_GPU_COMPUTE_QUEUE_H
#define BERTH_EXAMPLES_VULKAN_GPU_COMPUTE_QUEUE_H

#include <vulkan/vulkan.h>

#define COMPUTE_QUEUE_EXTENSION "VK_NV_external_compute_queue"
#define QUEUE_RESERVATION ((VkStructureType)1000556000)
#define QUEUE_CREATION ((VkStructureType)1000556001)
#define QUEUE_DATA_REQUEST ((VkStructureType)1000556002)
#define QUEUE_PROPERTIES ((VkStructureType)1000556003)

/* A reservation counts queues, and a request names a device of the group. */
typedef struct queue_number {
    VkStructureType type;
    const void *next;
    uint32_t number;
} queue_number;

typedef struct queue_creation {
    VkStructureType type;
    const void *next;
    VkQueue preferred;
} queue_creation;

typedef struct queue_properties {
    VkStructureType type;
    void *next;
    uint32_t data_size, most_queues;
} queue_properties;

typedef VkResult queue_creator(VkDevice, const queue_creation *, const VkAllocationCallbacks *,
                               void **queue);
typedef void queue_reader(void *queue, queue_number *request, void *data);
typedef void queue_destroyer(VkDevice, void *queue, const VkAllocationCallbacks *);

#endif
